//! The pools of the configuration in force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use prometheus_client::registry::Registry;

use super::Pool;
use super::credentials::credential::{Credential, identities};
use super::credentials::refresher::start_refresher;
use super::dispatcher::Dispatcher;
use super::handle::{Packer, Setup, settings};
use super::health::Health;
use super::metrics::Metrics;
use super::operations::Operations;
use super::send::free_lapsed_slots;
use super::send::start_probing;
use super::share_keys::ShareKeys;
use super::upstream::Upstream;
use crate::config::PoolConfig;
use crate::store::Store;

pub struct Pools {
    current: ArcSwap<Vec<(Arc<str>, Arc<Pool>)>>,
    metrics: Metrics,
    pub operations: Operations,
    store: Store,
    packer: Packer,
}

impl Pools {
    pub fn start(
        configs: &[Arc<PoolConfig>],
        store: Store,
        packer: Packer,
        registry: &mut Registry,
    ) -> Self {
        let metrics = Metrics::register(registry);
        let pools = Self {
            current: ArcSwap::default(),
            operations: Operations::new(metrics.callers.clone(), store.clone()),
            metrics,
            store,
            packer,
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
            let pool = kept.unwrap_or_else(|| Pool::start(config, self));
            (config.name.clone(), pool)
        });
        self.current.store(Arc::new(pools.collect()));
    }

    /// An earlier process may have spent the budgets that this one takes to be whole.
    pub fn mind_predecessor(&self) {
        for pool in self.all() {
            let setup = pool.setup.load();
            if setup.upstream.protocol.has_users() {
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

    /// Runs for as long as the gateway does.
    pub async fn watch_serial_slots(self: Arc<Self>) {
        let is_any_serial = || self.all().iter().any(|pool| pool.config().is_serial());
        free_lapsed_slots(self.store.clone(), is_any_serial).await;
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

impl Pool {
    fn start(config: &Arc<PoolConfig>, pools: &Pools) -> Arc<Self> {
        let pool = Arc::new(Self {
            dispatcher: Dispatcher::start(settings(config, u32::MAX)),
            setup: ArcSwap::from_pointee(Setup {
                upstream: Upstream::new(config.clone()).into(),
                credentials: BTreeMap::new(),
                share_keys: ShareKeys::default(),
            }),
            metrics: pools.metrics.of_pool(&config.name),
            health: Health::default(),
            store: pools.store.clone(),
            packer: pools.packer,
            record_locks: Arc::default(),
            shared_slots: u32::MAX.into(),
        });
        pool.configure(config);
        start_probing(&pool);
        pool
    }

    /// Applies new settings. Budgets, benches and waiting calls stay, as do tokens that still fit.
    fn configure(self: &Arc<Self>, config: &Arc<PoolConfig>) {
        let old = self.setup.load_full();
        let upstream = match &old.upstream {
            same if same.config == *config => same.clone(),
            _ => Upstream::new(config.clone()).into(),
        };
        let (mut credentials, mut added) = (BTreeMap::new(), Vec::new());
        for identity in identities(config) {
            let kept = old.credentials.values().find(|c| c.identity == identity);
            let kept = kept.inspect(|it| it.reloaded.notify_one());
            let credential = kept.cloned().unwrap_or_else(|| {
                // A successor under the same client id inherits the id, so the old one goes first.
                let predecessors = old.credentials.values();
                predecessors
                    .filter(|old| old.identity.account == identity.account)
                    .for_each(|old| old.retire());
                let credential = Credential::enrol(identity, &self.dispatcher, &self.metrics);
                added.push(credential.clone());
                credential
            });
            credentials.insert(credential.id, credential);
        }
        let gone = old.credentials.values();
        let gone: Vec<_> = gone.filter(|c| !credentials.contains_key(&c.id)).collect();
        for credential in gone {
            credential.retire();
            self.dispatcher.update(|s, _| s.remove(credential.id));
        }
        let shared = credentials.values().filter(|_| self.store.is_shared());
        let share_keys = ShareKeys::of(config, shared.map(|c| (c.id, &*c.identity.account)));
        self.dispatcher.update(|s, _| {
            share_keys.succeed(&old.share_keys, s);
            self.setup.store(Arc::new(Setup {
                upstream,
                credentials,
                share_keys,
            }));
            s.reconfigure(self.settings());
        });
        for credential in added {
            start_refresher(credential, self);
        }
    }
}
