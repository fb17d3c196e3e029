//! Who uses the gateway, and how much just now.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::history::per_second;
use crate::front::Front;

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
}

#[derive(Default)]
pub struct Callers(VecDeque<(Instant, BTreeMap<Name, CallerActivity>)>);

impl Callers {
    pub fn record(&mut self, front: &Front, now: Instant) {
        self.0.truncate(RECENT - 1);
        self.0.push_front((now, totals(front)));
    }

    /// By name, so that rows keep their places on a live page.
    pub fn report(&self, front: &Front, now: Instant) -> Vec<CallerActivity> {
        let rated = |(name, mut caller): (Name, CallerActivity)| {
            if let Some((then, earlier)) = self.0.back() {
                let before = earlier.get(&name).map_or(0, |it| it.requests);
                caller.per_second = per_second(caller.requests - before, now - *then);
            }
            CallerActivity { name, ..caller }
        };
        totals(front).into_iter().map(rated).collect()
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
