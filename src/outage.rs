//! Keeps a fault that many calls meet to a few lines in the log: its start, a count now and then, and
//! its end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const REMIND_EVERY: Duration = Duration::from_secs(30);
/// So that a fault that comes and goes with every other call is not announced each time.
const BETWEEN_STARTS: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Outage {
    /// Whether the log says that it is going on.
    is_announced: AtomicBool,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    failures: u64,
    last_logged: Option<Instant>,
}

impl Outage {
    pub const fn new() -> Self {
        Self {
            is_announced: AtomicBool::new(false),
            tally: Mutex::new(Tally {
                failures: 0,
                last_logged: None,
            }),
        }
    }

    /// Counts a failure. Returns how many there have been, if it is time for a line in the log.
    pub fn failed(&self) -> Option<u64> {
        let mut tally = self.tally.lock();
        tally.failures += 1;
        let pause = match self.is_announced.load(Relaxed) {
            true => REMIND_EVERY,
            false => BETWEEN_STARTS,
        };
        if tally.last_logged.is_some_and(|last| last.elapsed() < pause) {
            return None;
        }
        tally.last_logged = Some(Instant::now());
        self.is_announced.store(true, Relaxed);
        Some(tally.failures)
    }

    /// Notes a success. Returns how many failures there were, if it ends an outage that was logged.
    pub fn ended(&self) -> Option<u64> {
        // Read first: a write would bounce the cache line between cores on every call.
        let ends = self.is_announced.load(Relaxed) && self.is_announced.swap(false, Relaxed);
        ends.then(|| std::mem::take(&mut self.tally.lock().failures))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is logged of 100 calls a second for 65 s.
    async fn lines(outage: &Outage, fails: fn(u32) -> bool) -> Vec<u64> {
        let mut lines = Vec::new();
        for call in 0..6500 {
            lines.extend(if fails(call) {
                outage.failed()
            } else {
                outage.ended()
            });
            tokio::time::advance(Duration::from_millis(10)).await;
        }
        lines
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_logged_at_its_start_now_and_then_and_at_its_end() {
        let outage = Outage::new();
        assert_eq!(lines(&outage, |_| true).await, [1, 3001, 6001]);
        assert_eq!(lines(&outage, |_| false).await, [6500]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_fault_that_comes_and_goes_stays_quiet_too() {
        assert_eq!(lines(&Outage::new(), |call| call % 2 == 0).await.len(), 14);
    }
}
