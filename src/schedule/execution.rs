//! One credential's budget of execution time.
//!
//! We can only measure latency, of which the service charges an unknown part. So the budget is kept
//! in seconds of latency, and has no limit until a header, a 429 or the configuration gives one.

use std::time::Duration;

use super::budget::{Budget, Terms};
use super::call::{Departure, Priority};
use super::clock::{Seconds, duration};
use super::gauge::Gauge;
use super::limits::{Learned, Lesson, Limits};

/// The service's documented budget, in windows: 1200 s in 300 s.
const USUAL_BUDGET: f64 = 4.0;
/// The part of the allowance that we aim for, since costs are estimates.
const AIM: f64 = 0.98;
/// The part of our use at a 429 that becomes the limit.
const AFTER_THROTTLE: f64 = 0.95;
/// The usual latency is an average over about this many calls.
const SAMPLES: u32 = 32;

#[derive(Debug)]
pub(super) struct Execution {
    pub budget: Budget,
    gauge: Gauge,
    learned: Lesson<Seconds>,
    /// The largest remainder ever reported, which the service's budget is at least.
    fullest: Seconds,
    /// Seconds charged for each second of latency, at the last reading.
    charge: f64,
    latency: [Average; 2],
    /// The sum of the unanswered calls' start times, by priority.
    started: [Seconds; 2],
}

#[derive(Clone, Copy, Debug, Default)]
struct Average {
    value: Seconds,
    samples: u32,
}

impl Execution {
    pub fn new() -> Self {
        Self {
            budget: Budget::new(),
            gauge: Gauge::new(),
            learned: Lesson::NONE,
            fullest: 0.0,
            charge: 1.0,
            latency: [Average::default(); 2],
            started: [0.0; 2],
        }
    }

    pub fn usual_latency(&self, priority: Priority) -> Seconds {
        self.latency[priority].value
    }

    /// The latency that the whole budget holds, whoever spends it.
    pub fn cap(&self, limits: &Limits) -> Seconds {
        let configured = limits
            .execution
            .map_or(f64::INFINITY, |cap| cap.as_secs_f64());
        if self.gauge.is_live() {
            configured.min(self.whole_budget()) / self.charge
        } else {
            configured
        }
    }

    pub fn terms(&self, now: Seconds, limits: &Limits, share: f64, unanswered: [u32; 2]) -> Terms {
        let window = self.budget.log.window();
        let allowance = AIM * self.gauge.allowance(now, window);
        let cap = if limits.execution.is_some() || share < 1.0 {
            self.cap(limits)
        } else {
            f64::INFINITY
        };
        let own = if cap.is_finite() { cap * share } else { cap };
        let limit = own
            .min(allowance)
            .min(self.learned.get(now).unwrap_or(f64::INFINITY));
        let cost = self.latency.map(|latency| latency.value);
        let pending = Priority::ALL.map(|priority| {
            let calls = f64::from(unanswered[priority]);
            let so_far = if calls > 0.0 {
                calls * now - self.started[priority]
            } else {
                0.0
            };
            so_far.max(calls * cost[priority])
        });
        let delay = cost[0].max(cost[1]).min(window / 10.0);
        Terms {
            limit,
            cost,
            minimum: 0.0,
            pending,
            delay,
        }
    }

    fn whole_budget(&self) -> Seconds {
        self.fullest.max(USUAL_BUDGET * self.budget.log.window())
    }

    pub fn start(&mut self, now: Seconds, priority: Priority) {
        self.started[priority] += now;
        self.budget
            .start(now, priority, self.usual_latency(priority));
    }

    pub fn stop(&mut self, priority: Priority, departure: &Departure) {
        self.started[priority] -= departure.at;
    }

    pub fn record(&mut self, now: Seconds, priority: Priority, departure: &Departure) {
        let latency = (now - departure.at).max(0.0);
        self.budget.log.add(now, priority, latency);
        let average = &mut self.latency[priority];
        average.samples = SAMPLES.min(average.samples + 1);
        average.value += (latency - average.value) / f64::from(average.samples);
    }

    /// Takes the header of a call that has been recorded.
    pub fn read(&mut self, now: Seconds, remaining: Duration, departure: &Departure) {
        let remaining = remaining.as_secs_f64();
        self.fullest = self.fullest.max(remaining);
        let log = &self.budget.log;
        // The service may date a charge from the call's start, and so forget it before we do.
        let lateness = (now - departure.at).max(departure.usual_latency) + log.bucket_width();
        let at_least = log.held() - log.freed_by(now + lateness.min(log.window() / 8.0));
        let at_most = log.held();
        let allowance = |used| used + remaining / self.charge_for(used, remaining);
        let allowance = allowance(at_least)..=allowance(at_most);
        self.charge = self.charge_for(at_most, remaining);
        self.gauge
            .read(now, log.window(), remaining, allowance, f64::INFINITY);
    }

    /// Puts all that is missing from the budget down to our `used` seconds of latency. If others spent
    /// some of it the figure is too high, which is safe. It passes 1 only on the header's own evidence.
    fn charge_for(&self, used: Seconds, remaining: Seconds) -> f64 {
        let used = used.max(1e-6);
        let seen = (self.fullest - remaining) / used;
        let presumed = (self.whole_budget() - remaining) / used;
        seen.max(presumed.min(1.0)).max(1e-6)
    }

    /// Without a header to go by, a 429 shows how much latency the budget holds. That is no less than
    /// the budget itself: if we had used less, somebody else spent the rest.
    pub fn learn(
        &mut self,
        now: Seconds,
        departure: &Departure,
        share: f64,
        limit: Option<Duration>,
        window: Option<Duration>,
    ) -> Option<Learned> {
        let own_window = self.budget.log.window();
        let window = window
            .filter(|window| !window.is_zero())
            .map_or(own_window, |window| window.as_secs_f64());
        let budget = limit
            .filter(|limit| !limit.is_zero())
            .map_or(USUAL_BUDGET, |limit| limit.as_secs_f64() / window)
            * own_window;
        let limit = AFTER_THROTTLE * departure.execution.held.max(budget * share);
        let lower = self.learned.get(now).is_none_or(|learned| limit < learned);
        (lower && self.learned.learn(now, limit)).then(|| Learned::Execution(duration(limit)))
    }
}
