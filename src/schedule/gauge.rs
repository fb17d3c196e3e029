//! What the service's remaining-budget header says about our part of a budget.
//!
//! The remainder plus our own use is our *allowance*: the service's limit, less what other programs,
//! other replicas and our previous run have spent. It is a second cap beside the configured one and
//! is never subtracted from it, so nobody's use counts twice.

use std::ops::RangeInclusive;

use super::clock::Seconds;
use super::trend::Trend;

/// While others are spending, we stay short of the allowance by this many windows of their rate.
const CAUTION: f64 = 0.1;

#[derive(Debug)]
pub(super) struct Gauge {
    first: Option<f64>,
    moved: bool,
    allowance: f64,
    losses: Trend,
}

impl Gauge {
    pub fn new() -> Self {
        Self {
            first: None,
            moved: false,
            allowance: f64::INFINITY,
            losses: Trend::default(),
        }
    }

    /// Calls overlap, so we only know our use within bounds, and the allowance likewise. The estimate
    /// changes only when a reading contradicts it, and then errs on the low side.
    pub fn read(
        &mut self,
        now: Seconds,
        window: Seconds,
        remaining: f64,
        allowance: RangeInclusive<f64>,
        cap: f64,
    ) {
        let known = self.moved;
        self.moved |= *self.first.get_or_insert(remaining) != remaining;
        let before = self.allowance.min(cap);
        if !allowance.contains(&before) {
            self.allowance = *allowance.start();
            if known && allowance.end() < &before && before.is_finite() {
                self.losses.add(now, window, before - allowance.end());
            }
        }
    }

    /// A header that has never changed is not measuring anything, and sets no limit.
    pub fn allowance(&self, now: Seconds, window: Seconds) -> f64 {
        if !self.moved {
            return f64::INFINITY;
        }
        let caution = CAUTION * window * self.losses.rate(now, window);
        self.allowance - caution.min(self.allowance / 10.0).floor()
    }

    pub fn is_live(&self) -> bool {
        self.moved
    }
}
