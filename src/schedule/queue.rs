//! A pool's waiting calls: by priority, then by turns between callers, then by arrival.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::call::{Affinity, Mergeable, Place, QueueKey};
use super::clock::Seconds;
use super::lane::Lane;
use super::priority::Priority;

/// What the scheduler needs to know of a call in order to grant it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub key: QueueKey,
    pub affinity: Affinity,
    pub unmarked: bool,
    pub operations: usize,
    pub mergeable: Option<Mergeable>,
    pub since: Seconds,
}

#[derive(Debug)]
struct QueuedCall<W> {
    candidate: Candidate,
    deadline: Option<Instant>,
    waiter: W,
}

#[derive(Debug)]
pub(super) struct Queue<W> {
    calls: [BTreeMap<QueueKey, QueuedCall<W>>; 2],
    deadlines: BTreeSet<(Instant, QueueKey)>,
    /// The first lane that has not had its turn in this round.
    turn: [Lane; 2],
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self {
            calls: Default::default(),
            deadlines: BTreeSet::new(),
            turn: Default::default(),
        }
    }

    pub fn len(&self, priority: Priority) -> usize {
        self.calls[priority].len()
    }

    pub fn with_deadline(&self) -> usize {
        self.deadlines.len()
    }

    pub fn push(&mut self, candidate: Candidate, deadline: Option<Instant>, waiter: W) {
        let key = candidate.key;
        let call = QueuedCall {
            candidate,
            deadline,
            waiter,
        };
        self.calls[key.priority].insert(key, call);
        self.deadlines
            .extend(deadline.map(|deadline| (deadline, key)));
    }

    /// The call whose turn it is, among the callers whose first call is `eligible`.
    pub fn next(
        &self,
        priority: Priority,
        eligible: impl Fn(&Candidate) -> bool,
    ) -> Option<Candidate> {
        let first = self.first_from(priority, self.turn[priority])?;
        let mut call = first;
        while !eligible(&call) {
            call = self.first_from(priority, call.key.lane.next())?;
            if call.key == first.key {
                return None;
            }
        }
        Some(call)
    }

    /// The first call of `lane`, or of the next lane round that has one.
    fn first_from(&self, priority: Priority, lane: Lane) -> Option<Candidate> {
        let calls = &self.calls[priority];
        let from = QueueKey {
            priority,
            lane,
            place: Place(0),
        };
        let found = match *calls.last_key_value()?.0 < from {
            true => calls.first_key_value(),
            false => calls.range(from..).next(),
        };
        Some(found?.1.candidate)
    }

    /// One caller's calls, in their order.
    pub fn of_caller(&self, priority: Priority, lane: Lane) -> impl Iterator<Item = &Candidate> {
        let at = |place| QueueKey {
            priority,
            lane,
            place: Place(place),
        };
        let calls = self.calls[priority].range(at(0)..=at(u64::MAX));
        calls.map(|(_, call)| &call.candidate)
    }

    /// The call whose deadline comes first.
    pub fn most_pressed(&self) -> Option<(Candidate, Instant)> {
        let &(deadline, key) = self.deadlines.first()?;
        Some((self.calls[key.priority].get(&key)?.candidate, deadline))
    }

    /// Removes a call that is served, and passes the turn to the next caller.
    pub fn serve(&mut self, key: QueueKey) -> Option<W> {
        self.turn[key.priority] = key.lane.next();
        self.remove(key)
    }

    pub fn remove(&mut self, key: QueueKey) -> Option<W> {
        let call = self.calls[key.priority].remove(&key)?;
        if let Some(deadline) = call.deadline {
            self.deadlines.remove(&(deadline, key));
        }
        Some(call.waiter)
    }
}
