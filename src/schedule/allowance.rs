//! What the remaining-requests header says about our part of the budget.
//!
//! The remainder plus our own use is our *allowance*: the service's limit, less what other programs,
//! other replicas and our previous run have spent. It is a second cap beside the configured one and
//! is never subtracted from it, so nobody's use counts twice.

use std::ops::RangeInclusive;

use super::budget::Rivals;
use super::clock::{ALREADY, Seconds};
use super::header::{LEAST_LAG, Liveness};
use super::trend::Trend;

/// While others are spending, we stay short of the allowance by this many standard deviations of
/// their use.
const CAUTION: f64 = 1.5;
/// Others count as spending for this many windows after the allowance last fell.
const WARY_FOR: f64 = 2.0;
/// While they are, a burst leaves them this many times what they have spent...
const EXPECTED_WHILE_WARY: f64 = 4.0;
/// ...and otherwise as much again, up to this part of the allowance.
const EXPECTED_AT_MOST: f64 = 0.4;
/// A header that has never changed may only lag. It is believed for as long as it can, and at least this long.
const TRIAL: Seconds = 1.0;
/// It is not worth believing if it shows this many, which no user can spend within a header's lag.
const PLENTY: f64 = 5500.0;
/// A reading is stale after this part of the window.
const FRESH_FOR: f64 = 0.05;

#[derive(Debug)]
pub(super) struct RequestAllowance {
    header: Liveness,
    trial: Trial,
    /// Errs on the low side.
    estimate: f64,
    /// An upper bound that is likely to be exact, and is used where it is above `estimate`.
    likely: f64,
    remaining: f64,
    read_at: Seconds,
    fell_at: Seconds,
    decline: Trend<6>,
}

/// How far a header that has not changed yet is believed. One reading alone is not.
#[derive(Clone, Copy, Debug)]
enum Trial {
    Unread,
    ReadOnce { at_most: f64 },
    Believed { until: Seconds },
}

impl RequestAllowance {
    pub fn new() -> Self {
        Self {
            header: Liveness::default(),
            trial: Trial::Unread,
            estimate: f64::INFINITY,
            likely: 0.0,
            remaining: 0.0,
            read_at: ALREADY,
            fell_at: ALREADY,
            decline: Trend::default(),
        }
    }

    /// Calls overlap, so we know only within bounds how many of ours the service had counted. The
    /// estimate changes when a reading contradicts it.
    pub fn read(
        &mut self,
        now: Seconds,
        window: Seconds,
        cap: f64,
        remaining: f64,
        ours: RangeInclusive<f64>,
    ) {
        let was_current = self.header.is_live() && now - self.read_at < window;
        self.header.see(remaining);
        self.remaining = remaining;
        self.read_at = now;
        let (low, high) = (remaining + ours.start(), remaining + ours.end());
        self.likely = self.likely.min(high);
        if !self.header.is_live() {
            return self.try_out(now, window, cap, low, high);
        }
        let before = self.estimate.min(cap);

        if (low..=high).contains(&before) {
            return;
        }
        self.estimate = if low < cap { low } else { f64::INFINITY };
        if was_current && before.is_finite() {
            self.decline.add(now, window, before - low.min(cap));
            if high < before {
                self.fell_at = now;
                self.likely = 0.0;
            }
        }
    }

    fn try_out(&mut self, now: Seconds, window: Seconds, cap: f64, low: f64, high: f64) {
        self.trial = match self.trial {
            Trial::Unread => {
                self.estimate = if high < cap { low } else { f64::INFINITY };
                Trial::ReadOnce { at_most: high }
            }
            // Two calls with one figure: it was taken when both had arrived.
            Trial::ReadOnce { at_most } => {
                self.likely = at_most.min(high);
                Trial::Believed {
                    until: now + TRIAL.max(LEAST_LAG * window),
                }
            }
            believed @ Trial::Believed { .. } => believed,
        };
    }

    fn is_believed(&self, now: Seconds) -> bool {
        let is_on_trial = matches!(self.trial, Trial::Believed { until } if now < until);
        self.header.is_live() || is_on_trial && self.remaining < PLENTY
    }

    /// The limit on our use, which is at most `cap`, and what to expect from others.
    pub fn limit(&self, now: Seconds, window: Seconds, cap: f64) -> (f64, Rivals) {
        let estimate = self.estimate.max(self.likely);
        if !self.is_believed(now) || estimate >= cap {
            return (cap, Rivals::default());
        }
        let theirs = if cap.is_finite() { cap - estimate } else { 0.0 };
        let wary = now - self.fell_at < WARY_FOR * window;
        let margin = if wary {
            (CAUTION * theirs.sqrt()).min(estimate / 4.0)
        } else {
            0.0
        };
        let limit = (estimate - margin.floor()).max(1.0);
        let decline = self.decline.rate(now, window);
        let rate = decline.clamp(0.0, 0.9 * limit / window);
        // The others may have got the user locked out, so one call goes ahead to look.
        let blind = wary && (now - self.read_at > FRESH_FOR * window || self.remaining <= margin);
        let expected = match (blind, wary) {
            (true, _) => limit,
            (false, true) => EXPECTED_WHILE_WARY * theirs + rate * window,
            (false, false) => (theirs.min(EXPECTED_AT_MOST * limit) + decline * window).max(0.0),
        };
        (limit, Rivals { expected, rate })
    }
}
