//! Tells the next process on a SQLite store which slots this one's calls may still be holding.
//!
//! The service goes on with a call after its sender has died. A successor that took every slot for
//! free would pass the concurrency limit, and be locked out for minutes. Replicas on PostgreSQL
//! learn the same from each other's claims.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claim::LAST_CALLS;
use crate::pool::{Pool, Pools};
use crate::schedule::CredentialId;
use crate::store::Store;

/// How often the calls in flight are counted. Only a new peak is written at once.
const SAMPLE: Duration = Duration::from_millis(40);
/// How often a note is written anew while any call is in flight.
const RENEWAL: Duration = Duration::from_millis(500);
/// A note of more calls than this on one user is taken back as soon as the gateway is idle.
const FEW: u32 = 8;

/// Calls in flight, by environment and user.
type Running = BTreeMap<String, u32>;

#[derive(Clone)]
pub(super) struct Handover {
    pub pools: Arc<Pools>,
    pub store: Store,
}

impl Handover {
    /// Leaves an earlier process its slots until its calls have most likely ended.
    pub async fn take_over(&self) {
        let Ok(Some((note, millis))) = self.store.running().await else {
            return;
        };
        let running: Running = serde_json::from_slice(&note).unwrap_or_default();
        let until = Instant::now() + Duration::from_millis(millis.min(LAST_CALLS).unsigned_abs());
        for pool in self.pools.all() {
            for (id, user) in users(&pool) {
                if let Some(&slots) = running.get(&user) {
                    pool.dispatcher
                        .update(|s, _| s.hold_slots(id, slots, until));
                }
            }
        }
    }

    pub async fn keep_up(self) {
        let (mut noted, mut peak, mut noted_at) = (Running::new(), Running::new(), Instant::now());
        loop {
            tokio::time::sleep(SAMPLE).await;
            let now = self.running();
            let rose = (now.iter()).any(|(user, calls)| noted.get(user) < Some(calls));
            let fell_idle = now.is_empty() && noted.values().any(|&calls| calls > FEW);
            let is_old = !noted.is_empty() && noted_at.elapsed() >= RENEWAL;
            if fell_idle {
                peak.clear();
            }
            for (user, calls) in now {
                let most = peak.entry(user).or_default();
                *most = calls.max(*most);
            }
            if rose || fell_idle || is_old {
                noted = peak.clone();
                self.note(&noted).await;
            }
            if is_old || noted.is_empty() {
                (peak, noted_at) = (Running::new(), Instant::now());
            }
        }
    }

    /// Leaves a last note, which is empty after a full drain.
    pub async fn leave(&self) {
        self.note(&self.running()).await;
    }

    async fn note(&self, running: &Running) {
        let note = serde_json::to_vec(running).expect("names and numbers are valid JSON");
        // The store reports its own outages.
        let _ = self.store.note_running(note, LAST_CALLS).await;
    }

    fn running(&self) -> Running {
        let mut running = Running::new();
        for pool in self.pools.all() {
            let taken: BTreeMap<_, _> = pool
                .dispatcher
                .update(|s, now| s.taken_slots(now).collect());
            if taken.is_empty() {
                continue;
            }
            for (id, user) in users(&pool) {
                if let Some(slots) = taken.get(&id) {
                    *running.entry(user).or_default() += slots;
                }
            }
        }
        running
    }
}

/// The pool's Dataverse users, named alike whatever the configuration calls them.
fn users(pool: &Pool) -> Vec<(CredentialId, String)> {
    let setup = pool.setup.load();
    let origin = setup.upstream.config.url.origin();
    let users = setup.credentials.values();
    let users = users.filter(|_| setup.upstream.protocol.has_users());
    let name = |account: &str| format!("{origin} {}", account.to_lowercase());
    users
        .map(|it| (it.id, name(&it.identity.account)))
        .collect()
}
