//! Which waiting calls share a request, and when.

use std::time::Duration;

use super::costs::Costs;
use super::demand::{BatchEnd, Demand};
use super::pace::Pace;
use crate::schedule::call::{Mergeable, MergedRequest, QueueKey, Shape};
use crate::schedule::clock::{ALREADY, Seconds};
use crate::schedule::credentials::Credentials;
use crate::schedule::lane::Lane;
use crate::schedule::priority::Priority;
use crate::schedule::queue::{Candidate, Queue};
use crate::schedule::snapshot::Constraint;

const MOST_CALLS: usize = 100;
/// For the requests and the answers of a batch together.
const MOST_BYTES: f64 = (1 << 20) as f64;
/// How far down a caller's line a batch looks for calls.
const MOST_EXAMINED: usize = 1000;
/// Batches grow until this many of them would take all the waiting calls.
const WAITING_BATCHES: f64 = 3.0;
/// The pace is worked out again after this part of the window, or this time if that is shorter.
const REVIEW_OF_WINDOW: f64 = 0.005;
const REVIEW: Seconds = 0.25;
/// A caller is starved once a call has waited this long for the request budget.
const STARVED_AFTER: Seconds = 1.0;

#[derive(Debug)]
pub struct Merging {
    /// The longest that a batch should take. `None` if the pool does not merge.
    longest: Option<Seconds>,
    demand: Demand,
    costs: Costs,
    pace: Pace,
    /// Whether any caller was merged at the last review.
    is_active: bool,
    /// Whether the pace lets a request go, as of the last [`Self::advance`].
    is_due: bool,
    reviewed: Seconds,
    next_review: Seconds,
    /// The count of calls at which the caller that was served last stood.
    served: u64,
}

impl Merging {
    pub fn new(longest: Option<Duration>) -> Self {
        Self {
            longest: longest.map(|it| it.as_secs_f64()),
            demand: Demand::default(),
            costs: Costs::default(),
            pace: Pace::new(),
            is_active: false,
            is_due: true,
            reviewed: 0.0,
            next_review: ALREADY,
            served: 0,
        }
    }

    pub fn reconfigure(&mut self, longest: Option<Duration>) {
        (self.longest, self.next_review) = (longest.map(|it| it.as_secs_f64()), ALREADY);
    }

    /// Whether a call that arrives now might be merged.
    pub fn is_near(&self) -> bool {
        self.longest.is_some() && self.demand.exceeds_budget()
    }

    /// Brings the pace up to date. It comes before any question about a call.
    pub fn advance(&mut self, now: Seconds, credentials: &mut Credentials) {
        if self.longest.is_none() {
            return;
        }
        if now >= self.next_review {
            let (requests, window) = credentials
                .request_budget(now)
                .unwrap_or((f64::INFINITY, 1.0));
            let others = (self.demand).review(now, now - self.reviewed, requests, window);
            self.is_active = self.demand.merged().next().is_some();
            if self.is_active {
                self.pace.review(now, credentials.supply(now), others);
            }
            (self.reviewed, self.next_review) = (now, now + REVIEW.min(REVIEW_OF_WINDOW * window));
        }
        self.is_due = !self.is_active || self.pace.opening().0 <= now;
    }

    /// Counts a call that is not a replay.
    pub fn arrive<W>(
        &mut self,
        now: Seconds,
        lane: Lane,
        queue: &Queue<W>,
        credentials: &mut Credentials,
    ) {
        let has_waiting =
            || (Priority::ALL.iter()).any(|&it| queue.of_caller(it, lane).next().is_some());
        if self.longest.is_some() && self.demand.arrive(now, lane, has_waiting) {
            self.next_review = ALREADY;
            self.advance(now, credentials);
        }
    }

    /// Notes that the call's turn has come, and that only the request budget keeps it waiting.
    pub fn note_short_of_requests(&mut self, now: Seconds, call: &Candidate) {
        if self.longest.is_some() && now - call.since >= STARVED_AFTER {
            self.demand.starve(now, call.key.lane);
            if !self.is_active {
                self.next_review = ALREADY;
            }
        }
    }

    /// Whether the call goes at the pace of merging. If its cost is not known yet, it does so alone.
    pub fn merges(&self, call: &Candidate) -> bool {
        let Some((mergeable, longest)) = call.mergeable.zip(self.longest) else {
            return false;
        };
        self.demand.is_merged(call.key.lane)
            && (self.costs.of(mergeable.shape)).is_none_or(|cost| cost.is_small(longest))
    }

    /// Whether the pace keeps the call from going now.
    pub fn holds(&self, call: &Candidate) -> bool {
        !self.is_due && self.merges(call)
    }

