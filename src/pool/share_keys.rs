//! Names the limits that replicas divide among themselves.

use std::collections::HashMap;

use sha2::{Digest as _, Sha256};

use super::dispatcher::Waiter;
use crate::config::{PoolConfig, PoolKind};
use crate::schedule::{CredentialId, Scheduler, Share};

/// Names a credential alike on every replica.
pub type ShareKey = u64;

/// The limit that each credential of a pool draws on.
#[derive(Default)]
pub struct ShareKeys(pub HashMap<CredentialId, ShareKey>);

impl ShareKeys {
    /// A Dataverse user is the same whatever it is called. An http pool has one key, unless it
    /// has nothing to divide: a serial pool's slot is kept in the store.
    pub fn of<'a>(
        pool: &PoolConfig,
        accounts: impl Iterator<Item = (CredentialId, &'a str)>,
    ) -> Self {
        let key = |(id, account): (_, &str)| {
            let name = match pool.kind {
                PoolKind::Dataverse => format!("{} {}", pool.url.origin(), account.to_lowercase()),
                PoolKind::Http if !pool.is_serial() => format!("http {}", pool.name),
                PoolKind::Http => format!("serial {}", pool.requests.and(Some(&pool.name))?),
            };
            let digest = Sha256::digest(name);
            Some((id, ShareKey::from_be_bytes(*digest.first_chunk()?)))
        };
        Self(accounts.filter_map(key).collect())
    }

    /// A credential whose key is new has no share until it is given one.
    pub fn succeed(&self, old: &Self, scheduler: &mut Scheduler<Waiter>) {
        for &id in self.0.keys().chain(old.0.keys()) {
            match self.0.get(&id) {
                key if key == old.0.get(&id) => {}
                Some(_) => scheduler.set_share(id, Share::NONE),
                None => scheduler.set_share(id, Share::WHOLE),
            }
        }
    }
}
