//! Divides each credential's limits among the replicas, off the calls' path.
//!
//! Each replica publishes a claim for each credential, and works out its own share from everybody's.
//! `docs/replicas.md` has the rules.

mod account;
mod ceiling;
mod claim;
mod divide;
mod ledger;
mod meter;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use self::claim::Presence;
use self::ledger::Ledger;
pub(super) use self::meter::Keys;
use super::Pools;
use crate::store::{Store, Topic};

/// How often the schedulers are looked at. That costs the database nothing.
const SAMPLE: Duration = Duration::from_millis(25);
/// How often the lease is renewed without news. It stands in for the store's own heartbeat.
const RENEWAL: Duration = Duration::from_millis(450);
const LONGEST_REST: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Serialize)]
pub struct ReplicaStatus {
    pub name: String,
    /// Whether it is the one that answers.
    pub this: bool,
    pub shares: Vec<ShareStatus>,
}

/// What a replica holds of one credential, or of a whole http pool. `None` where nothing is divided.
#[derive(Clone, Debug, Serialize)]
pub struct ShareStatus {
    pub pool: Arc<str>,
    pub credential: Arc<str>,
    pub slots: Option<u64>,
    pub requests: Option<u64>,
    /// From 0 to 1.
    pub execution: f64,
}

/// Does nothing unless the store is shared.
#[derive(Clone)]
pub struct Leases {
    pools: Arc<Pools>,
    store: Store,
    ledger: Arc<Mutex<Ledger>>,
    /// Held from a proposal until its gains are taken.
    renewing: Arc<tokio::sync::Mutex<()>>,
}

impl Leases {
    /// Makes the first claims, if the store can be reached, and keeps them up until it closes.
    pub async fn start(pools: Arc<Pools>, store: Store) -> Self {
        let leases = Self {
            pools,
            store,
            ledger: Arc::new(Mutex::new(Ledger::new())),
            renewing: Arc::default(),
        };
        if leases.store.is_shared() {
            leases.renew_if_reachable().await;
            leases.store.spawn(leases.clone().keep_up());
        }
        leases
    }

    /// The replicas at the last renewal.
    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.ledger.lock().status(&self.pools)
    }

    /// From now on, keeps only what the calls under way need.
    pub fn wind_down(&self) {
        self.ledger.lock().presence = Presence::Leaving;
    }

    /// Leaves a last claim with just what was spent.
    pub async fn give_back(&self) {
        self.ledger.lock().presence = Presence::Gone;
        if self.store.is_shared() {
            self.renew_if_reachable().await;
        }
    }

    async fn keep_up(self) {
        let mut announced = self.store.subscribe(Topic::Leases);
        let mut renewed = Instant::now();
        loop {
            let woken = timeout(SAMPLE, announced.changed()).await.is_ok();
            if self.store.is_reachable()
                && (woken
                    || renewed.elapsed() >= RENEWAL
                    || self.ledger.lock().has_news(&self.pools))
            {
                renewed = Instant::now();
                self.renew().await;
                // However much there is to tell, jobs keep most of the writer's time.
                sleep((renewed.elapsed() * 2).min(LONGEST_REST)).await;
            }
        }
    }

    async fn renew_if_reachable(&self) {
        tokio::select! {
            () = self.renew() => {}
            () = self.store.unreachable() => {}
        }
    }

    async fn renew(&self) {
        let _renewing = self.renewing.lock().await;
        let (this, holder) = (self.clone(), self.ledger.lock().holder);
        let propose = move |leases| this.ledger.lock().propose(&this.pools, leases);
        // The store reports its outages, and the shares stay as they are meanwhile.
        if self.store.renew_lease(holder, propose).await.is_ok() {
            self.ledger.lock().confirm();
        }
    }
}
