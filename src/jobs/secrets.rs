//! Keeps requests that have neither a key nor a ticket's secret away from the store.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::OnceCell;

use crate::store::{self, JobId, SecretCheck, Store, TicketKey};
use crate::wire::{Code, Problem};

/// Of the secrets that only their job's row can tell.
const LOOKUPS_A_SECOND: NonZeroU32 = NonZeroU32::new(200).expect("it is not zero");

pub struct SecretScreen {
    key: OnceCell<TicketKey>,
    lookups: DefaultDirectRateLimiter,
}

impl Default for SecretScreen {
    fn default() -> Self {
        Self {
            key: OnceCell::new(),
            lookups: RateLimiter::direct(Quota::per_second(LOOKUPS_A_SECOND)),
        }
    }
}

impl SecretScreen {
    /// Whether the job is worth reading.
    pub async fn passes(
        &self,
        store: &Store,
        id: JobId,
        secret: &str,
    ) -> store::Result<Result<bool, Problem>> {
        let key = self
            .key
            .get_or_try_init(|| TicketKey::read(store.read()))
            .await?;
        Ok(match key.check(id, secret) {
            SecretCheck::Wrong => Ok(false),
            SecretCheck::InTheRow if self.lookups.check().is_err() => Err(Code::CallerLimit
                .because("too many old tickets are polled without a key")
                .retry_after(Duration::from_secs(1))),
            SecretCheck::InTheRow | SecretCheck::Right => Ok(true),
        })
    }
}
