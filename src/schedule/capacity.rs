//! How many requests a user really has, from how far the remaining-requests header falls.
//!
//! The header describes one web server. If 900 calls hold it 300 below its top, the calls are spread
//! over three budgets. The lowest recent reading counts, since the fullest server is the first to
//! refuse.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::clock::Seconds;
use super::header::{LEAST_LAG, Lag, Liveness};

const MOST_BUDGETS: f64 = 16.0;
/// This many readings have most likely met every server.
const ENOUGH_READINGS: u32 = 48;
/// A slice lasts at least this part of the window.
const SHORTEST_SLICE: f64 = 0.005;
/// The header is taken to lag by at most this part of the window.
const MOST_LAG: f64 = 0.4;
/// The lag is measured roughly, so this many times as much is allowed for.
const LAG_MARGIN: f64 = 1.5;
/// Servers fill unevenly, so the fullest is left this many standard deviations of its count.
const UNEVENNESS: f64 = 3.0;
/// At most this many times the lowest reading is granted beyond what is spent.
const MOST_AHEAD: f64 = 4.0;
/// Calls that exceed the fall of the header by this factor suggest several budgets.
const SEVERAL: f64 = 1.25;
/// The header says something about the budget once it has fallen by this part of its top, or by this many calls.
const TELLING_PART: f64 = 0.02;
const TELLING_CALLS: f64 = 120.0;

#[derive(Debug, Default)]
pub(super) struct Capacity {
    /// The highest reading, with the call that brought it. One budget is at least that.
    top: f64,
    /// Whether the header has been seen to count our calls.
    counts: bool,
    /// Whether it falls more slowly than we spend, which is either lag or several budgets.
    slow: bool,
    /// What several budgets hold together, once they have shown more than one does.
    several: Option<f64>,
    lag: Lag,
    header: Liveness,
    /// Stretches of readings, oldest first. The newest is open.
    slices: VecDeque<Slice>,
}

#[derive(Clone, Copy, Debug)]
struct Slice {
    began: Seconds,
    ended: Seconds,
    readings: u32,
    lowest: f64,
    /// The fewest and the most of our calls that the service can have been counting.
    fewest: f64,
    most: f64,
}

impl Capacity {
    /// The size of one budget, if the header can be believed.
    pub fn one(&self) -> Option<f64> {
        self.counts.then_some(self.top)
    }

    pub fn several(&self) -> Option<f64> {
        self.several
    }

    /// The limit to keep to while it is not clear why the header falls so slowly.
    pub fn meanwhile(&self) -> Option<f64> {
        (self.slow && self.header.is_live()).then_some(self.top)
    }

    /// How long ago the moment can be that a header describes.
    pub fn lag(&self) -> Seconds {
        LAG_MARGIN * self.lag.longest()
    }

    /// Widens `ours` to all that it has been within the header's lag.
    pub fn lagged(&self, now: Seconds, ours: RangeInclusive<f64>) -> RangeInclusive<f64> {
        let lag = self.lag().max(self.lag.so_far(now));
        if lag == 0.0 {
            return ours;
        }
        let (fewest, most) = self.ours_since(now - lag);
        fewest.min(*ours.start())..=most.max(*ours.end())
    }

    /// After a 429, whatever the header suggested.
    pub fn fall_back(&mut self) {
        self.several = None;
    }

    /// `ours` bounds how many of our calls the service is counting now.
    pub fn read(
        &mut self,
        now: Seconds,
        window: Seconds,
        remaining: f64,
        ours: RangeInclusive<f64>,
    ) {
        let (fewest, most) = ours.into_inner();
        self.top = self.top.max(remaining + 1.0);
        self.header.see(remaining);
        self.lag.read(now, window, remaining, fewest..=most);
        if remaining < self.margin() / 2.0 {
            self.limit_several(most);
        }
        let Some(slice) = self.slices.back_mut() else {
            // Before our first call, the service counted none.
            return self.slices.push_back(Slice::new(now, remaining, 0.0, most));
        };
        slice.ended = now;
        slice.readings += 1;
        slice.lowest = slice.lowest.min(remaining);
        slice.fewest = slice.fewest.min(fewest);
        slice.most = slice.most.max(most);
        if now - slice.began >= SHORTEST_SLICE * window {
            let began = slice.began;
            self.judge(began, window);
            self.slices
                .push_back(Slice::new(now, remaining, fewest, most));
        }
    }

    /// Judges by the slice that `began` then, and by as many before it as give enough readings.
    fn judge(&mut self, began: Seconds, window: Seconds) {
        let lag = self.lag().clamp(LEAST_LAG * window, MOST_LAG * window);
        let (mut readings, mut lowest, mut oldest) = (0, f64::INFINITY, began);
        for slice in self.slices.iter().rev() {
            if readings >= ENOUGH_READINGS || slice.ended < began - window {
                break;
            }
            readings += slice.readings;
            (lowest, oldest) = (lowest.min(slice.lowest), slice.began);
        }
        // The lag may yet prove longer.
        let needed = oldest - MOST_LAG * window;
        while self.slices.pop_front_if(|it| it.ended < needed).is_some() {}
        let (fewest, _) = self.ours_since(began - lag);
        let (_, most) = self.ours_since(oldest - lag);

        let fall = self.top - lowest;
        let has_room = lowest >= self.top / 4.0;
        self.slow = has_room && most > SEVERAL * fall;
        let telling = (TELLING_PART * self.top).min(TELLING_CALLS);
        if fall < telling || fewest > SEVERAL * MOST_BUDGETS * fall {
            // A header that barely moves is not counting our calls.
            self.several = self.several.filter(|_| fewest < self.top);
            return;
        }
        self.counts = true;
        let room = lowest - self.margin();
        let holds = |ours: f64| ours + room * (ours / fall).min(MOST_AHEAD);
        let known = self.several.unwrap_or(self.top);
        let plausible = fewest > SEVERAL * fall && (has_room || self.several.is_some());
        if plausible && readings >= ENOUGH_READINGS && holds(fewest) > known {
            let all = MOST_BUDGETS * (self.top - self.margin());
            self.several = Some(holds(fewest).min(known + self.top).min(all));
        } else {
            self.limit_several(holds(most));
        }
    }

    /// The fewest and the most of our calls that the service can have counted at any time since then.
    fn ours_since(&self, moment: Seconds) -> (f64, f64) {
        let slices = self.slices.iter().rev();
        let since = slices.take_while(|it| it.ended >= moment);
        since.fold((f64::INFINITY, 0.0), |(fewest, most), it| {
            (fewest.min(it.fewest), it.most.max(most))
        })
    }

    fn limit_several(&mut self, limit: f64) {
        let lowered = self.several.map(|it| it.min(limit));
        self.several = lowered.filter(|&it| it > self.top);
    }

    fn margin(&self) -> f64 {
        UNEVENNESS * self.top.sqrt()
    }
}

impl Slice {
    fn new(now: Seconds, lowest: f64, fewest: f64, most: f64) -> Self {
        Self {
            began: now,
            ended: now,
            readings: 1,
            lowest,
            fewest,
            most,
        }
    }
}
