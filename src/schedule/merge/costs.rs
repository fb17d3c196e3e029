//! What calls of each shape have been seen to cost. Parts run one after another, so only calls that
//! are known to be quick and small may share a batch.

use std::collections::HashMap;

use crate::schedule::call::Shape;
use crate::schedule::clock::Seconds;

/// With more shapes than this, all are learned anew.
const MOST_SHAPES: usize = 4096;
const LARGEST_ANSWER: f64 = (64 << 10) as f64;
/// How far one answer moves an estimate.
const WEIGHT: f64 = 0.3;
/// An answer counts as at most this many times slower than expected, since it may have met a stall.
const MOST_SURPRISE: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Cost {
    /// With its part of the round trip.
    pub time: Seconds,
    pub answer_bytes: f64,
}

impl Cost {
    /// `longest` is the time that a whole batch may take.
    pub fn is_small(self, longest: Seconds) -> bool {
        self.time <= longest / 2.0 && self.answer_bytes <= LARGEST_ANSWER
    }
}

#[derive(Debug, Default)]
pub(super) struct Costs(HashMap<Shape, Cost>);

impl Costs {
    pub fn of(&self, shape: Shape) -> Option<Cost> {
        self.0.get(&shape).copied()
    }

    /// Notes that one request took `latency`. It carried calls of these shapes, with answers of these sizes.
    pub fn learn(&mut self, calls: &[(Shape, u64)], latency: Seconds) {
        if self.0.len() >= MOST_SHAPES {
            self.0.clear();
        }
        let count = calls.len() as f64;
        let first_guess = Cost {
            time: (latency / count).max(1e-6),
            answer_bytes: 0.0,
        };
        let time_of = |&(shape, _): &(Shape, u64)| self.of(shape).unwrap_or(first_guess).time;
        let surprise = (latency / calls.iter().map(time_of).sum::<f64>()).min(MOST_SURPRISE);
        for &(shape, bytes) in calls {
            let cost = self.0.entry(shape).or_insert(first_guess);
            cost.time *= 1.0 + WEIGHT / count * (surprise - 1.0);
            cost.answer_bytes = (cost.answer_bytes * (1.0 - WEIGHT / count)).max(bytes as f64);
        }
    }
}
