//! The key from which the secret in each ticket's URL follows.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::row::JobId;
use crate::store::error::Result;
use crate::store::sql::Db;

#[derive(sqlx::FromRow)]
pub struct TicketKey {
    material: String,
    last_random: i64,
}

/// What can be said of a secret without reading its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretCheck {
    Right,
    Wrong,
    /// The job would be one that an earlier version accepted.
    InTheRow,
}

impl TicketKey {
    pub async fn read(db: &Db) -> Result<Self> {
        db.sql("SELECT material, last_random FROM ticket_key")
            .one()
            .await
    }

    pub fn check(&self, id: JobId, secret: &str) -> SecretCheck {
        if self
            .secret(id.nonce)
            .as_bytes()
            .ct_eq(secret.as_bytes())
            .into()
        {
            SecretCheck::Right
        } else if (1..=self.last_random).contains(&id.seq) {
            SecretCheck::InTheRow
        } else {
            SecretCheck::Wrong
        }
    }

    /// Both inputs have a fixed length, so a plain hash is as good as an HMAC.
    pub(super) fn secret(&self, nonce: i64) -> String {
        let hash = Sha256::new()
            .chain_update(&self.material)
            .chain_update(nonce.to_be_bytes());
        let half = hash
            .finalize()
            .into_iter()
            .fold(0, |bits: u128, byte| bits << 8 | u128::from(byte));
        format!("{half:032x}")
    }
}
