//! A pool's waiting calls: by priority, then by turns between callers, then by arrival.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use super::call::{Affinity, Place, Priority, Request};
use super::limits::Discipline;

/// Names a waiting call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub(super) priority: Priority,
    /// Stands for the caller.
    lane: u64,
    pub(super) place: Place,
}

#[derive(Debug)]
struct Waiting<W> {
    affinity: Affinity,
    deadline: Option<Instant>,
    waiter: W,
}

#[derive(Debug)]
pub(super) struct Queue<W> {
    calls: [BTreeMap<Ticket, Waiting<W>>; 2],
    deadlines: BTreeSet<(Instant, Ticket)>,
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
    ) -> Ticket {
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
        let ticket = Ticket {
            priority,
            lane,
            place,
        };
        self.calls[priority].insert(
            ticket,
            Waiting {
                affinity,
                deadline,
                waiter,
            },
        );
        self.deadlines
            .extend(deadline.map(|deadline| (deadline, ticket)));
        ticket
    }

    /// The call whose turn it is.
    pub fn next(&self, priority: Priority) -> Option<(Ticket, Affinity)> {
        let calls = &self.calls[priority];
        let from = Ticket {
            priority,
            lane: self.turn[priority],
            place: Place(0),
        };
        let (&ticket, call) = calls
            .range(from..)
            .next()
            .or_else(|| calls.first_key_value())?;
        Some((ticket, call.affinity))
    }

    /// The call whose deadline comes first.
    pub fn most_pressed(&self) -> Option<(Ticket, Affinity, Instant)> {
        let &(deadline, ticket) = self.deadlines.first()?;
        Some((
            ticket,
            self.calls[ticket.priority].get(&ticket)?.affinity,
            deadline,
        ))
    }

    /// Removes a call that is served, and passes the turn to the next caller.
    pub fn serve(&mut self, ticket: Ticket) -> Option<W> {
        self.turn[ticket.priority] = ticket.lane.wrapping_add(1);
        self.remove(ticket)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<W> {
        let call = self.calls[ticket.priority].remove(&ticket)?;
        if let Some(deadline) = call.deadline {
            self.deadlines.remove(&(deadline, ticket));
        }
        Some(call.waiter)
    }
}
