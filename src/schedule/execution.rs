//! One credential's budget of execution time.
//!
//! We can only measure latency, of which the service charges an unknown part. So the budget is kept
//! in seconds of latency, and has no limit until a header, a 429 or the configuration gives one.

use std::collections::VecDeque;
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
/// Calls in flight are overdue once they have taken this many times the mean latency.
const OVERDUE: f64 = 1.5;
/// It is a stall if this many calls are this many times as old as the mean latency, and were below
/// this part of it at the last answer.
const STALLED_CALLS: u32 = 4;
const STALL: f64 = 3.0;
const YOUNG: f64 = 0.75;
/// The history has this many entries, spread over this part of the window.
const HISTORY: usize = 64;
const HISTORY_SPAN: f64 = 0.3;
/// Latency is averaged over about this many calls.
const SAMPLES: u32 = 64;
/// Answers that are less than this part of their latency apart came together.
const TOGETHER: f64 = 0.01;

#[derive(Debug, Default)]
pub(super) struct Execution {
    pub budget: Budget,
    meter: ChargeMeter,
    learned: Lesson<Seconds>,
    latency: [Latency; 2],
    /// The sum of the unanswered calls' start times, by priority.
    started: [Seconds; 2],
    /// Our latency in the window at recent moments, oldest first, for a header that lags.
    history: VecDeque<(Seconds, Seconds)>,
    answered_at: Seconds,
    /// When the first call started. An earlier process may have spent some of the window before it.
    first_call: Option<Seconds>,
    /// When the learned limit lapses, if it rests on a window that we know only in part.
    guessed_until: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Latency {
    mean: Seconds,
    mean_square: f64,
    /// Follows a quicker call at once and a slower one gradually, so a stall hardly moves it.
    quick: Seconds,
    samples: u32,
}

impl Latency {
    /// `gap` is the time since the answer before.
    fn add(&mut self, latency: Seconds, gap: Seconds) {
        self.samples = SAMPLES.min(self.samples + 1);
        // Calls that a stall held up end together, and count as one.
        if self.samples == 1 || gap > TOGETHER * latency {
            self.quick += (latency - self.quick) / f64::from(self.samples);
        }
        self.quick = self.quick.min(latency);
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

    fn lesson(&self, now: Seconds) -> Option<Seconds> {
        let lapsed = self.guessed_until.is_some_and(|until| now >= until);
        self.learned.get(now).filter(|_| !lapsed)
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
        let learned = self.lesson(now).map(|whole| share * whole);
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
        // Calls may start this long before the window frees what they will be charged. That is safe
        // only if none ends sooner, and if no overdue call is about to use up what is left.
        let [interactive, bulk] = self.latency;
        let calls = f64::from(unanswered.iter().sum::<u32>());
        let overdue = self.running(now, calls) > OVERDUE * calls * cost[0].max(cost[1]);
        let delay = if overdue {
            0.0
        } else {
            interactive.quick.max(bulk.quick)
        };
        Terms {
            limit: self.limit(now, limits, share),
            cost,
            minimum: 0.0,
            pending,
            delay: delay.min(self.budget.log.window() / 10.0),
            rivals: Rivals::default(),
        }
    }

    /// The time that `calls` unanswered calls have taken so far.
    fn running(&self, now: Seconds, calls: f64) -> Seconds {
        (calls * now - self.started.iter().sum::<f64>() - 1e-6).max(0.0)
    }

    pub fn start(&mut self, now: Seconds, priority: Priority) {
        self.first_call.get_or_insert(now);
        self.started[priority] += now;
        self.budget
            .start(now, priority, self.usual_latency(priority));
    }

    pub fn stop(&mut self, priority: Priority, departure: &Departure) {
        self.started[priority] -= departure.at;
    }

    /// Takes an answered call, while `unanswered` others are still out.
    pub fn record(
        &mut self,
        now: Seconds,
        priority: Priority,
        departure: &Departure,
        unanswered: u32,
    ) {
        let latency = (now - departure.at).max(0.0);
        if self.has_stalled(now, priority, unanswered) {
            self.meter.note_stall(now, self.budget.log.window());
        }
        let gap = now - std::mem::replace(&mut self.answered_at, now);
        self.budget.log.add(departure.at, now, priority, latency);
        self.latency[priority].add(latency, gap);
    }

    /// Slow calls also leave a silence, but they were old already when it began.
    fn has_stalled(&self, now: Seconds, priority: Priority, unanswered: u32) -> bool {
        let (usual, calls) = (self.latency[priority].mean, f64::from(unanswered));
        unanswered >= STALLED_CALLS
            && self.running(now, calls) > STALL * usual * calls
            && self.running(self.answered_at, calls) < YOUNG * usual * calls
    }

    /// Takes the header of a call that has been recorded, while `unanswered` others have not.
    pub fn read(
        &mut self,
        now: Seconds,
        share: f64,
        remaining: Duration,
        unanswered: u32,
        lag: Seconds,
    ) {
        let (used, remaining) = (self.least_used_within(now, lag), remaining.as_secs_f64());
        let (log, calls) = (&self.budget.log, f64::from(unanswered));
        // The service may date a charge from the call's start, and so forget it before we do.
        if log.doubtful(now) <= DOUBTFUL * log.held() {
            // It may also have charged the calls in flight, so a reading beside few is worth more.
            let weight = 1.0 / (1.0 + calls);
            self.meter
                .read(now, log.window(), share, used, remaining, weight);
        } else {
            let running = self.running(now, calls);
            self.meter
                .read_bound(log.window(), share, used, running, remaining);
        }
    }

    /// Our use at the moment that a header describes, or less.
    fn least_used_within(&mut self, now: Seconds, lag: Seconds) -> Seconds {
        let (held, window) = (self.budget.log.held(), self.budget.log.window());
        let spacing = HISTORY_SPAN * window / HISTORY as f64;
        if self
            .history
            .back()
            .is_none_or(|&(at, _)| now - at >= spacing)
        {
            self.history.push_back((now, held));
            self.history
                .drain(..self.history.len().saturating_sub(HISTORY));
        }
        let recent = self.history.iter().rev();
        let recent = recent.take_while(|&&(at, _)| at > now - lag);
        recent.fold(held, |least, &(_, used)| least.min(used))
    }

    /// Where the header is absent or misleading, a 429 shows how much latency the budget holds.
    pub fn learn(
        &mut self,
        now: Seconds,
        departure: &Departure,
        share: f64,
        restarted: bool,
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
                .lesson(now)
                .map_or(used.max(budget), |old| old.min(used));
        // After a restart, the rest of the window was spent by calls that we never saw.
        let young = self.first_call.is_some_and(|at| now < at + log.window());
        let in_part = young && (restarted || used < budget);
        self.guessed_until = in_part.then(|| now + log.window());
        self.learned.learn(now, limit);
        Some(Learned::Execution(duration(limit)))
    }
}
