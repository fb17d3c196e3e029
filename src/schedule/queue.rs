//! A pool's waiting calls: by priority, then by turns between callers, then by arrival.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use super::call::{Affinity, Place, QueueKey, Request};
use super::limits::Discipline;
use super::priority::Priority;

#[derive(Debug)]
struct QueuedCall<W> {
    affinity: Affinity,
    deadline: Option<Instant>,
    waiter: W,
}

#[derive(Debug)]
pub(super) struct Queue<W> {
    calls: [BTreeMap<QueueKey, QueuedCall<W>>; 2],
    deadlines: BTreeSet<(Instant, QueueKey)>,
    /// The first lane that has not had its turn in this round.
    turn: [u64; 2],
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self {
            calls: Default::default(),
            deadlines: BTreeSet::new(),
            turn: [0; 2],
        }
    }

    pub fn len(&self, priority: Priority) -> usize {
        self.calls[priority].len()
    }

    pub fn with_deadline(&self) -> usize {
        self.deadlines.len()
    }

    pub fn push(
        &mut self,
        request: &Request,
        place: Place,
        discipline: Discipline,
        waiter: W,
    ) -> QueueKey {
        let &Request {
            affinity,
            priority,
            deadline,
            caller,
            ..
        } = request;
        let lane = match discipline {
            Discipline::EvenShares => BuildHasherDefault::<DefaultHasher>::new().hash_one(caller),
            Discipline::Fifo => 0,
        };
        let key = QueueKey {
            priority,
            lane,
            place,
        };
        self.calls[priority].insert(
            key,
            QueuedCall {
                affinity,
                deadline,
                waiter,
            },
        );
        self.deadlines
            .extend(deadline.map(|deadline| (deadline, key)));
        key
    }

    /// The call whose turn it is.
    pub fn next(&self, priority: Priority) -> Option<(QueueKey, Affinity)> {
        let calls = &self.calls[priority];
        let from = QueueKey {
            priority,
            lane: self.turn[priority],
            place: Place(0),
        };
        let (&key, call) = calls
            .range(from..)
            .next()
            .or_else(|| calls.first_key_value())?;
        Some((key, call.affinity))
    }

    /// The call whose deadline comes first.
    pub fn most_pressed(&self) -> Option<(QueueKey, Affinity, Instant)> {
        let &(deadline, key) = self.deadlines.first()?;
        Some((key, self.calls[key.priority].get(&key)?.affinity, deadline))
    }

    /// Removes a call that is served, and passes the turn to the next caller.
    pub fn serve(&mut self, key: QueueKey) -> Option<W> {
        self.turn[key.priority] = key.lane.wrapping_add(1);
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
