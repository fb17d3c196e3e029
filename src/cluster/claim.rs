//! What a replica publishes about one credential.

use serde::{Deserialize, Serialize};

use super::divide::Bid;
use crate::pool::ShareKey;

/// Unix milliseconds by the database's clock, or a span of them.
pub(super) type Millis = i64;

/// Positions in the arrays that hold a figure for each limit.
pub(super) const SLOTS: usize = 0;
pub(super) const REQUESTS: usize = 1;
pub(super) const EXECUTION: usize = 2;

/// Each replica has its own estimate of the execution budget, so that is divided in thousandths.
pub(super) const EXECUTION_PARTS: u64 = 1000;
pub(super) const UNLIMITED: u64 = u32::MAX as u64;

/// Calls can start this long after their claim was published, and be counted later still.
const LATE_CALLS: Millis = 1000;
/// The slots of a claim that is gone stay taken for this long, since its calls may still be running.
pub(super) const LAST_CALLS: Millis = 9000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ShareClaim {
    pub id: u64,
    pub key: ShareKey,
    pub at: Millis,
    pub window: Millis,
    pub presence: Presence,
    pub busy: bool,
    /// Since when its calls have waited for a turn.
    pub waiting_since: Option<Millis>,
    pub benched_until: Millis,
    /// The seconds that its answered calls in the window took.
    pub latency: f64,
    pub ceiling: Option<Ceiling>,
    pub stakes: [Stake; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Presence {
    #[default]
    Serving,
    Leaving,
    /// Nothing renews the claim any more. What it spent stays spent.
    Gone,
}

/// A replica's part in one limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stake {
    /// The whole limit as this replica knows it. The lowest counts for all.
    pub limit: u64,
    pub want: u64,
    pub due: u64,
    /// What nobody else may take: the replica's share or, while that shrinks, what is still in use.
    pub held: u64,
    /// Of a budget: what is spent, and what may be before the next claim is out.
    pub spent: u64,
    /// How much of that comes free in each equal part of the window from `at`; the rest at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frees: Vec<u64>,
}

impl ShareClaim {
    pub fn held(&self, limit: usize, now: Millis) -> u64 {
        let (stake, age) = (&self.stakes[limit], (now - self.at).max(0));
        match self.presence {
            Presence::Serving | Presence::Leaving => stake.held,
            Presence::Gone if limit == SLOTS => stake.held * u64::from(age < LAST_CALLS),
            Presence::Gone if age >= self.window + LATE_CALLS => 0,
            Presence::Gone => {
                let parts = age * stake.frees.len() as i64 / self.window.max(1);
                let freed = stake.frees.iter().take(parts as usize).sum();
                stake.spent.saturating_sub(freed)
            }
        }
    }

    pub fn latency(&self, now: Millis) -> f64 {
        match self.presence {
            Presence::Gone => {
                let spent = self.stakes[EXECUTION].spent.max(1);
                self.latency * self.held(EXECUTION, now) as f64 / spent as f64
            }
            Presence::Serving | Presence::Leaving => self.latency,
        }
    }

    /// From then on the claim means nothing, unless it was renewed.
    pub fn ends(&self) -> Millis {
        let lingers = LAST_CALLS.max(self.window + LATE_CALLS);
        self.benched_until.max(self.at + lingers)
    }

    pub fn bid(&self, want: u64) -> Bid {
        Bid {
            id: self.id,
            want,
            busy: self.busy,
            leaving: self.presence != Presence::Serving,
            place: self.waiting_since.unwrap_or(Millis::MAX),
        }
    }
}

impl Stake {
    /// The least change that is worth a write.
    pub fn step(&self) -> u64 {
        (self.limit / 50).max(1)
    }

    pub fn is_tight(&self) -> bool {
        self.want + self.want / 2 > self.held
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Ceiling {
    /// The most seconds of latency that all replicas have had in the window, and when.
    pub peak: (f64, Millis),
    pub until: Millis,
}
