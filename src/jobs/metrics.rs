//! What jobs tell Prometheus.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::store::{Backlog, ItemState, Job, JobState};

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct ByPool {
    pool: String,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct ByCaller {
    pool: String,
    caller: String,
    kind: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct ByState {
    pool: String,
    state: &'static str,
}

#[derive(Clone, Default)]
pub struct Metrics {
    accepted: Family<ByCaller, Counter>,
    finished: Family<ByState, Counter>,
    items: Family<ByState, Counter>,
    unfinished: Family<ByPool, Gauge>,
    oldest: Family<ByPool, Gauge<f64, AtomicU64>>,
    running: Gauge,
    pub store_errors: Counter,
    pub store_up: Gauge,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let this = self.clone();
        registry.register("jobs_accepted", "Jobs written to the store", this.accepted);
        registry.register(
            "jobs_finished",
            "Jobs that this replica ran to their end",
            this.finished,
        );
        registry.register("job_items", "Items that this replica ended", this.items);
        registry.register(
            "jobs_unfinished",
            "Jobs that wait or run, on all replicas",
            this.unfinished,
        );
        registry.register(
            "oldest_job_age_seconds",
            "Age of the oldest unfinished job; 0 if there is none",
            this.oldest,
        );
        registry.register(
            "jobs_running",
            "Jobs that this replica has taken up",
            this.running,
        );
        registry.register(
            "store_refusals",
            "Calls answered with store_unavailable",
            this.store_errors,
        );
        registry.register(
            "store_up",
            "Whether the store can be reached",
            this.store_up,
        );
    }

    pub fn accepted(&self, job: &Job) {
        let labels = ByCaller {
            pool: job.pool.clone(),
            caller: job.caller.clone(),
            kind: job.kind.as_str(),
        };
        self.accepted.get_or_create(&labels).inc();
    }

    pub fn set_running(&self, jobs: usize) {
        self.running.set(jobs as i64);
    }

    pub fn finished(&self, pool: &str, state: JobState) {
        self.finished
            .get_or_create(&by_state(pool, state.as_str()))
            .inc();
    }

    pub fn ended(&self, pool: &str, state: ItemState, items: usize) {
        self.items
            .get_or_create(&by_state(pool, state.as_str()))
            .inc_by(items as u64);
    }

    pub fn set_backlog(&self, pool: &str, backlog: Option<&Backlog>) {
        let (jobs, age) = backlog.map_or((0, 0), |it| (it.jobs, it.oldest_millis.max(0)));
        // A series that first appears at one shows no increase.
        for state in [ItemState::Succeeded, ItemState::Failed, ItemState::Unknown] {
            self.ended(pool, state, 0);
        }
        let labels = ByPool { pool: pool.into() };
        self.unfinished.get_or_create(&labels).set(jobs);
        self.oldest.get_or_create(&labels).set(age as f64 / 1000.0);
    }
}

fn by_state(pool: &str, state: &'static str) -> ByState {
    let pool = pool.to_owned();
    ByState { pool, state }
}
