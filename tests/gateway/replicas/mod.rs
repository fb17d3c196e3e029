//! Several processes on one PostgreSQL database. `tests/postgres.sh` runs these.

mod database;
mod faults;
mod quotas;
mod relay;
mod server;
mod shares;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dvgate::simulator::{Settings, Simulator};
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::database::Database;
use crate::support::{Client, Plan, Process, until};

struct Cluster {
    simulator: Simulator,
    plan: Plan,
    store: String,
    replicas: Vec<Process>,
    folders: Vec<TempDir>,
}

impl Cluster {
    /// On a fresh database, which the replicas migrate all at once.
    async fn start(replicas: usize, settings: Settings, plan: Plan) -> Self {
        let mut cluster = Self::on(fresh_database().await, settings, plan).await;
        cluster.add(replicas).await;
        cluster
    }

    /// Has no replica yet.
    async fn on(store: String, settings: Settings, plan: Plan) -> Self {
        Self {
            simulator: Simulator::start(settings).await.unwrap(),
            plan,
            store,
            replicas: Vec::new(),
            folders: Vec::new(),
        }
    }

    async fn add(&mut self, replicas: usize) {
        self.add_through(&self.store.clone(), replicas).await;
        for replica in self.replicas.iter().rev().take(replicas) {
            until("readiness", async || is_ready(replica).await).await;
        }
    }

    /// Adds replicas that reach the database at another address, and does not wait for them.
    async fn add_through(&mut self, store: &str, replicas: usize) {
        let toml = self.toml(store);
        let folders: Vec<_> = (0..replicas).map(|_| TempDir::new().unwrap()).collect();
        let serve = folders.iter().map(|it| Process::serve(it.path(), &toml));
        self.replicas.extend(join_all(serve).await);
        self.folders.extend(folders);
    }

    fn toml(&self, store: &str) -> String {
        let plan = self.plan.clone().top(&format!("store = '{store}'"));
        plan.toml(&self.simulator)
    }

    /// Ends a replica with a signal, and takes it off the list.
    async fn end(&mut self, index: usize, signal: &str) {
        let mut replica = self.replicas.remove(index);
        replica.signal(signal).await;
        assert_eq!(replica.exit().await.success(), signal == "TERM");
        self.folders.remove(index);
    }

    /// So many callers on each replica.
    fn load(&self, callers: usize, path: &'static str) -> Vec<Load> {
        let load = |replica: &Process| Load::start(replica, callers, path);
        self.replicas.iter().map(load).collect()
    }

    fn throttles(&self) -> u64 {
        self.simulator.stats().total.throttled.total()
    }
}

async fn fresh_database() -> String {
    Database::postgres().await.setting
}

async fn is_ready(replica: &Client) -> bool {
    replica.admin("/readyz").await.status() == 200
}

/// The slots that a replica may use, over all credentials of `crm`.
async fn slots(replica: &Client) -> f64 {
    replica.metric(&["dvgate_slots", r#"pool="crm""#]).await
}

/// Waits for something that the product promises within a time.
async fn within(limit: Duration, what: &str, holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    until(what, holds).await;
    let took = began.elapsed();
    println!("{what}: {took:.2?}");
    assert!(took <= limit, "{what} took {took:?}");
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Callers that each send one GET after another, until this is dropped.
struct Load {
    counts: Arc<[AtomicU64; 2]>,
    _callers: JoinSet<()>,
}

impl Load {
    fn start(replica: &Client, callers: usize, path: &'static str) -> Self {
        let (counts, mut tasks) = (Arc::<[AtomicU64; 2]>::default(), JoinSet::new());
        for _ in 0..callers {
            let (replica, counts) = (replica.clone(), counts.clone());
            tasks.spawn(async move {
                while let Ok(answer) = replica.get(path).send().await {
                    counts[usize::from(answer.status() != 200)].fetch_add(1, Relaxed);
                    let _ = answer.bytes().await;
                }
            });
        }
        Self {
            counts,
            _callers: tasks,
        }
    }

    fn served(&self) -> u64 {
        self.counts[0].load(Relaxed)
    }

    fn failed(&self) -> u64 {
        self.counts[1].load(Relaxed)
    }
}

/// How many calls each load gets through in the next `time`. None may have failed.
async fn served_in(time: Duration, loads: &[Load]) -> Vec<u64> {
    let before: Vec<_> = loads.iter().map(Load::served).collect();
    tokio::time::sleep(time).await;
    assert_eq!(loads.iter().map(Load::failed).sum::<u64>(), 0);
    let since = |(load, before): (&Load, u64)| load.served() - before;
    loads.iter().zip(before).map(since).collect()
}
