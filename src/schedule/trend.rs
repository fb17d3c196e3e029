//! How fast something has been happening lately.

use super::clock::Seconds;

/// An exponentially weighted rate whose memory is one `PARTS`th of the window.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Trend<const PARTS: u8> {
    rate: f64,
    at: Seconds,
}

impl<const PARTS: u8> Trend<PARTS> {
    pub fn add(&mut self, now: Seconds, window: Seconds, amount: f64) {
        let rate = self.rate(now, window) + amount * f64::from(PARTS) / window;
        *self = Self { rate, at: now };
    }

    /// Per second.
    pub fn rate(&self, now: Seconds, window: Seconds) -> f64 {
        self.rate * ((self.at - now).min(0.0) * f64::from(PARTS) / window).exp()
    }
}
