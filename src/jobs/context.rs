//! What accepting, steering and running jobs all work with.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::admission::Admission;
use super::log::JobLog;
use super::metrics::Metrics;
use super::overview::Overview;
use super::secrets::SecretScreen;
use crate::config::Config;
use crate::pool::Pools;
use crate::store::{Claim, Job, JobWriter, Store};
use crate::wire::Problem;

pub struct Context {
    pub store: Store,
    pub writer: JobWriter,
    pub admission: Admission,
    pub secrets: SecretScreen,
    pub pools: Arc<Pools>,
    pub config: ArcSwap<Config>,
    pub metrics: Metrics,
    pub overview: ArcSwap<Overview>,
    pub draining: CancellationToken,
    /// What a drain waits for.
    pub tasks: TaskTracker,
    pub reloaded: Notify,
    running: Mutex<HashMap<Claim, Arc<Running>>>,
    body_room: Mutex<HashMap<String, Arc<Semaphore>>>,
}

/// A job in this replica's hands.
pub struct Running {
    pub claim: Claim,
    /// As it stood when it was claimed.
    pub job: Job,
    /// Once cancelled, no further item starts; those in flight run to their end.
    pub stop: CancellationToken,
}

/// How many MiB of large bodies a pool's jobs may have out of the store, waiting to be sent.
pub const LOADED_MIB: usize = 1024;

impl Context {
    pub fn new(store: Store, pools: Arc<Pools>, config: Arc<Config>) -> Self {
        Self {
            writer: JobWriter::start(&store),
            admission: Admission::new(store.clone()),
            secrets: SecretScreen::default(),
            store,
            pools,
            config: config.into(),
            metrics: Metrics::default(),
            overview: ArcSwap::default(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
            reloaded: Notify::new(),
            running: Mutex::default(),
            body_room: Mutex::default(),
        }
    }

    pub fn running(&self) -> Vec<Arc<Running>> {
        self.running.lock().values().cloned().collect()
    }

    pub fn add_running(&self, job: &Arc<Running>) {
        let mut running = self.running.lock();
        running.insert(job.claim, job.clone());
        self.metrics.set_running(running.len());
    }

    pub fn remove_running(&self, job: &Arc<Running>) {
        let mut running = self.running.lock();
        // A job that was released can be claimed again before its first run has ended.
        if running
            .get(&job.claim)
            .is_some_and(|it| Arc::ptr_eq(it, job))
        {
            running.remove(&job.claim);
        }
        self.metrics.set_running(running.len());
    }

    pub fn room_for_bodies(&self, pool: &str) -> Arc<Semaphore> {
        let mut rooms = self.body_room.lock();
        let room = rooms.entry(pool.to_owned());
        room.or_insert_with(|| Semaphore::new(LOADED_MIB).into())
            .clone()
    }

    pub fn log<'j>(&self, job: &'j Job) -> JobLog<'j> {
        JobLog::new(job, &self.config.load())
    }

    /// What a caller is told of a store that failed.
    pub fn refused(&self, cause: impl Display) -> Problem {
        tracing::debug!(%cause, "a call is refused for want of the store");
        self.metrics.store_errors.inc();
        Problem::store_unavailable()
    }
}
