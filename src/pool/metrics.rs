//! The pools' counters and histograms. Their gauges are read off [`PoolStatus`](super::PoolStatus).

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};

use super::caller_counts::CallerCounts;
use crate::schedule::{Cause, Priority};

const SECONDS: [f64; 16] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0,
];

type Labels<const N: usize> = [(&'static str, Arc<str>); N];

#[derive(Clone)]
pub struct Metrics {
    queue_wait: Family<Labels<2>, Histogram>,
    upstream: Family<Labels<1>, Histogram>,
    replays: Family<Labels<2>, Counter>,
    throttles: Family<Labels<3>, Counter>,
    token_fetches: Family<Labels<3>, Counter>,
    pub callers: CallerCounts,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            queue_wait: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            upstream: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            replays: Family::default(),
            throttles: Family::default(),
            token_fetches: Family::default(),
            callers: CallerCounts::register(registry),
        };
        let Self {
            queue_wait,
            upstream,
            replays,
            throttles,
            token_fetches,
            ..
        } = metrics.clone();
        registry.register_with_unit(
            "queue_wait",
            "Time spent waiting for a slot",
            Unit::Seconds,
            queue_wait,
        );
        registry.register_with_unit(
            "upstream_latency",
            "Time that the upstream took to answer",
            Unit::Seconds,
            upstream,
        );
        registry.register("replays", "Calls sent again, by reason", replays);
        registry.register(
            "throttles",
            "429 answers from the upstream, by the limit named",
            throttles,
        );
        registry.register(
            "token_fetches",
            "Requests to the token endpoint",
            token_fetches,
        );
        metrics
    }

    pub fn of_pool(&self, name: &Arc<str>) -> PoolMetrics {
        let pool = || ("pool", name.clone());
        PoolMetrics {
            queue_wait: Priority::ALL.map(|priority| {
                let labels = [pool(), ("priority", priority.as_str().into())];
                self.queue_wait.get_or_create_owned(&labels)
            }),
            upstream: self.upstream.get_or_create_owned(&[pool()]),
            replays: ReplayReason::ALL.map(|reason| {
                let labels = [pool(), ("reason", reason.as_str().into())];
                self.replays.get_or_create_owned(&labels)
            }),
            spared_requests: Counter::default(),
            refusals: Counter::default(),
            name: name.clone(),
            all: self.clone(),
        }
    }
}

pub struct PoolMetrics {
    pub queue_wait: [Histogram; Priority::ALL.len()],
    pub upstream: Histogram,
    replays: [Counter; ReplayReason::ALL.len()],
    /// The requests that merged calls would have taken alone, less those that they took.
    pub spared_requests: Counter,
    /// The calls that the queue turned away.
    pub refusals: Counter,
    pub name: Arc<str>,
    all: Metrics,
}

impl PoolMetrics {
    pub fn waited(&self, priority: Priority, time: Duration) {
        self.queue_wait[priority].observe(time.as_secs_f64());
    }

    pub fn answered_after(&self, time: Duration) {
        self.upstream.observe(time.as_secs_f64());
    }

    pub fn merged(&self, caller: &Arc<str>, calls: usize) {
        (self.all.callers).add(&self.name, caller, |it| &it.merged_calls, calls);
        self.spared_requests.inc_by(calls as u64 - 1);
    }

    pub fn sent(&self, caller: &Arc<str>, operations: usize) {
        (self.all.callers).add(&self.name, caller, |it| &it.operations, operations);
    }

    pub fn refused(&self) {
        self.refusals.inc();
    }

    pub fn replayed(&self, reason: ReplayReason) {
        self.replays[reason as usize].inc();
    }

    /// Creates the series at zero: `increase()` cannot see a counter's first step otherwise.
    pub fn of_credential(&self, name: &Arc<str>) -> CredentialMetrics {
        let labels = |key, value: &str| {
            [
                ("pool", self.name.clone()),
                ("credential", name.clone()),
                (key, value.into()),
            ]
        };
        let causes = [
            Cause::Requests {
                limit: None,
                window: None,
            },
            Cause::ExecutionTime {
                limit: None,
                window: None,
            },
            Cause::Concurrency { limit: None },
            Cause::User,
            Cause::Environment,
        ];
        let fetches = |result| {
            self.all
                .token_fetches
                .get_or_create_owned(&labels("result", result))
        };
        CredentialMetrics {
            throttles: causes.map(|cause| {
                let limit = cause.label();
                (
                    limit,
                    self.all
                        .throttles
                        .get_or_create_owned(&labels("limit", limit)),
                )
            }),
            tokens_fetched: fetches("success"),
            tokens_refused: fetches("failure"),
        }
    }
}

pub struct CredentialMetrics {
    throttles: [(&'static str, Counter); 5],
    tokens_fetched: Counter,
    tokens_refused: Counter,
}

impl CredentialMetrics {
    pub fn throttled(&self, cause: Cause) {
        self.counter_of(cause).map(Counter::inc);
    }

    pub fn throttles_for(&self, cause: Cause) -> u64 {
        self.counter_of(cause).map_or(0, Counter::get)
    }

    fn counter_of(&self, cause: Cause) -> Option<&Counter> {
        let mut all = self.throttles.iter();
        let named = all.find(|(limit, _)| *limit == cause.label());
        named.map(|(_, counter)| counter)
    }

    pub fn throttles(&self) -> u64 {
        self.throttles
            .iter()
            .map(|(_, counter)| counter.get())
            .sum()
    }

    pub fn token_fetched(&self, success: bool) {
        match success {
            true => self.tokens_fetched.inc(),
            false => self.tokens_refused.inc(),
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayReason {
    Throttled,
    Credential,
    Deadlock,
    NeverSent,
    NoAnswer,
}

impl ReplayReason {
    pub const ALL: [Self; 5] = [
        Self::Throttled,
        Self::Credential,
        Self::Deadlock,
        Self::NeverSent,
        Self::NoAnswer,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Credential => "credential",
            Self::Deadlock => "deadlock",
            Self::NeverSent => "never_sent",
            Self::NoAnswer => "no_answer",
        }
    }
}
