//! The scheduler's state, for metrics, the status page and leases.

use std::time::Duration;

use super::budget::{Budget, Terms};
use super::credential_id::{CredentialId, TokenState};
use super::limits::Share;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub credentials: Vec<CredentialSnapshot>,
    /// Waiting calls, indexed by [`Priority`](super::Priority).
    pub waiting: [usize; 2],
    /// What holds back the most credentials, while calls wait.
    pub binding: Option<Constraint>,
    /// The bulk calls that may be in flight, in a pool that has a bulk window.
    pub bulk_window: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct CredentialSnapshot {
    pub id: CredentialId,
    pub token_state: TokenState,
    pub benched_for: Option<Duration>,
    pub share: Share,
    pub in_flight: u32,
    /// The limit in force on `in_flight`.
    pub slots: u32,
    /// The credential's whole limit, configured or learned.
    pub concurrency: u32,
    pub window: Duration,
    pub requests: Usage,
    /// In seconds of latency.
    pub execution: Usage,
    /// What would keep the next call off this credential.
    pub constraint: Option<Constraint>,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Spent here within the window, calls in flight included.
    pub used: f64,
    /// The limit in force on `used`, after the share and what others have spent.
    pub limit: Option<f64>,
    /// The credential's whole budget, of which a [`Share`] is a fraction.
    pub whole: Option<f64>,
}

impl Usage {
    pub(super) fn of(budget: &Budget, terms: &Terms, whole: f64) -> Self {
        let finite = |limit: f64| limit.is_finite().then_some(limit);
        Self {
            used: budget.used(terms),
            limit: finite(terms.limit),
            whole: finite(whole),
        }
    }

    pub fn remaining(&self) -> Option<f64> {
        self.limit.map(|limit| (limit - self.used).max(0.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constraint {
    Token,
    Bench,
    Slots,
    Requests,
    Execution,
    /// The bulk window.
    Database,
}

impl Constraint {
    pub const ALL: [Self; 6] = [
        Self::Token,
        Self::Bench,
        Self::Slots,
        Self::Requests,
        Self::Execution,
        Self::Database,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Bench => "bench",
            Self::Slots => "concurrency",
            Self::Requests => "requests",
            Self::Execution => "execution",
            Self::Database => "database",
        }
    }
}
