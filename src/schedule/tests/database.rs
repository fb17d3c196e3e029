//! A model of the database that all users share: so many slots, and one queue for them.

use std::collections::VecDeque;
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct DatabaseRules {
    pub slots: usize,
    /// What a call takes before it reaches the database.
    pub overhead: f64,
    /// The part by which every time differs from its mean, either way.
    pub jitter: f64,
    /// Seconds during which everything takes three times as long.
    pub slow: Range<f64>,
    pub probe: Probe,
    /// The value of `x-ms-dop-hint`.
    pub hint: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    /// It takes the database this long.
    Queued(f64),
    Cached,
    Refused,
}

impl Default for DatabaseRules {
    fn default() -> Self {
        Self {
            slots: usize::MAX,
            overhead: 0.0,
            jitter: 0.0,
            slow: 0.0..0.0,
            probe: Probe::Queued(0.01),
            hint: 4,
        }
    }
}

pub struct Database<T> {
    free: usize,
    waiting: VecDeque<T>,
}

impl<T> Database<T> {
    pub fn new(rules: &DatabaseRules) -> Self {
        Self {
            free: rules.slots,
            waiting: VecDeque::new(),
        }
    }

    /// Hands the operation back if it can run at once.
    pub fn enter(&mut self, operation: T) -> Option<T> {
        if self.free == 0 {
            self.waiting.push_back(operation);
            return None;
        }
        self.free -= 1;
        Some(operation)
    }

    /// Returns the operation that takes over the slot.
    pub fn leave(&mut self) -> Option<T> {
        let next = self.waiting.pop_front();
        self.free += usize::from(next.is_none());
        next
    }
}
