//! One credential's budget of requests.

use std::time::Duration;

use super::allowance::RequestAllowance;
use super::budget::{Budget, Terms};
use super::call::Departure;
use super::clock::{Seconds, duration};
use super::limits::{Learned, Lesson, Limits};
use super::priority::Priority;

/// The service counts a call when it arrives, which is at most this long after we send it...
const TRANSIT: Seconds = 0.25;
/// ...or this part of the window, where more caution costs next to nothing.
const TRANSIT_OF_WINDOW: f64 = 0.005;

#[derive(Debug)]
pub(super) struct Requests {
    pub budget: Budget,
    allowance: RequestAllowance,
    /// A limit and its window.
    learned: Lesson<(f64, Seconds)>,
    /// The configured limit, or the learned one if that is lower.
    cap: f64,
}

impl Requests {
    pub fn new(stagger: f64) -> Self {
        Self {
            budget: Budget::new(stagger),
            allowance: RequestAllowance::new(),
            learned: Lesson::default(),
            cap: f64::INFINITY,
        }
    }

    pub fn cap(&self) -> f64 {
        self.cap
    }

    pub fn advance(&mut self, now: Seconds, limits: &Limits) {
        let configured = limits.requests.map_or(f64::INFINITY, |limit| limit as f64);
        let whole = limits.window.as_secs_f64().max(1e-3);
        let (learned, window) = self.learned.get(now).unwrap_or((configured, whole));
        // Over a shorter window, the configured cap still holds if it is cut in proportion.
        let window = window.min(whole);
        self.cap = learned
            .min((configured * (window / whole)).floor())
            .max(1.0);
        self.budget.log.slide(now, window);
    }

    fn own_cap(&self, share: f64) -> f64 {
        if self.cap.is_finite() {
            (self.cap * share + 1e-6).floor()
        } else {
            self.cap
        }
    }

    pub fn terms(&self, now: Seconds, share: f64, unanswered: [u32; 2]) -> Terms {
        let (limit, rivals) =
            self.allowance
                .limit(now, self.budget.log.window(), self.own_cap(share));
        Terms {
            limit,
            rivals,
            cost: [1.0; 2],
            minimum: 1.0,
            pending: unanswered.map(f64::from),
            delay: 0.0,
        }
    }

    fn transit(&self) -> Seconds {
        TRANSIT.max(TRANSIT_OF_WINDOW * self.budget.log.window())
    }

    /// Dates a call no earlier than the service can have counted it. Time beyond the usual latency
    /// may have gone on a handshake or a disk sync before the call left, so it moves the date.
    pub fn record(&mut self, now: Seconds, priority: Priority, departure: &Departure) {
        let at_service = (now - departure.at).min(departure.usual_latency) - self.transit();
        self.budget
            .log
            .add(departure.at, now - at_service.max(0.0), priority, 1.0);
    }

    /// Enters a request that is about to be sent and whose answer will not be reported.
    pub fn record_unseen(&mut self, now: Seconds) {
        self.budget
            .log
            .add(now, now + self.transit(), Priority::Bulk, 1.0);
    }

    /// Takes the header of a call that has been recorded, while `unanswered` others have not.
    pub fn read(
        &mut self,
        now: Seconds,
        share: f64,
        remaining: u64,
        departure: &Departure,
        unanswered: u32,
    ) {
        let log = &self.budget.log;
        let expired = log.expired_since(departure.requests);

        let at_least = (departure.requests.held - expired - log.doubtful(now)).max(0.0) + 1.0;
        let at_most = log.held() + expired + f64::from(unanswered);
        self.allowance.read(
            now,
            departure.at,
            log.window(),
            self.own_cap(share),
            remaining as f64,
            at_least..=at_most,
        );
    }

    pub fn learn(
        &mut self,
        now: Seconds,
        limits: &Limits,
        limit: u64,
        window: Option<Duration>,
    ) -> Option<Learned> {
        if limit == 0
            || limits
                .requests
                .is_some_and(|configured| configured <= limit)
        {
            return None;
        }
        let window = window
            .filter(|window| !window.is_zero())
            .unwrap_or(limits.window);
        let news = self
            .learned
            .learn(now, (limit as f64, window.as_secs_f64()));
        self.advance(now, limits);
        news.then(|| Learned::Requests {
            limit: self.cap as u64,
            window: duration(self.budget.log.window()),
        })
    }
}
