//! How long a job waits before it sends a refused call again, and when it gives up.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_STATED_PAUSE: Duration = Duration::from_hours(1);

/// Why a call that can be sent again got no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// A throttle or an outage, with the pause that was asked for. These always end.
    Refused(Option<Duration>),
    /// Sent, and no answer: an outage, most likely.
    Unanswered,
    /// An outage, or a call that can never finish. Each try holds a slot for long.
    TimedOut,
    /// Rolled back, which the call itself may cause every time.
    Deadlock,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    setbacks: u16,
    unanswered: u16,
    timeouts: u16,
    deadlocks: u16,
}

impl Backoff {
    /// The pause before the next try, if there is to be one.
    pub fn after(&mut self, setback: Setback) -> Option<Duration> {
        let backoff = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.setbacks.min(10)));
        let backoff = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.setbacks = self.setbacks.saturating_add(1);
        let (count, most) = match setback {
            Setback::Refused(stated) => {
                return Some(backoff.max(stated.unwrap_or_default().min(LONGEST_STATED_PAUSE)));
            }
            // An hour at the very least.
            Setback::Unanswered => (&mut self.unanswered, 1500),
            // About an hour too, at the default timeout of an http pool.
            Setback::TimedOut => (&mut self.timeouts, 15),
            Setback::Deadlock => (&mut self.deadlocks, 8),
        };
        *count += 1;
        (*count <= most).then_some(backoff)
    }
}
