//! A pool: its scheduler, and the upstream and credentials in force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::credentials::credential::Credential;
use super::dispatcher::{Dispatcher, Merge};
use super::health::Health;
use super::metrics::PoolMetrics;
use super::send::merge::record_locks::RecordLocks;
use super::share_keys::ShareKeys;
use super::upstream::Upstream;
use crate::config::{PoolConfig, PoolKind};
use crate::dataverse::USUAL_REQUESTS;
use crate::schedule::{CredentialId, Discipline, Limits, Settings};
use crate::store::Store;

/// Sends the calls that share a request, and tells each of them what came of it.
pub type Packer = fn(Arc<Pool>, Merge);

/// A longer batch would keep its callers waiting, and make more writes unknown if it is lost.
const LONGEST_BATCH: Duration = Duration::from_secs(1);

/// An upstream, and the credentials that share its load. It outlives reloads.
pub struct Pool {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) setup: ArcSwap<Setup>,
    pub(crate) metrics: PoolMetrics,
    pub(crate) health: Health,
    pub(crate) store: Store,
    pub(super) packer: Packer,
    pub(super) record_locks: Arc<RecordLocks>,
    /// This replica's part of an http pool's concurrency.
    pub(crate) shared_slots: AtomicU32,
}

/// What a reload replaces. A call takes its token and its upstream from the same one.
pub(crate) struct Setup {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) credentials: BTreeMap<CredentialId, Arc<Credential>>,
    pub(crate) share_keys: ShareKeys,
}

impl Pool {
    pub fn config(&self) -> Arc<PoolConfig> {
        self.setup.load().upstream.config.clone()
    }

    /// How many calls the configuration lets be in flight at once.
    pub fn capacity(&self) -> usize {
        let config = self.config();
        match config.kind {
            PoolKind::Dataverse => config.concurrency as usize * config.credentials.len(),
            PoolKind::Http => config.concurrency as usize,
        }
    }

    /// Whether bulk work has lately waited for nothing but room in the database.
    pub fn waits_for_database(&self) -> bool {
        self.dispatcher.update(|s, now| s.waits_for_database(now))
    }

    pub(crate) fn settings(&self) -> Settings {
        settings(&self.config(), self.shared_slots.load(Relaxed))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.setup
            .load()
            .credentials
            .values()
            .for_each(|c| c.retire());
        self.dispatcher.stop();
    }
}

pub(super) fn settings(config: &PoolConfig, shared_slots: u32) -> Settings {
    let (max_in_flight, discipline) = match config.kind {
        PoolKind::Dataverse => (None, Discipline::EvenShares),
        PoolKind::Http if config.is_serial() => (Some(1), Discipline::Fifo),
        PoolKind::Http => (Some(config.concurrency.min(shared_slots)), Discipline::Fifo),
    };
    let is_dataverse = config.kind == PoolKind::Dataverse;
    Settings {
        limits: Limits {
            concurrency: config.concurrency,
            requests: config.requests.map(u64::from),
            usual_requests: is_dataverse.then_some(USUAL_REQUESTS),
            window: config.window,
            execution: config.execution,
        },
        max_in_flight,
        max_queue: config.max_queue,
        discipline,
        bulk_window: is_dataverse,
        longest_batch: config.merge.then(|| LONGEST_BATCH.min(config.timeout / 4)),
    }
}
