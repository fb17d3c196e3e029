//! Keeps this replica's claims in the store up to date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::claim::Presence;
use super::handover::Handover;
use super::ledger::Ledger;
use super::status::ReplicaStatus;
use crate::background::Background;
use crate::pool::Pools;
use crate::store::{Store, Topic};

/// How often the schedulers are looked at. That costs the database nothing.
const SAMPLE: Duration = Duration::from_millis(25);
/// How often the lease is renewed without news. It stands in for the store's own heartbeat.
const RENEWAL: Duration = Duration::from_millis(450);
const LONGEST_REST: Duration = Duration::from_millis(200);

/// On a store that is not shared, it only hands over from one process to the next.
#[derive(Clone)]
pub struct Shares {
    pools: Arc<Pools>,
    store: Store,
    ledger: Arc<Mutex<Ledger>>,
    /// Held from a proposal until its gains are taken.
    renewing: Arc<tokio::sync::Mutex<()>>,
}

impl Shares {
    /// Makes the first claims, if the store can be reached, and keeps them up from then on.
    pub async fn start(pools: Arc<Pools>, store: Store, background: &Background) -> Self {
        let shares = Self {
            pools,
            store,
            ledger: Arc::new(Mutex::new(Ledger::new())),
            renewing: Arc::default(),
        };
        if shares.store.is_shared() {
            shares.renew_if_reachable().await;
            let this = shares.clone();
            background.spawn("shares", move || this.clone().keep_up());
        } else {
            let handover = shares.handover();
            handover.take_over().await;
            background.spawn("handover", move || handover.clone().keep_up());
        }
        shares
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
        } else {
            self.handover().leave().await;
        }
    }

    fn handover(&self) -> Handover {
        Handover {
            pools: self.pools.clone(),
            store: self.store.clone(),
        }
    }

    async fn keep_up(self) {
        let mut announced = self.store.subscribe(Topic::Shares);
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
        let propose = move |rows| this.ledger.lock().propose(&this.pools, rows);
        // The store reports its outages, and the shares stay as they are meanwhile.
        if self.store.renew_shares(holder, propose).await.is_ok() {
            self.ledger.lock().confirm();
        }
    }
}
