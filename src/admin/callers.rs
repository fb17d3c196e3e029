//! Who uses the gateway, and how much just now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::history::per_second;
use crate::front::Front;
use crate::pool::Operations;

/// How many steps of the history a rate is taken over.
const RECENT: usize = 10;

/// Requests that were not authenticated have no name.
type Name = Option<Arc<str>>;

/// Counts are since the start.
#[derive(Default, Serialize)]
pub struct CallerActivity {
    name: Name,
    per_second: f32,
    requests: u64,
    /// Answered 429.
    limited: u64,
    /// Answered with any other status of 400 or more.
    failed: u64,
    /// Since midnight in UTC, over all replicas.
    operations_today: i64,
}

#[derive(Default)]
pub struct Callers(VecDeque<(Instant, BTreeMap<Name, CallerActivity>)>);

impl Callers {
    pub fn record(&mut self, front: &Front, now: Instant) {
        self.0.truncate(RECENT - 1);
        self.0.push_front((now, totals(front)));
    }

    /// The busiest is first.
    pub fn report(
        &self,
        front: &Front,
        operations: &Operations,
        now: Instant,
    ) -> Vec<CallerActivity> {
        let mut callers = totals(front);
        for (name, sent) in operations.today().iter() {
            callers
                .entry(Some(name.as_str().into()))
                .or_default()
                .operations_today = *sent;
        }
        let rated = |(name, mut caller): (Name, CallerActivity)| {
            if let Some((then, earlier)) = self.0.back() {
                let before = earlier.get(&name).map_or(0, |it| it.requests);
                caller.per_second = per_second(caller.requests - before, now - *then);
            }
            CallerActivity { name, ..caller }
        };
        let mut callers: Vec<_> = callers.into_iter().map(rated).collect();
        // Rates within a factor of two count as equal, so that rows keep their places on a live page.
        let pace = |it: &CallerActivity| ((10.0 * it.per_second) as u64).checked_ilog2();
        callers.sort_by_key(|it| Reverse((pace(it), it.operations_today, it.requests)));
        callers
    }
}

fn totals(front: &Front) -> BTreeMap<Name, CallerActivity> {
    let mut callers = BTreeMap::<Name, CallerActivity>::new();
    for (labels, count) in front.requests.all() {
        let caller = callers.entry(labels.caller).or_default();
        caller.requests += count;
        match labels.status {
            429 => caller.limited += count,
            400.. => caller.failed += count,
            _ => {}
        }
    }
    callers
}
