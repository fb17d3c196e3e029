//! How many items go in one upstream call.
//!
//! Small packs spread over the pool's slots, lose little to a broken connection and cancel quickly.
//! Large ones spare the request budget. So packs stay small until that budget is what holds them back.

use std::time::Duration;

use crate::dataverse::pack::MOST_PARTS;

const USUAL_MOST: usize = 100;
const USUAL_TIME: Duration = Duration::from_secs(2);
const PRESSED_TIME: Duration = Duration::from_secs(15);
const ANSWER_BYTES: f64 = (2 << 20) as f64;
/// A pack is at most this many times the largest that has been measured.
const GROWTH: usize = 4;
const MOST_PRESSURE: u8 = 16;

#[derive(Debug)]
pub struct Sizer {
    first: usize,
    /// The size at which the split would just fill its parallelism.
    spread: usize,
    longest: Duration,
    largest_measured: usize,
    item_seconds: f64,
    item_answer_bytes: f64,
    pressure: u8,
}

impl Sizer {
    pub fn new(first: usize, spread: usize, timeout: Duration) -> Self {
        Self {
            first,
            spread,
            // A write that times out is unknown, with all its items.
            longest: timeout / 4,
            largest_measured: 0,
            item_seconds: 0.0,
            item_answer_bytes: 0.0,
            pressure: 0,
        }
    }

    pub fn size(&self) -> usize {
        if self.largest_measured == 0 {
            return self.first;
        }
        let (most, time) = if self.pressure > 1 {
            (MOST_PARTS, PRESSED_TIME)
        } else {
            (self.spread.max(self.first).min(USUAL_MOST), USUAL_TIME)
        };
        let by_time = time.min(self.longest).as_secs_f64() / self.item_seconds;
        let by_answer = ANSWER_BYTES / self.item_answer_bytes;
        let measured = by_time.min(by_answer) as usize;
        measured.min(self.largest_measured * GROWTH).clamp(1, most)
    }

    /// Notes whether a pack had to wait for its turn although slots were free.
    pub fn note_turn(&mut self, held_back: bool) {
        self.pressure = match held_back {
            true => MOST_PRESSURE.min(self.pressure + 2),
            false => self.pressure.saturating_sub(1),
        };
    }

    /// Notes a call in which `items` were executed.
    pub fn note_answer(&mut self, items: usize, took: Duration, answer_bytes: u64) {
        // A small call is mostly round trip, which says little about the items of a large one.
        let weight = match self.largest_measured {
            0 => 1.0,
            largest => 0.3 * (items as f64 / largest.min(self.size()) as f64).min(1.0),
        };
        let blend = |old: f64, total: f64| old + weight * (total / items as f64 - old);
        self.item_seconds = blend(self.item_seconds, took.as_secs_f64());
        self.item_answer_bytes = blend(self.item_answer_bytes, answer_bytes as f64);
        self.largest_measured = self.largest_measured.max(items);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size after many calls that cost 30 ms and `item_millis` for each item.
    fn settled(spread: usize, item_millis: u64, item_bytes: u64, held_back: bool) -> usize {
        let mut sizer = Sizer::new(10, spread, Duration::from_mins(10));
        for _ in 0..50 {
            let items = sizer.size();
            let took = Duration::from_millis(30 + item_millis * items as u64);
            sizer.note_turn(held_back);
            sizer.note_answer(items, took, item_bytes * items as u64);
        }
        sizer.size()
    }

    #[test]
    fn packs_follow_the_measured_cost_of_an_item() {
        assert_eq!(settled(5000, 1, 300, false), 100);
        assert_eq!(settled(5000, 100, 300, false), 19);
        assert_eq!(settled(5000, 3000, 300, false), 1);
        assert_eq!(settled(5000, 1, 200_000, false), 10);
    }

    #[test]
    fn a_small_split_spreads_over_the_slots_until_the_request_budget_binds() {
        assert_eq!(settled(25, 1, 300, false), 25);
        assert_eq!(settled(25, 1, 300, true), 1000);
        assert_eq!(settled(25, 100, 300, true), 149);
    }
}
