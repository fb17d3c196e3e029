//! Starts and stops the running of jobs.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;

use super::context::Context;
use super::run::{claim_loop, holds};
use super::{adopt, watch};
use crate::background::Background;
use crate::config::Config;
use crate::pool::Pools;
use crate::store::Store;

const SWEEP_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Jobs(pub(super) Arc<Context>);

impl Jobs {
    /// Starts running what the store holds.
    pub async fn start(
        store: Store,
        pools: Arc<Pools>,
        config: Arc<Config>,
        registry: &mut Registry,
        background: &Background,
    ) -> Self {
        if store.is_reachable() {
            // Before a new ticket can overtake an old one. After an error the claim loop tries again.
            let _ = adopt::pools(&store, &config).await;
        }
        let jobs = Self(Arc::new(Context::new(store, pools, config)));
        jobs.0.metrics.register(registry);
        let claiming = claim_loop::run(jobs.0.clone());
        background.spawn_vital("claim loop", jobs.0.tasks.track_future(claiming));
        jobs.spawn(background, "lost runs", claim_loop::stop_lost_runs);
        jobs.spawn(background, "held jobs", holds::keep_reviewing);
        jobs.spawn(background, "job overview", watch::keep_overview);
        jobs.spawn(background, "unknown outcomes", watch::keep_reporting);
        jobs.spawn(background, "expiry", sweep);
        jobs
    }

    fn spawn<F>(&self, background: &Background, name: &'static str, task: fn(Arc<Context>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let context = self.0.clone();
        background.spawn(name, move || task(context.clone()));
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// From now on every job keeps to these grants and pools.
    pub fn configure(&self, config: Arc<Config>) {
        self.0.config.store(config);
        self.0.reloaded.notify_one();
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
}

async fn sweep(context: Arc<Context>) {
    loop {
        let retention = context.config.load().job_retention;
        // The store reports its own trouble, and the next sweep takes up the rest.
        let _ = context.store.sweep(retention).await;
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