    /// If the pace keeps a call waiting: when to ask again, and the budget that it waits for.
    pub fn obstacle<W>(&self, queue: &Queue<W>) -> Option<(Seconds, Constraint)> {
        let waits = |&priority| queue.next(priority, |call| self.merges(call)).is_some();
        (!self.is_due && Priority::ALL.iter().any(waits)).then(|| {
            let (opening, constraint) = self.pace.opening();
            (opening.min(self.next_review), constraint)
        })
    }

    /// When it is the turn of a merged `call`, it goes to the merged caller that has had the fewest calls.
    pub fn most_deserving<W>(
        &self,
        call: Candidate,
        queue: &Queue<W>,
        may_go: impl Fn(&Candidate) -> bool,
    ) -> Candidate {
        let firsts = self.demand.merged().filter_map(|(lane, caller)| {
            let first = queue.of_caller(call.key.priority, lane).next()?;
            (self.merges(first) && may_go(first)).then_some((caller.served, *first))
        });
        firsts
            .min_by_key(|&(served, _)| served)
            .map_or(call, |(_, first)| first)
    }

    /// Notes that a call is granted a request.
    pub fn start(&mut self, now: Seconds, call: &Candidate) -> Option<MergedRequest> {
        self.longest?;
        let mergeable = call.mergeable.filter(|_| self.merges(call));
        let caller = self.demand.caller(call.key.lane);
        let Some(mergeable) = mergeable else {
            caller.unmerged += u32::from(call.key.priority == Priority::Interactive);
            return None;
        };
        // A caller that has asked for little has no claim to more than one batch for it.
        caller.served = caller
            .served
            .max(self.served.saturating_sub(MOST_CALLS as u64));
        self.served = self.served.max(caller.served);
        caller.served += 1;
        caller.in_flight += 1;
        self.pace.start(now);
        Some(MergedRequest {
            first: call.key,
            mergeable,
            calls: 1,
            at: now,
        })
    }

    /// Adds waiting calls to a request that has just been started, and returns them.
    pub fn fill<W>(&mut self, request: &mut MergedRequest, queue: &Queue<W>) -> Vec<QueueKey> {
        let (QueueKey { priority, lane, .. }, first) = (request.first, request.mergeable);
        let longest = self.longest.unwrap_or_default();
        let weight = |call: Mergeable| {
            let cost = self
                .costs
                .of(call.shape)
                .filter(|cost| cost.is_small(longest))?;
            Some((cost.time, cost.answer_bytes + call.bytes as f64))
        };
        let Some((mut time, mut bytes)) = weight(first) else {
            return Vec::new();
        };
        let waiting = || queue.of_caller(priority, lane).take(MOST_EXAMINED);
        let alike = waiting().filter_map(|call| {
            let mergeable = call.mergeable.filter(|it| it.group == first.group)?;
            Some((call.key, weight(mergeable)?))
        });
        let company: Vec<_> = alike
            .take(self.size(lane, waiting().count()) - 1)
            .map_while(|(key, weight)| {
                (time, bytes) = (time + weight.0, bytes + weight.1);
                (time <= longest && bytes <= MOST_BYTES).then_some(key)
            })
            .collect();
        let caller = self.demand.caller(lane);
        caller.in_flight += company.len() as u32;
        caller.served += company.len() as u64;
        request.calls += company.len() as u32;
        company
    }

    /// As long as the budget needs, and no longer: the caller's calls are spread evenly over the
    /// requests that it can have in flight, and one that is being filled. Taking all that wait would
    /// gather a program's workers into a few long batches, and leave requests unused.
    fn size(&self, lane: Lane, waiting: usize) -> usize {
        let (mut callers, mut calls) = (0.0, waiting as f64);
        for (each, caller) in self.demand.merged().filter(|(_, it)| it.in_flight > 0) {
            callers += 1.0;
            calls += if each == lane {
                caller.in_flight.into()
            } else {
                0.0
            };
        }
        let even = calls / (self.pace.usual_in_flight() / f64::max(callers, 1.0) + 1.0);
        (even.max(waiting as f64 / WAITING_BATCHES).ceil() as usize).clamp(1, MOST_CALLS)
    }

    /// `served` tells whether the upstream answered the request, other than with a 429.
    pub fn finish(&mut self, now: Seconds, request: MergedRequest, served: bool) {
        self.demand.caller(request.first.lane).in_flight -= request.calls;
        self.pace
            .finish(now, served.then_some((now - request.at, request.calls)));
    }

    pub fn learn(&mut self, calls: &[(Shape, u64)], latency: Seconds) {
        self.costs.learn(calls, latency);
    }

    pub fn note_batch(&mut self, now: Seconds, lane: Lane, end: BatchEnd) {
        self.demand.caller(lane).note_batch(now, end);
    }
}
