//! How fast something has been happening lately.

use super::clock::Seconds;

/// The memory of a [`Trend`], as a fraction of the window: short enough to notice a rise long
/// before the window shows it.
const MEMORY: f64 = 1.0 / 6.0;

/// An exponentially weighted rate.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Trend {
    rate: f64,
    at: Seconds,
}

impl Trend {
    pub fn add(&mut self, now: Seconds, window: Seconds, amount: f64) {
        let rate = self.rate(now, window) + amount / (window * MEMORY);
        *self = Self {
            rate: rate.max(0.0),
            at: now,
        };
    }

    /// Per second.
    pub fn rate(&self, now: Seconds, window: Seconds) -> f64 {
        self.rate * ((self.at - now).min(0.0) / (window * MEMORY)).exp()
    }
}
