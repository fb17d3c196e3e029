//! Whether the upstream answers, and when a queued write may find out if it does again.
//!
//! Each write that is sent into an outage ends as `unknown`. So they go one at a time then, with
//! pauses that double.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::wire::Repeat;

/// One failure can be chance.
const FAILURES_IN_A_ROW: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(6);
/// If no write comes to be tried for this long after a pause, an answered read ends the outage.
const UNTRIED_FOR: Duration = Duration::from_secs(15);

/// How the last call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Symptom {
    #[error("the upstream is unreachable")]
    Unreachable,
    #[error("the upstream does not answer")]
    NoAnswer,
    #[error("the upstream answers {}", .0.as_u16())]
    Status(StatusCode),
}

#[derive(Debug)]
pub struct Health {
    /// Whether there is a `streak`, so that a call that succeeds need not take the lock.
    has_streak: AtomicBool,
    streak: Mutex<Option<Streak>>,
    improved: Notify,
    trials: Semaphore,
}

#[derive(Clone, Copy, Debug)]
struct Streak {
    failures: u32,
    symptom: Symptom,
    reads_fail: bool,
    writes_fail: bool,
    pause: Duration,
    next_trial: Instant,
}

/// The right to send the one write that tries the upstream.
pub struct Trial<'a> {
    health: &'a Health,
    was_sent: bool,
    _alone: SemaphorePermit<'a>,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            has_streak: false.into(),
            streak: Mutex::default(),
            improved: Notify::new(),
            trials: Semaphore::new(1),
        }
    }
}

impl Health {
    /// `repeat` tells whether anything was at stake. A call that can be sent again counts as a read.
    pub fn failed(&self, symptom: Symptom, repeat: Repeat) {
        let (mut streak, next_trial) = (self.streak.lock(), Instant::now() + FIRST_PAUSE);
        let streak = streak.get_or_insert(Streak {
            failures: 0,
            symptom,
            reads_fail: false,
            writes_fail: false,
            pause: FIRST_PAUSE,
            next_trial,
        });
        (streak.failures, streak.symptom) = (streak.failures.saturating_add(1), symptom);
        if streak.failures == FAILURES_IN_A_ROW {
            streak.next_trial = next_trial;
        }
        match repeat {
            Repeat::Safe => streak.reads_fail = true,
            Repeat::Never => streak.writes_fail = true,
        }
        self.has_streak.store(true, Relaxed);
    }

    /// A read does not show that writes work, since a service can fail for those alone.
    pub fn answered(&self, repeat: Repeat) {
        if !self.has_streak.load(Relaxed) {
            return;
        }
        let (mut streak, now) = (self.streak.lock(), Instant::now());
        let is_untried =
            |it: &Streak| self.trials.available_permits() > 0 && now > it.next_trial + UNTRIED_FOR;
        streak.take_if(|it| repeat == Repeat::Never || !it.writes_fail || is_untried(it));
        if let Some(streak) = streak.as_mut().filter(|it| it.reads_fail) {
            (streak.reads_fail, streak.next_trial) = (false, now);
        }
        self.has_streak.store(streak.is_some(), Relaxed);
        self.improved.notify_waiters();
    }

    fn outage(&self) -> Option<Streak> {
        let streak = self.has_streak.load(Relaxed).then(|| *self.streak.lock())?;
        streak.filter(|it| it.failures >= FAILURES_IN_A_ROW)
    }

    pub fn symptom(&self) -> Option<Symptom> {
        self.outage().map(|it| it.symptom)
    }

    pub fn is_failing(&self) -> bool {
        self.outage().is_some()
    }

    /// Waits until a write may go: as a trial, or with `None` because there is no outage.
    pub async fn trial(&self) -> Option<Trial<'_>> {
        self.outage()?;
        let alone = self.trials.acquire().await.ok()?;
        loop {
            let improved = self.improved.notified();
            let due = self.outage()?.next_trial;
            if timeout_at(due, improved).await.is_err() {
                return Some(Trial {
                    health: self,
                    was_sent: false,
                    _alone: alone,
                });
            }
        }
    }
}

impl Trial<'_> {
    pub fn was_sent(&mut self) {
        self.was_sent = true;
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some(streak) = self.health.streak.lock().as_mut().filter(|_| self.was_sent) {
            streak.pause = LONGEST_PAUSE.min(2 * streak.pause);
            streak.next_trial = Instant::now() + streak.pause;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNAVAILABLE: Symptom = Symptom::Status(StatusCode::SERVICE_UNAVAILABLE);

    /// Sends writes one after another, and counts those that an outage of this length costs.
    async fn cost(health: &Health, length: Duration) -> u32 {
        let (end, mut lost) = (Instant::now() + length, 0);
        loop {
            let mut trial = health.trial().await;
            if Instant::now() >= end {
                return lost;
            }
            health.failed(UNAVAILABLE, Repeat::Never);
            trial.iter_mut().for_each(Trial::was_sent);
            lost += 1;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_costs_few_writes() {
        assert_eq!(cost(&Health::default(), Duration::from_secs(12)).await, 4);
        assert_eq!(cost(&Health::default(), Duration::from_hours(1)).await, 18);
    }

    #[tokio::test(start_paused = true)]
    async fn reads_that_work_throughout_do_not_shorten_the_pauses() {
        let health = Health::default();
        let reads = async {
            loop {
                health.answered(Repeat::Safe);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            lost = cost(&health, Duration::from_hours(1)) => assert_eq!(lost, 18),
            () = reads => {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_that_works_again_ends_the_pause_and_a_write_the_outage() {
        let health = Health::default();
        cost(&health, Duration::from_mins(10)).await;
        health.trial().await.unwrap().was_sent();
        health.failed(UNAVAILABLE, Repeat::Safe);
        let start = Instant::now();
        let (trial, ()) = tokio::join!(health.trial(), async { health.answered(Repeat::Safe) });
        assert!(trial.is_some() && start.elapsed() < FIRST_PAUSE);
        health.answered(Repeat::Never);
        assert!(health.trial().await.is_none());
    }
}
