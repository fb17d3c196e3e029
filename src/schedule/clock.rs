//! Time as plain seconds, which cannot overflow and can say "never".

use std::time::{Duration, Instant};

/// A span of time, or a moment counted from the scheduler's creation.
pub(super) type Seconds = f64;

pub(super) const ALREADY: Seconds = f64::NEG_INFINITY;
pub(super) const NEVER: Seconds = f64::INFINITY;

#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    pub origin: Instant,
}

impl Clock {
    pub fn seconds(self, at: Instant) -> Seconds {
        at.saturating_duration_since(self.origin).as_secs_f64()
    }

    /// Rounds up, so that whoever sleeps until then finds that the moment has come.
    pub fn instant(self, at: Seconds) -> Option<Instant> {
        let offset = Duration::try_from_secs_f64(at.max(0.0) + 1e-6).ok()?;
        self.origin.checked_add(offset)
    }
}

pub(super) fn duration(span: Seconds) -> Duration {
    Duration::try_from_secs_f64(span.max(0.0)).unwrap_or(Duration::MAX)
}
