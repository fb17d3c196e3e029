//! A strict sliding window of spending, in bounded memory.

use std::collections::VecDeque;

use super::clock::{ALREADY, Seconds};
use super::priority::Priority;

/// Spending within this fraction of the window is kept as one entry, under its latest date.
const BUCKETS: f64 = 256.0;
/// The part of the window that is searched for doubtful spending.
const OLDEST: f64 = 0.125;

#[derive(Debug)]
pub(super) struct Log {
    window: Seconds,
    /// Oldest first.
    entries: VecDeque<Entry>,
    held: [f64; 2],
    /// Everything that has ever left the window.
    expired: f64,
}

#[derive(Debug)]
struct Entry {
    bucket: i64,
    date: Seconds,
    /// The earliest date that the service can have given to any of it.
    earliest: Seconds,
    amounts: [f64; 2],
}

/// The state of a log at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub held: f64,
    expired: f64,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            window: 1.0,
            entries: VecDeque::new(),
            held: [0.0; 2],
            expired: 0.0,
        }
    }
}

impl Log {
    pub fn window(&self) -> Seconds {
        self.window
    }

    /// Forgets what is no longer within `window` of `now`.
    pub fn slide(&mut self, now: Seconds, window: Seconds) {
        self.window = window;
        while let Some(entry) = self
            .entries
            .pop_front_if(|entry| entry.date + window <= now)
        {
            for priority in Priority::ALL {
                self.held[priority] -= entry.amounts[priority];
                self.expired += entry.amounts[priority];
            }
        }
        if self.entries.is_empty() {
            self.held = [0.0; 2]; // Rounding errors end here.
        }
    }

    /// Enters an amount that the service dates somewhere from `earliest` to `date`.
    pub fn add(&mut self, earliest: Seconds, date: Seconds, priority: Priority, amount: f64) {
        self.held[priority] += amount;
        let bucket = (date * BUCKETS / self.window) as i64;
        let earlier = self.entries.iter().rposition(|entry| entry.date <= date);
        let next = earlier.map_or(0, |index| index + 1);
        let mut neighbours = self.entries.range_mut(earlier.unwrap_or(0)..).take(2);
        if let Some(entry) = neighbours.find(|entry| entry.bucket == bucket) {
            entry.date = entry.date.max(date);
            entry.earliest = entry.earliest.min(earliest);
            entry.amounts[priority] += amount;
        } else {
            let mut amounts = [0.0; 2];
            amounts[priority] = amount;
            self.entries.insert(
                next,
                Entry {
                    bucket,
                    date,
                    earliest,
                    amounts,
                },
            );
        }
    }

    pub fn held(&self) -> f64 {
        self.held.iter().sum()
    }

    pub fn held_by(&self, priority: Priority) -> f64 {
        self.held[priority].max(0.0)
    }

    pub fn mark(&self) -> Mark {
        Mark {
            held: self.held(),
            expired: self.expired,
        }
    }

    pub fn expired_since(&self, mark: Mark) -> f64 {
        self.expired - mark.expired
    }

    /// When each entry leaves the window, and how much that frees, soonest first.
    pub fn expiries(&self) -> impl Iterator<Item = (Seconds, f64)> {
        self.entries
            .iter()
            .map(|entry| (entry.date + self.window, entry.amounts.iter().sum()))
    }

    pub fn expiries_from(&self, now: Seconds) -> Expiries {
        let mut parts = Expiries::default();
        for (at, amount) in self.expiries() {
            let part = ((at - now) / self.window * parts.len() as f64) as usize;
            if let Some(part) = parts.get_mut(part) {
                *part += amount;
            }
        }
        parts
    }

    /// How much of our oldest spending the service may have forgotten already.
    pub fn doubtful(&self, now: Seconds) -> f64 {
        let start = now - self.window;
        let oldest = self
            .entries
            .iter()
            .take_while(|entry| entry.date <= start + OLDEST * self.window);
        oldest
            .filter(|entry| entry.earliest <= start)
            .flat_map(|entry| entry.amounts)
            .sum()
    }

    pub fn freed_by(&self, moment: Seconds) -> f64 {
        self.expiries()
            .take_while(|&(at, _)| at <= moment)
            .map(|(_, amount)| amount)
            .sum()
    }

    /// When `amount` will have been freed; `None` if the log does not hold that much.
    pub fn frees(&self, amount: f64) -> Option<Seconds> {
        if amount <= 0.0 {
            return Some(ALREADY);
        }
        let mut freed = 0.0;
        self.expiries().find_map(|(at, more)| {
            freed += more;
            (freed >= amount).then_some(at)
        })
    }
}

/// What a budget's window frees within each sixteenth of its length from now.
pub type Expiries = [f64; 16];
