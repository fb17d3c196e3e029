//! The one send path: wait for a permit, get a token, send, replay.

mod attempt;
mod call;
mod coalesce;
mod credential;
mod detach;
mod dispatcher;
mod download;
mod exchange;
mod failure;
pub mod gzip;
pub mod headers;
mod keeper;
mod lease;
mod metrics;
mod payload;
mod pools;
mod problem;
mod relay;
mod replay;
pub mod serial;
mod shares;
mod status;
mod target;
mod transport;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;

pub use self::call::{Call, Patience, Repeat};
pub use self::coalesce::Coalesced;
use self::credential::Credential;
use self::dispatcher::Dispatcher;
pub use self::exchange::{Exchange, Step, Turn};
pub use self::failure::{Failure, Silence};
use self::metrics::{Metrics, PoolMetrics};
pub use self::payload::{Payload, Spool};
pub use self::pools::Pools;
pub use self::problem::{Code, Problem};
pub use self::relay::Answer;
pub use self::replay::back_off;
use self::shares::Keys;
pub use self::shares::{Leases, ReplicaStatus, ShareStatus};
pub use self::status::{CredentialState, CredentialStatus, PoolStatus, Tally};
pub use self::target::{BadTarget, Target};
use self::upstream::Upstream;
use crate::config::{PoolConfig, PoolKind};
use crate::schedule::{CredentialId, Discipline, Limits, Settings};
use crate::store::Store;

/// An upstream, and the credentials that share its load. It outlives reloads.
pub struct Pool {
    dispatcher: Dispatcher,
    setup: ArcSwap<Setup>,
    metrics: PoolMetrics,
    store: Store,
    /// This replica's part of an http pool's concurrency.
    leased_slots: AtomicU32,
}

/// What a reload replaces. A call takes its token and its upstream from the same one.
struct Setup {
    upstream: Arc<Upstream>,
    credentials: BTreeMap<CredentialId, Arc<Credential>>,
    leases: Keys,
}

impl Pool {
    fn start(config: &Arc<PoolConfig>, metrics: &Metrics, store: &Store) -> Arc<Self> {
        let pool = Arc::new(Self {
            dispatcher: Dispatcher::start(settings(config, u32::MAX)),
            setup: ArcSwap::from_pointee(Setup {
                upstream: Upstream::new(config.clone()).into(),
                credentials: BTreeMap::new(),
                leases: Keys::default(),
            }),
            metrics: metrics.of_pool(&config.name),
            store: store.clone(),
            leased_slots: u32::MAX.into(),
        });
        pool.configure(config);
        pool
    }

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

    /// Sends the call, again if that is safe and useful, and returns the answer to relay.
    pub fn send(
        self: &Arc<Self>,
        call: Call,
    ) -> impl Future<Output = Result<Answer, Failure>> + use<> {
        let mut exchange = self.exchange(call);
        async move {
            loop {
                let turn = exchange.turn().await?;
                if let Step::Done(result) = exchange.send(turn).await {
                    return result;
                }
            }
        }
    }

    /// The steps of [`Self::send`], for a sender that keeps a record between them.
    pub fn exchange(self: &Arc<Self>, call: Call) -> Exchange {
        Exchange::new(self.clone(), call)
    }

    fn settings(&self) -> Settings {
        settings(&self.config(), self.leased_slots.load(Relaxed))
    }

    /// Applies new settings. Budgets, benches and waiting calls stay, as do tokens that still fit.
    fn configure(self: &Arc<Self>, config: &Arc<PoolConfig>) {
        let old = self.setup.load_full();
        let upstream = match &old.upstream {
            same if same.config == *config => same.clone(),
            _ => Upstream::new(config.clone()).into(),
        };
        let (mut credentials, mut added) = (BTreeMap::new(), Vec::new());
        for identity in credential::identities(config) {
            let kept = old.credentials.values().find(|c| c.identity == identity);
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
        let leased = credentials.values().filter(|_| self.store.is_shared());
        let leases = Keys::of(config, leased.map(|c| (c.id, &*c.identity.account)));
        self.dispatcher.update(|s, _| {
            leases.succeed(&old.leases, s);
            self.setup.store(Arc::new(Setup {
                upstream,
                credentials,
                leases,
            }));
            s.reconfigure(self.settings());
        });
        for credential in added {
            keeper::start(credential, self);
        }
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

fn settings(config: &PoolConfig, leased_slots: u32) -> Settings {
    let (max_in_flight, discipline) = match config.kind {
        PoolKind::Dataverse => (None, Discipline::EvenShares),
        PoolKind::Http if config.is_serial() => (Some(1), Discipline::Fifo),
        PoolKind::Http => (Some(config.concurrency.min(leased_slots)), Discipline::Fifo),
    };
    Settings {
        limits: Limits {
            concurrency: config.concurrency,
            requests: config.requests.map(u64::from),
            window: config.window,
            execution: config.execution,
        },
        max_in_flight,
        max_queue: config.max_queue,
        discipline,
    }
}
