//! How long a job waits before it sends a call again, and when it gives up.

use std::time::Duration;

use crate::pack::{BufferedAnswer, Outcome, Setback};
use crate::store::ItemState;
use crate::wire::Backoff;

const PAUSES: Backoff = Backoff {
    first: Duration::from_millis(75),
    longest: Duration::from_secs(4),
};
const LONGEST_STATED_PAUSE: Duration = Duration::from_hours(1);

/// What one item has been through.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    setbacks: u16,
    unanswered: u16,
    timeouts: u16,
    deadlocks: u16,
}

impl Retries {
    /// How the item ends, or the pause before it is sent again.
    pub fn settle(&mut self, outcome: Outcome) -> Result<(ItemState, BufferedAnswer), Duration> {
        match outcome {
            Outcome::Succeeded(answer) => Ok((ItemState::Succeeded, answer)),
            Outcome::Failed(answer) => Ok((ItemState::Failed, answer)),
            Outcome::Unknown(answer) => Ok((ItemState::Unknown, answer)),
            Outcome::Later(setback, answer) => self
                .after(setback)
                .map_or(Ok((ItemState::Failed, answer)), Err),
            Outcome::NotReached | Outcome::Divide => Err(Duration::ZERO),
        }
    }

    /// The pause before the next try, if there is to be one.
    pub fn after(&mut self, setback: Setback) -> Option<Duration> {
        let pause = PAUSES.pause(self.setbacks.into());
        self.setbacks = self.setbacks.saturating_add(1);
        let (count, most) = match setback {
            Setback::NotSent | Setback::Throttled(None) => return Some(pause),
            Setback::Throttled(Some(stated)) => {
                return Some(pause.max(stated.min(LONGEST_STATED_PAUSE)));
            }
            // An hour at the very least.
            Setback::Unanswered => (&mut self.unanswered, 1500),
            // About an hour too, at the default timeout of an http pool.
            Setback::TimedOut => (&mut self.timeouts, 15),
            Setback::Deadlock => (&mut self.deadlocks, 8),
        };
        *count += 1;
        (*count <= most).then_some(pause)
    }
}
