//! The pools of the configuration in force.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use prometheus_client::registry::Registry;

use super::Pool;
use super::metrics::Metrics;
use crate::config::PoolConfig;
use crate::store::Store;

pub struct Pools {
    current: ArcSwap<Vec<(Arc<str>, Arc<Pool>)>>,
    metrics: Metrics,
    store: Store,
}

impl Pools {
    pub fn start(configs: &[Arc<PoolConfig>], store: Store, registry: &mut Registry) -> Self {
        let pools = Self {
            current: ArcSwap::default(),
            metrics: Metrics::register(registry),
            store,
        };
        pools.configure(configs);
        pools
    }

    /// A pool is known by its name. One that is dropped still finishes the calls that it has.
    pub fn configure(&self, configs: &[Arc<PoolConfig>]) {
        let pools = configs.iter().map(|config| {
            let kept = self
                .get(&config.name)
                .inspect(|pool| pool.configure(config));
            let pool = kept.unwrap_or_else(|| Pool::start(config, &self.metrics, &self.store));
            (config.name.clone(), pool)
        });
        self.current.store(Arc::new(pools.collect()));
    }

    /// An earlier process may have spent the budgets that this one takes to be whole.
    pub fn mind_predecessor(&self) {
        for pool in self.all() {
            let setup = pool.setup.load();
            if setup.upstream.is_dataverse() {
                let ids = setup.credentials.keys();
                pool.dispatcher
                    .update(|s, _| ids.for_each(|&id| s.scout(id)));
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Pool>> {
        let current = self.current.load();
        let found = current.iter().find(|(known, _)| **known == *name);
        found.map(|(_, pool)| pool.clone())
    }

    /// In the order of the file.
    pub fn all(&self) -> Vec<Arc<Pool>> {
        let current = self.current.load();
        current.iter().map(|(_, pool)| pool.clone()).collect()
    }

    /// Waits until no call is in flight, those whose callers have hung up included.
    pub async fn quiet(&self) {
        let busy = |pool: &Arc<Pool>| pool.status().in_flight() > 0;
        while self.all().iter().any(busy) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
