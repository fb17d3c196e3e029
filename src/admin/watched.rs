//! What operators are told about.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::callers::Callers;
use super::history::History;
use super::reloads::Reloads;
use crate::cluster::Shares;
use crate::front::Front;
use crate::jobs::Jobs;
use crate::pool::{PoolStatus, Pools};

/// The parts of the gateway that operators are told about.
#[derive(Clone)]
pub struct Watched {
    pub pools: Arc<Pools>,
    pub shares: Shares,
    pub jobs: Jobs,
    pub front: Arc<Front>,
    pub reloads: Reloads,
    pub draining: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Readiness {
    /// The store has not been reached yet.
    Starting,
    Ready,
    Draining,
}

impl Watched {
    pub(super) fn pools(&self) -> Vec<PoolStatus> {
        self.pools.all().iter().map(|pool| pool.status()).collect()
    }

    pub(super) fn readiness(&self) -> Readiness {
        match self.draining.is_cancelled() {
            true => Readiness::Draining,
            false if self.jobs.store().is_ready() => Readiness::Ready,
            false => Readiness::Starting,
        }
    }
}

pub struct Admin {
    pub(super) watched: Watched,
    pub(super) registry: Registry,
    pub(super) started: Instant,
    pub(super) history: Mutex<History>,
    pub(super) callers: Mutex<Callers>,
}
