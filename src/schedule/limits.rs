//! The limits that a pool is given, and what the service says about them.

use std::time::Duration;

use super::clock::Seconds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub limits: Limits,
    /// A cap on calls in flight over all credentials together, removed ones included.
    pub max_in_flight: Option<u32>,
    /// How many calls with a deadline may wait.
    pub max_queue: usize,
    pub discipline: Discipline,
    /// Whether bulk work is kept from crowding a database that all credentials share.
    pub bulk_window: bool,
    /// The longest that a batch of merged calls should take. `None` if calls are not merged.
    pub longest_batch: Option<Duration>,
}

/// Caps on each credential. What is learned from the service only lowers them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub concurrency: u32,
    pub requests: Option<u64>,
    /// The budget to assume if `requests` is not set, until the service shows a larger one.
    pub usual_requests: Option<u64>,
    pub window: Duration,
    /// A cap on execution time per window. `None`, the usual case, leaves the budget to be learned.
    pub execution: Option<Duration>,
}

/// The order of waiting calls of one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discipline {
    /// Callers take turns; each caller's calls keep their order.
    EvenShares,
    /// Order of arrival.
    Fifo,
}

/// This replica's part of a credential's limits. The budgets are fractions, from 0 to 1, so that
/// they also divide limits that were learned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    /// Out of the configured concurrency.
    pub slots: u32,
    pub requests: f64,
    pub execution: f64,
    /// The seconds of latency that the replicas together have found the execution budget to hold.
    pub ceiling: Option<f64>,
}

impl Share {
    pub const WHOLE: Self = Self {
        slots: u32::MAX,
        requests: 1.0,
        execution: 1.0,
        ceiling: None,
    };
    pub const NONE: Self = Self {
        slots: 0,
        requests: 0.0,
        execution: 0.0,
        ceiling: None,
    };
}

/// What the head of an answer says about its credential.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Feedback {
    pub remaining_requests: Option<u64>,
    pub remaining_execution: Option<Duration>,
    /// How many calls at once the environment advises.
    pub parallelism_hint: Option<u32>,
    /// Only for a 429 about this user.
    pub throttle: Option<Throttle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    pub cause: Cause,
    pub retry_after: Duration,
}

/// The limit behind a 429, with the figures that its message gives. A figure is never zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Requests {
        limit: Option<u64>,
        window: Option<Duration>,
    },
    ExecutionTime {
        limit: Option<Duration>,
        window: Option<Duration>,
    },
    Concurrency {
        limit: Option<u32>,
    },
    /// The answer does not say, so the user is assumed to be over some limit.
    User,
    /// A lock, the database or a feature's own limit: another user would fare no better.
    Environment,
}

impl Cause {
    pub fn is_about_user(self) -> bool {
        self != Self::Environment
    }

    /// A name for metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Requests { .. } => "requests",
            Self::ExecutionTime { .. } => "execution_time",
            Self::Concurrency { .. } => "concurrency",
            Self::User => "unknown",
            Self::Environment => "environment",
        }
    }
}

/// A limit that a 429 has just lowered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Learned {
    Concurrency(u32),
    Requests {
        limit: u64,
        window: Duration,
    },
    /// In latency per window, since the service does not say what it charges.
    Execution(Duration),
}

/// Something learned from a 429. It lapses, because an environment's limits can be raised.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lesson<T> {
    value: Option<T>,
    since: Seconds,
}

impl<T: Copy + PartialEq> Lesson<T> {
    const LIFETIME: Seconds = 3600.0;

    pub fn get(&self, now: Seconds) -> Option<T> {
        self.value.filter(|_| now < self.since + Self::LIFETIME)
    }

    pub fn is_newer_than(&self, moment: Seconds) -> bool {
        self.value.is_some() && self.since >= moment
    }

    /// Returns whether this is news.
    pub fn learn(&mut self, now: Seconds, value: T) -> bool {
        let news = self.get(now) != Some(value);
        *self = Self {
            value: Some(value),
            since: now,
        };
        news
    }
}
