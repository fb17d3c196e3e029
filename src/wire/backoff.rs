//! Pauses that double with each failure.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The pause after so many `earlier` ones. The jitter keeps those who failed together from
    /// returning together.
    pub fn pause(self, earlier: u32) -> Duration {
        let doubled = self.first * (1 << earlier.min(16));
        let jitter = 0.75 + fastrand::f64() / 2.0;
        doubled.min(self.longest).mul_f64(jitter).min(self.longest)
    }

    pub fn pauses(self) -> impl Iterator<Item = Duration> {
        (0..).map(move |earlier| self.pause(earlier))
    }
}
