//! Which callers are merged: those that ask for more requests than they can have.

use std::collections::BTreeMap;

use crate::schedule::clock::Seconds;
use crate::schedule::lane::Lane;

/// A caller may run ahead of the budget's steady rate by this part of the budget, and is merged
/// from there on. Starting later would leave too few requests for the rest of the window.
pub(super) const BURST: f64 = 0.15;
/// A burst of so few calls is never merged.
const SMALLEST_BURST: f64 = 20.0;
/// The lead is counted up to this many bursts, so that merging ends soon after the load does.
const LONGEST_LEAD: f64 = 1.25;
/// Rates are averaged over this part of the window.
const MEMORY: f64 = 0.1;
/// The first rest, and the longest that doubling leads to.
const FIRST_REST: Seconds = 30.0;
const LONGEST_REST: Seconds = 600.0;
/// So many lost batches in a row count as a refusal: something on the way may not take batches.
const MOST_LOSSES: u32 = 3;

/// What came of a batch as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchEnd {
    Answered,
    Refused,
    Lost,
}

#[derive(Debug, Default)]
pub(super) struct Demand {
    budget: RequestBudget,
    /// Of all callers together.
    lead: Lead,
    callers: BTreeMap<Lane, Caller>,
}

/// Of the whole pool, over all replicas.
#[derive(Clone, Copy, Debug, Default)]
struct RequestBudget {
    rate: f64,
    burst: f64,
}

/// By how many calls demand has run ahead of the budget's steady rate.
#[derive(Debug, Default)]
struct Lead {
    calls: f64,
    at: Seconds,
}

#[derive(Debug, Default)]
pub(super) struct Caller {
    lead: Lead,
    wants_merging: bool,
    /// It has waited long for the request budget, which only the callers together exceed.
    is_starved: bool,
    rests_until: Option<Seconds>,
    last_rest: Seconds,
    losses: u32,
    /// Its interactive calls that went unmerged: since the last review, and per second.
    pub unmerged: u32,
    unmerged_rate: f64,
    /// Its merged calls in flight.
    pub in_flight: u32,
    /// Counts its merged calls, so that callers get as many calls as each other, and not as many batches.
    pub served: u64,
}

impl Lead {
    /// Counts a call, and tells whether the lead is more than a burst.
    fn add(&mut self, now: Seconds, budget: RequestBudget) -> bool {
        let left = (self.calls - budget.rate * (now - self.at)).max(0.0);
        (self.calls, self.at) = ((left + 1.0).min(LONGEST_LEAD * budget.burst), now);
        self.calls > budget.burst
    }
}

impl Caller {
    pub fn is_merged(&self) -> bool {
        self.wants_merging && self.rests_until.is_none()
    }

    fn set_wants_merging(&mut self, wants: bool) {
        if wants && !self.wants_merging {
            // The burst that led here needs no room set aside for it.
            (self.unmerged, self.unmerged_rate) = (0, 0.0);
        }
        self.wants_merging = wants;
    }

    pub fn note_batch(&mut self, now: Seconds, end: BatchEnd) {
        match end {
            BatchEnd::Answered => (self.losses, self.last_rest) = (0, 0.0),
            BatchEnd::Lost => self.losses = self.losses.saturating_add(1),
            BatchEnd::Refused => self.losses = MOST_LOSSES,
        }
        if self.losses >= MOST_LOSSES && self.rests_until.is_none() {
            self.last_rest = (2.0 * self.last_rest).clamp(FIRST_REST, LONGEST_REST);
            self.rests_until = Some(now + self.last_rest);
        }
    }
}

impl Demand {
    pub fn caller(&mut self, lane: Lane) -> &mut Caller {
        self.callers.entry(lane).or_default()
    }

    pub fn is_merged(&self, lane: Lane) -> bool {
        self.callers.get(&lane).is_some_and(Caller::is_merged)
    }

    pub fn merged(&self) -> impl Iterator<Item = (Lane, &Caller)> {
        let callers = self.callers.iter().map(|(&lane, caller)| (lane, caller));
        callers.filter(|(_, caller)| caller.is_merged())
    }

    /// Whether the callers together were ahead of the budget at the last call.
    pub fn exceeds_budget(&self) -> bool {
        self.lead.calls > self.budget.burst
    }

    /// Counts a new call. Returns whether its caller is merged from now on, and was not before.
    pub fn arrive(&mut self, now: Seconds, lane: Lane, has_waiting: impl FnOnce() -> bool) -> bool {
        let budget = self.budget;
        let all_are_ahead = self.lead.add(now, budget);
        let caller = self.caller(lane);
        let wanted = caller.wants_merging;
        caller.is_starved &= all_are_ahead;
        let is_ahead = caller.lead.add(now, budget);
        caller.set_wants_merging(is_ahead || caller.is_starved || wanted && has_waiting());
        caller.wants_merging && !wanted
    }

    pub fn starve(&mut self, now: Seconds, lane: Lane) {
        self.lead = Lead {
            calls: LONGEST_LEAD * self.budget.burst,
            at: now,
        };
        let caller = self.caller(lane);
        caller.is_starved = true;
        caller.set_wants_merging(true);
    }

    /// Takes the pool's budget of `requests` in a `window`, `elapsed` after the last review. Returns
    /// the rate of the interactive calls that are not merged.
    pub fn review(
        &mut self,
        now: Seconds,
        elapsed: Seconds,
        requests: f64,
        window: Seconds,
    ) -> f64 {
        self.budget = RequestBudget {
            rate: requests / window,
            burst: (BURST * requests).max(SMALLEST_BURST),
        };
        let memory = MEMORY * window;
        let kept = (-elapsed / memory).exp();
        let rate = |caller: &mut Caller| {
            caller.rests_until.take_if(|until| *until <= now);
            let recent = f64::from(std::mem::take(&mut caller.unmerged)) / memory;
            caller.unmerged_rate = kept * (caller.unmerged_rate + recent);
            caller.unmerged_rate
        };
        self.callers.values_mut().map(rate).sum()
    }
}
