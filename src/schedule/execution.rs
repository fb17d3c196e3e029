//! One credential's budget of execution time.
//!
//! We can only measure latency, of which the service charges an unknown part. So the budget is kept
//! in seconds of latency, and has no limit until a header, a 429 or the configuration gives one.

use std::time::Duration;

use super::budget::{Budget, Rivals, Terms};
use super::call::Departure;
use super::charge::{ChargeMeter, USUAL_BUDGET};
use super::clock::{Seconds, duration};
use super::limits::{Learned, Lesson, Limits, Share};
use super::priority::Priority;

/// The part of the allowance that we aim for, since costs are estimates.
const AIM: f64 = 0.97;
/// The part of our use at a 429 that becomes the limit.
const AFTER_THROTTLE: f64 = 0.95;
/// A 429 is not our doing if our latency is below this part of the budget.
const BLAMELESS: f64 = 0.25;
/// The header saw a 429 coming if it showed less than this part of the budget.
const NEARLY_SPENT: f64 = 0.25;
/// A header is only an upper bound while more than this part of our use is about to leave the window.
const DOUBTFUL: f64 = 0.15;
/// Latency is averaged over about this many calls.
const SAMPLES: u32 = 64;

#[derive(Debug, Default)]
pub(super) struct Execution {
    pub budget: Budget,
    meter: ChargeMeter,
    learned: Lesson<Seconds>,
    latency: [Latency; 2],
    /// The sum of the unanswered calls' start times, by priority.
    started: [Seconds; 2],
}

#[derive(Clone, Copy, Debug, Default)]
struct Latency {
    mean: Seconds,
    mean_square: f64,
    samples: u32,
}

impl Latency {
    fn add(&mut self, latency: Seconds) {
        self.samples = SAMPLES.min(self.samples + 1);
        self.mean += (latency - self.mean) / f64::from(self.samples);
        self.mean_square += (latency * latency - self.mean_square) / f64::from(self.samples);
    }

    /// What `calls` in flight will have taken in the end. Slow calls stay in flight for longer, so
    /// they weigh more here than in the mean; and calls that are overdue may well take as long again.
    fn forecast(&self, calls: f64, so_far: Seconds) -> Seconds {
        let usual = calls * self.mean_square / self.mean.max(1e-9);
        usual.max(2.0 * so_far - usual)
    }
}

impl Execution {
    pub fn new(stagger: f64) -> Self {
        Self {
            budget: Budget::new(stagger),
            ..Self::default()
        }
    }

    pub fn usual_latency(&self, priority: Priority) -> Seconds {
        self.latency[priority].mean
    }

    fn limit(&self, now: Seconds, limits: &Limits, share: Share) -> Seconds {
        let leased = share.ceiling.map(|whole| share.execution * whole);
        let share = share.execution;
        let estimate = self.meter.estimate();
        // Beside other replicas, the estimated charge includes their use.
        let charge = estimate.map_or(1.0, |it| {
            if share < 1.0 {
                it.charge.min(1.0)
            } else {
                it.charge
            }
        });
        let configured = limits
            .execution
            .map(|cap| share * cap.as_secs_f64() / charge);
        let learned = self.learned.get(now).map(|whole| share * whole);
        let allowed = estimate.map(|it| AIM * it.allowance);
        [configured, learned, allowed, leased]
            .into_iter()
            .flatten()
            .fold(f64::INFINITY, f64::min)
    }

    pub fn terms(
        &self,
        now: Seconds,
        limits: &Limits,
        share: Share,
        unanswered: [u32; 2],
    ) -> Terms {
        let cost = self.latency.map(|latency| latency.mean);
        let pending = Priority::ALL.map(|priority| match f64::from(unanswered[priority]) {
            0.0 => 0.0,
            calls => self.latency[priority].forecast(calls, calls * now - self.started[priority]),
        });
        Terms {
            limit: self.limit(now, limits, share),
            cost,
            minimum: 0.0,
            pending,
            delay: cost[0].max(cost[1]).min(self.budget.log.window() / 10.0),
            rivals: Rivals::default(),
        }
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
        self.budget.log.add(departure.at, now, priority, latency);
        self.latency[priority].add(latency);
    }

    /// Takes the header of a call that has been recorded, while `unanswered` others have not.
    pub fn read(&mut self, now: Seconds, share: f64, remaining: Duration, unanswered: u32) {
        let log = &self.budget.log;
        // The service may date a charge from the call's start, and so forget it before we do.

        if log.doubtful(now) <= DOUBTFUL * log.held() {
            self.meter.read(
                now,
                log.window(),
                share,
                log.held(),
                remaining.as_secs_f64(),
            );
        } else {
            let running = f64::from(unanswered) * now - self.started.iter().sum::<f64>();
            self.meter.read_bound(
                log.window(),
                share,
                log.held(),
                running,
                remaining.as_secs_f64(),
            );
        }
    }

    /// Where the header is absent or misleading, a 429 shows how much latency the budget holds.
    pub fn learn(
        &mut self,
        now: Seconds,
        departure: &Departure,
        share: f64,
        limit: Option<Duration>,
        window: Option<Duration>,
    ) -> Option<Learned> {
        let log = &self.budget.log;
        let window = window
            .filter(|window| !window.is_zero())
            .map_or(log.window(), |window| window.as_secs_f64());
        let budget =
            log.window() * limit.map_or(USUAL_BUDGET, |limit| limit.as_secs_f64() / window);
        let used = log.held() / share.max(1e-3);
        let foreseen = self
            .meter
            .estimate()
            .is_some_and(|it| it.left < NEARLY_SPENT);
        if foreseen || used <= BLAMELESS * budget || self.learned.is_newer_than(departure.at) {
            return None;
        }
        // The service charges no more than the latency, unless a second 429 says otherwise.
        let limit = AFTER_THROTTLE
            * self
                .learned
                .get(now)
                .map_or(used.max(budget), |old| old.min(used));
        self.learned.learn(now, limit);
        Some(Learned::Execution(duration(limit)))
    }
}
