//! Durable work: tickets, splits and the running of their items.

mod backoff;
mod batch_call;
mod dispatch;
mod fanout;
mod frames;
mod metrics;
mod outcome;
mod packing;
mod plan;
mod probe;
mod reply;
mod request;
mod run;
mod single;
mod sizing;
mod source;

mod submit;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::metrics::Metrics;
use self::run::Run;
use crate::background::Background;
use crate::pool::Pools;
use crate::store::{Claim, Counts, Job, JobState, JobWriter, Kind, Store};
use crate::wire::Problem;

pub use self::outcome::unknown;
pub use self::reply::{read_headers, replay};
pub use self::request::Pace;
pub use self::submit::{Prepared, Split, Submitted};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
const LISTED_RUNS: usize = 50;

#[derive(Clone)]
pub struct Jobs(Arc<Shared>);

struct Shared {
    store: Store,
    writer: JobWriter,
    pools: Arc<Pools>,
    metrics: Metrics,
    retention: Mutex<Duration>,
    runs: Mutex<HashMap<Claim, Weak<Run>>>,
    body_room: Mutex<HashMap<String, Arc<Semaphore>>>,
    draining: CancellationToken,
    tasks: TaskTracker,
}

/// A job's status document. It holds nothing that opens the job.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub id: String,
    pub state: &'static str,
    #[serde(flatten)]
    pub counts: Counts,
    pub kind: &'static str,
    pub pool: String,
    pub caller: String,
    /// RFC 3339.
    pub created: String,
}

impl Status {
    pub fn of(job: &Job) -> Self {
        Self::at(job, (job.state(), job.counts()))
    }

    fn at(job: &Job, (state, counts): (JobState, Counts)) -> Self {
        let created = std::time::UNIX_EPOCH + Duration::from_millis(job.created.unsigned_abs());
        Self {
            id: job.id.to_string(),
            state: state.as_str(),
            counts,
            kind: job.kind.as_str(),
            pool: job.pool.clone(),
            caller: job.caller.clone(),
            created: humantime::format_rfc3339_millis(created).to_string(),
        }
    }
}

/// The jobs in this replica's hands.
#[derive(Clone, Debug, Serialize)]
pub struct Snapshot {
    pub running: usize,
    /// The first of them: splits before single calls, and the oldest first.
    pub jobs: Vec<Status>,
}

impl Jobs {
    /// Starts running what the store holds. Finished jobs are kept for `retention`.
    pub fn start(
        store: Store,
        pools: Arc<Pools>,
        retention: Duration,
        registry: &mut Registry,
        background: &Background,
    ) -> Self {
        let shared = Arc::new(Shared {
            store: store.clone(),
            writer: JobWriter::start(&store),
            pools: pools.clone(),
            metrics: Metrics::default(),
            retention: Mutex::new(retention),
            runs: Mutex::default(),
            body_room: Mutex::default(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        shared.metrics.register(registry);
        let names = move || {
            pools
                .all()
                .iter()
                .map(|pool| pool.config().name.to_string())
                .collect()
        };
        background.spawn_vital("jobs", shared.metrics.clone().watch(store.clone(), names));
        background.spawn_vital(
            "jobs",
            shared
                .tasks
                .track_future(dispatch::dispatch(shared.clone())),
        );
        background.spawn_vital("jobs", dispatch::stop_lost_runs(shared.clone()));
        background.spawn_vital("jobs", shared.clone().sweep());
        Self(shared)
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn set_retention(&self, retention: Duration) {
        *self.0.retention.lock() = retention;
    }

    /// Asks nothing of the store.
    pub fn snapshot(&self) -> Snapshot {
        let mut runs = self.0.runs();
        runs.sort_unstable_by_key(|run| (run.job.kind != Kind::Split, run.job.created));
        let listed = runs.iter().take(LISTED_RUNS);
        Snapshot {
            running: runs.len(),
            jobs: listed
                .map(|run| Status::at(&run.job, run.progress()))
                .collect(),
        }
    }

    /// From now on no queued job starts another item. New jobs are still accepted.
    pub fn stop(&self) {
        self.0.draining.cancel();
    }

    /// Stops, and waits until all that is in flight has its outcome on disk.
    pub async fn drain(&self) {
        self.stop();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// What a caller is told of a store that failed.
    pub fn refused(&self, cause: impl std::fmt::Display) -> Problem {
        tracing::debug!(%cause, "a call is refused for want of the store");
        self.0.metrics.store_errors.inc();
        Problem::store_unavailable()
    }
}

impl Shared {
    fn runs(&self) -> Vec<Arc<Run>> {
        self.runs
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }

    fn room_for_bodies(&self, pool: &str) -> Arc<Semaphore> {
        let mut rooms = self.body_room.lock();
        let room = rooms.entry(pool.to_owned());
        room.or_insert_with(|| Semaphore::new(single::LOADED_MIB).into())
            .clone()
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let retention = *self.retention.lock();
            // The store reports its own trouble, and the next sweep takes up the rest.
            let _ = self.store.sweep(retention).await;
        }
    }
}
