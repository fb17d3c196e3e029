//! One credential's budget of requests.

use std::time::Duration;

use super::allowance::RequestAllowance;
use super::budget::{Budget, Rivals, Terms};
use super::call::Departure;
use super::capacity::Capacity;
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
    capacity: Capacity,
    /// A limit and its window.
    learned: Lesson<(f64, Seconds)>,
    /// The limit that is configured or was found, or the one that a 429 named if that is lower.
    cap: f64,
    /// Whether the settings let the limit pass the usual one.
    explores: bool,
}

impl Requests {
    pub fn new(stagger: f64) -> Self {
        Self {
            budget: Budget::new(stagger),
            allowance: RequestAllowance::new(),
            capacity: Capacity::default(),
            learned: Lesson::default(),
            cap: f64::INFINITY,
            explores: false,
        }
    }

    pub fn cap(&self) -> f64 {
        self.cap
    }

    pub fn header_lag(&self) -> Seconds {
        self.capacity.lag()
    }

    /// The limit before any lesson from a 429.
    fn presumed(&self, limits: &Limits) -> f64 {
        match (limits.requests, limits.usual_requests) {
            (Some(configured), _) => configured as f64,
            (None, Some(usual)) => {
                let found = self.capacity.several().or(self.capacity.one());
                found.unwrap_or_default().floor().max(usual as f64)
            }
            (None, None) => f64::INFINITY,
        }
    }

    pub fn advance(&mut self, now: Seconds, limits: &Limits) {
        let configured = self.presumed(limits);
        self.explores = (limits.usual_requests)
            .is_some_and(|usual| limits.requests.is_none_or(|configured| configured > usual));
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
        let cap = self.own_cap(share);
        let window = self.budget.log.window();
        let (limit, rivals) = match self.capacity.several() {
            _ if !self.explores => self.allowance.limit(now, window, cap),
            // The allowance would take the differences between web servers for another program's calls.
            Some(together) => (together.floor().min(cap), Rivals::default()),
            None => {
                let (limit, rivals) = self.allowance.limit(now, window, cap);
                (
                    limit.min(self.capacity.meanwhile().unwrap_or(limit)),
                    rivals,
                )
            }
        };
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
        self.capacity
            .read(now, log.window(), remaining as f64, at_least..=at_most);
        self.allowance.read(
            now,
            log.window(),
            self.own_cap(share),
            remaining as f64,
            self.capacity.lagged(now, at_least..=at_most),
        );
    }

    pub fn learn(
        &mut self,
        now: Seconds,
        limits: &Limits,
        limit: Option<u64>,
        window: Option<Duration>,
    ) -> Option<Learned> {
        let presumed = self.presumed(limits);
        // A message without a figure still shows that counting on several budgets was wrong.
        let one = self.capacity.several().and(self.capacity.one());
        self.capacity.fall_back();
        let limit = limit.map(|limit| limit as f64).or(one);
        let limit = limit.filter(|&limit| 0.0 < limit && limit < presumed)?;
        let window = window
            .filter(|window| !window.is_zero())
            .unwrap_or(limits.window);
        let news = self.learned.learn(now, (limit, window.as_secs_f64()));
        self.advance(now, limits);
        news.then(|| Learned::Requests {
            limit: self.cap as u64,
            window: duration(self.budget.log.window()),
        })
    }
}
