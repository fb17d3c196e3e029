//! When the next merged request may go.
//!
//! Merged callers always have calls waiting, so a burst would only be followed by a drought. They
//! spend both budgets at an even rate from the start, and leave room for everybody else.

use super::demand::BURST;
use crate::schedule::clock::{ALREADY, NEVER, Seconds};
use crate::schedule::snapshot::Constraint;
use crate::schedule::supply::Supply;

/// The part of the steady rates that is used, which keeps a little of each budget free.
const AIM: f64 = 0.99;
/// Callers that are not merged have at most this part set aside for them. Beyond it they take turns.
const MOST_SET_ASIDE: f64 = 0.6;
/// From this many calls a batch, the requests for another caller's whole burst are left unused.
/// Short batches need those requests more.
const AMPLE_SIZE: f64 = 6.0;
/// So many turns can be missed, and made up for.
const SLACK: f64 = 4.0;
/// The time within which the requests in flight make up for having been too few or too many.
const CORRECTION: Seconds = 2.0;
/// How far one request moves the usual latency and size.
const WEIGHT: f64 = 0.1;

#[derive(Debug)]
pub(super) struct Pace {
    /// Requests a second.
    rate: f64,
    /// The mean number in flight that the execution budget pays for.
    slots: f64,
    /// When the last request was due.
    last: Seconds,
    in_flight: u32,
    /// Seconds of latency that were allowed and not used, up to `counted`. May be negative.
    credit: Seconds,
    counted: Seconds,
    latency: Seconds,
    size: f64,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            rate: 0.0,
            slots: f64::INFINITY,
            last: ALREADY,
            in_flight: 0,
            credit: 0.0,
            counted: 0.0,
            latency: 0.1,
            size: 1.0,
        }
    }

    /// `others` is the rate of the interactive calls that are not merged.
    pub fn review(&mut self, now: Seconds, supply: Supply, others: f64) {
        self.count(now);
        let beside = |all: f64, others: f64| AIM * (all - others.min(MOST_SET_ASIDE * all));
        let reserve = BURST * ((self.size - 1.0) / (AMPLE_SIZE - 1.0)).min(1.0);
        let requests = supply
            .requests
            .min((1.0 - reserve) * supply.steady_requests);
        self.rate = beside(requests, others);
        self.slots = match supply.execution_used < BURST * supply.execution_limit {
            true => f64::INFINITY,
            false => beside(supply.execution, others * supply.interactive_latency),
        };
    }

    /// When the next request may go unless one ends first, and the budget that decides it.
    pub fn opening(&self) -> (Seconds, Constraint) {
        let by_requests = match self.rate > 0.0 {
            true => self.last + 1.0 / self.rate,
            false => NEVER,
        };
        let spare = self.slots - f64::from(self.in_flight);
        let missing = -(self.credit + CORRECTION * spare);
        let by_execution = match (missing < 0.0, spare > 0.0) {
            (true, _) => ALREADY,
            (false, true) => self.counted + missing / spare,
            (false, false) => NEVER,
        };
        match by_requests > by_execution && by_execution < NEVER {
            true => (by_requests, Constraint::Requests),
            false => (by_execution, Constraint::Execution),
        }
    }

    /// How many requests are in flight at this pace.
    pub fn usual_in_flight(&self) -> f64 {
        (self.rate * self.latency).min(self.slots)
    }

    pub fn start(&mut self, now: Seconds) {
        self.count(now);
        self.in_flight += 1;
        let gap = 1.0 / self.rate.max(1e-9);
        self.last = (self.last + gap).clamp(now - SLACK * gap, now);
    }

    /// `served` is the request's latency and number of calls, if it was served.
    pub fn finish(&mut self, now: Seconds, served: Option<(Seconds, u32)>) {
        self.count(now);
        self.in_flight -= 1;
        if let Some((latency, calls)) = served {
            self.latency += WEIGHT * (latency - self.latency);
            self.size += WEIGHT * (f64::from(calls) - self.size);
        }
    }

    fn count(&mut self, now: Seconds) {
        let spare = self.slots - f64::from(self.in_flight);
        self.credit = match self.slots.is_finite() {
            true => (self.credit + spare * (now - self.counted)).min(CORRECTION * self.slots / 2.0),
            false => 0.0,
        };
        self.counted = now;
    }
}
