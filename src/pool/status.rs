//! A pool at one moment, for operators.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::Histogram;

use super::Pool;
use super::health::Symptom;
use crate::config::{PoolConfig, PoolKind};
use crate::schedule::{Cause, Constraint, CredentialSnapshot, TokenState};

#[derive(Clone, Debug)]
pub struct PoolStatus {
    pub config: Arc<PoolConfig>,
    /// In the order of the file. A pool without any has one, under its own name.
    pub credentials: Vec<CredentialStatus>,
    /// Indexed by [`Priority`](crate::schedule::Priority).
    pub waiting: [usize; 2],
    /// What holds the waiting calls back.
    pub binding: Option<Constraint>,
    /// The bulk calls that may be in flight. An http pool has no such limit.
    pub bulk_window: Option<u32>,
    /// Waits for a slot that have ended, indexed like `waiting`.
    pub waits: [Totals; 2],
    /// The upstream's answers.
    pub answers: Totals,
    /// The calls that went upstream in the request of another.
    pub spared_requests: u64,
    /// The calls that the queue turned away.
    pub refusals: u64,
    /// Set while calls keep failing.
    pub symptom: Option<Symptom>,
}

/// How often something has happened since the start, and how long it took in all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub count: u64,
    pub time: Duration,
}

#[derive(Clone, Debug)]
pub struct CredentialStatus {
    pub name: Arc<str>,
    pub load: CredentialSnapshot,
    pub token_expires_in: Option<Duration>,
    /// Why it is out, or why its token could not be refreshed. Holds no secret.
    pub trouble: Option<Arc<str>>,
    pub throttles: u64,
    /// Those of `throttles` that were not about this user.
    pub environment_throttles: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialState {
    Ready,
    Benched,
    AwaitingToken,
    Out,
}

impl Totals {
    fn of(histogram: &Histogram) -> Self {
        Self {
            count: histogram.count(),
            time: Duration::from_secs_f64(histogram.sum()),
        }
    }
}

impl CredentialState {
    pub const ALL: [Self; 4] = [Self::Ready, Self::Benched, Self::AwaitingToken, Self::Out];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Benched => "benched",
            Self::AwaitingToken => "awaiting_token",
            Self::Out => "out",
        }
    }
}

impl PoolStatus {
    pub fn in_flight(&self) -> u32 {
        self.credentials
            .iter()
            .map(|each| each.load.in_flight)
            .sum()
    }

    /// How many calls can be in flight on the credentials that are ready.
    pub fn slots(&self) -> u32 {
        let ready = self.in_state(CredentialState::Ready);
        let slots = ready.fold(0, |sum, each| each.load.slots.saturating_add(sum));
        match self.config.kind {
            PoolKind::Dataverse => slots,
            PoolKind::Http => slots.min(self.config.concurrency),
        }
    }

    pub fn in_state(&self, state: CredentialState) -> impl Iterator<Item = &CredentialStatus> {
        let all = self.credentials.iter();
        all.filter(move |each| each.state() == state)
    }
}

impl CredentialStatus {
    pub fn state(&self) -> CredentialState {
        match (self.load.token_state, self.load.benched_for) {
            (TokenState::Out { .. }, _) => CredentialState::Out,
            (_, Some(_)) => CredentialState::Benched,
            (TokenState::Pending { .. }, None) => CredentialState::AwaitingToken,
            (TokenState::Ready, None) => CredentialState::Ready,
        }
    }
}

impl Pool {
    pub fn status(&self) -> PoolStatus {
        let (setup, now) = (self.setup.load_full(), Instant::now());
        let config = setup.upstream.config.clone();
        let snapshot = self
            .dispatcher
            .update(|scheduler, now| scheduler.snapshot(now));
        let describe = |load: CredentialSnapshot| {
            let credential = setup.credentials.get(&load.id)?;
            let state = credential.state();
            Some(CredentialStatus {
                name: credential.identity.name.clone(),
                token_expires_in: state.token.map(|token| token.expires - now),
                trouble: state.trouble.map(|trouble| trouble.cause),
                throttles: credential.metrics.throttles(),
                environment_throttles: credential.metrics.throttles_for(Cause::Environment),
                load,
            })
        };
        let mut credentials: Vec<_> = snapshot
            .credentials
            .into_iter()
            .filter_map(describe)
            .collect();
        credentials.sort_by_cached_key(|each| {
            config
                .credentials
                .iter()
                .position(|listed| listed.name == each.name)
        });
        PoolStatus {
            config,
            credentials,
            waiting: snapshot.waiting,
            binding: snapshot.binding,
            bulk_window: snapshot.bulk_window,
            waits: self.metrics.queue_wait.each_ref().map(Totals::of),
            answers: Totals::of(&self.metrics.upstream),
            spared_requests: self.metrics.spared_requests.get(),
            refusals: self.metrics.refusals.get(),
            symptom: self.health.symptom(),
        }
    }
}
