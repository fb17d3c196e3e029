//! What the remaining-requests header says about our part of the budget.
//!
//! The remainder plus our own use is our *allowance*: the service's limit, less what other programs,
//! other replicas and our previous run have spent. It is a second cap beside the configured one and
//! is never subtracted from it, so nobody's use counts twice.

use std::ops::RangeInclusive;

use super::budget::Rivals;
use super::clock::{ALREADY, Seconds};
use super::header::Liveness;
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
/// A reading is stale after this part of the window.
const FRESH_FOR: f64 = 0.05;

#[derive(Debug)]
pub(super) struct Allowance {
    header: Liveness,
    estimate: f64,
    remaining: f64,
    read_at: Seconds,
    fell_at: Seconds,
    decline: Trend<6>,
}

impl Allowance {
    pub fn new() -> Self {
        Self {
            header: Liveness::default(),
            estimate: f64::INFINITY,
            remaining: 0.0,
            read_at: ALREADY,
            fell_at: ALREADY,
            decline: Trend::default(),
        }
    }

    /// Calls overlap, so we know only within bounds how many of ours the service had counted. The
    /// estimate changes when a reading contradicts it, and then errs on the low side.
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
        let before = self.estimate.min(cap);
        if (low..=high).contains(&before) {
            return;
        }
        self.estimate = if low < cap { low } else { f64::INFINITY };
        if was_current && before.is_finite() {
            self.decline.add(now, window, before - low.min(cap));
            if high < before {
                self.fell_at = now;
            }
        }
    }

    /// The limit on our use, which is at most `cap`, and what to expect from others.
    pub fn limit(&self, now: Seconds, window: Seconds, cap: f64) -> (f64, Rivals) {
        if !self.header.is_live() || self.estimate >= cap {
            return (cap, Rivals::default());
        }
        let theirs = if cap.is_finite() {
            cap - self.estimate
        } else {
            0.0
        };
        let wary = now - self.fell_at < WARY_FOR * window;
        let margin = if wary {
            (CAUTION * theirs.sqrt()).min(self.estimate / 4.0)
        } else {
            0.0
        };
        let limit = (self.estimate - margin.floor()).max(1.0);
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
