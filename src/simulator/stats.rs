//! What the simulator saw: counters, and logs of requests.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Method};
use serde::{Deserialize, Serialize};

use super::{limits::Limit, message::Request};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub total: Counts,
    /// By user. A user is named by its application's client id, in lower case.
    pub users: BTreeMap<String, Counts>,
    pub legacy: LegacyCounts,
    /// Rows by entity set, discarded ones included.
    pub rows: BTreeMap<String, u64>,
    /// Web API requests answered 401 for a missing, expired or revoked token.
    pub unauthenticated: u64,
    /// The time for which the database has worked, over all its slots.
    pub database_seconds: f64,
    /// Fetches of the tenant's signing keys.
    pub key_requests: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// Web API requests that carried a valid token, refused ones included.
    pub requests: u64,
    pub in_flight: u64,
    pub peak_in_flight: u64,
    pub throttled: Throttles,
    pub execution_seconds: f64,
    /// Rows created, changed or deleted, and not rolled back.
    pub writes: u64,
    /// Injected faults that happened.
    pub faults: u64,
    /// Token requests, failed ones included.
    pub token_requests: u64,
}

/// 429s about a user, by limit. Injected ones count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throttles {
    pub concurrency: u64,
    pub requests: u64,
    pub execution: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LegacyCounts {
    pub calls: u64,
    pub in_flight: u64,
    /// Calls that started while another was running.
    pub overlaps: u64,
}

impl Stats {
    /// One user's counts, all zero if it was never seen.
    pub fn user(&self, name: &str) -> Counts {
        self.users.get(name).copied().unwrap_or_default()
    }

    pub(super) fn count(&mut self, user: &str, change: impl Fn(&mut Counts)) {
        change(&mut self.total);
        match self.users.get_mut(user) {
            Some(counts) => change(counts),
            None => change(self.users.entry(user.to_owned()).or_default()),
        }
    }
}

impl Throttles {
    pub fn total(&self) -> u64 {
        self.concurrency + self.requests + self.execution
    }

    pub(super) fn add(&mut self, limit: Limit) {
        match limit {
            Limit::Concurrency => self.concurrency += 1,
            Limit::Requests => self.requests += 1,
            Limit::Execution => self.execution += 1,
        }
    }
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Received {
    /// Since the simulator started.
    pub at: Duration,
    /// Whose token it carried, if a valid one.
    pub user: Option<String>,
    pub method: Method,
    /// The path and query, not decoded.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Default)]
pub(super) struct Log(VecDeque<Received>);

impl Log {
    pub fn push(&mut self, request: &Request, user: Option<&str>, at: Duration, keep: usize) {
        self.0.push_back(Received {
            at,
            user: user.map(str::to_owned),
            method: request.method.clone(),
            target: request.target.clone(),
            headers: request.headers.clone(),
            body: request.body.clone(),
        });
        self.0.drain(..self.0.len().saturating_sub(keep));
    }

    pub fn to_vec(&self) -> Vec<Received> {
        self.0.iter().cloned().collect()
    }
}
