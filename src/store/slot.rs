//! The record of the one call that a serial pool has upstream.

use std::sync::Arc;
use std::time::Duration;

use super::error::Result;
use super::sql::Tx;
use super::topic::Topic;
use super::{Store, millis};

/// A replica that found the slot taken is next, for as long as it keeps asking this often.
const PLACE_KEPT: Duration = Duration::from_secs(1);

/// Names one call, so that only its end frees the slot.
#[derive(Clone, Copy, Debug)]
pub struct SlotHolder(i64);

impl SlotHolder {
    pub fn unique() -> Self {
        Self(fastrand::i64(1..))
    }
}

#[derive(sqlx::FromRow)]
pub(super) struct SlotRow {
    holder: i64,
    /// Milliseconds; not above zero if the slot is free.
    held_for: i64,
    /// The replica that is next, or zero.
    waiter: i64,
}

pub(super) async fn lock(tx: &Tx, pool: &str) -> Result<SlotRow> {
    let sql =
        "INSERT INTO slots (pool) VALUES (?) ON CONFLICT (pool) DO UPDATE SET holder = slots.holder
               RETURNING holder, held_until - NOW_MS AS held_for,
                         CASE WHEN waiter_until > NOW_MS AND waiter IN (SELECT id FROM replicas)
                              THEN waiter ELSE 0 END AS waiter";
    tx.sql(sql).bind(pool).one().await
}

impl Store {
    /// Takes or keeps the slot for `hold` from now. Otherwise returns how long it may stay taken.
    pub async fn take_slot(
        &self,
        pool: Arc<str>,
        holder: SlotHolder,
        hold: Duration,
    ) -> Result<Result<(), Duration>> {
        self.write(move |tx| async move {
            let slot = lock(&tx, &pool).await?;
            let me = tx.replica().0;
            let first_in_line = slot.waiter == 0 || slot.waiter == me;
            if slot.holder == holder.0 || (slot.held_for <= 0 && first_in_line) {
                let sql = "UPDATE slots SET holder = ?, held_until = NOW_MS + ?, waiter = ? WHERE pool = ?";
                let waiter = if first_in_line { 0 } else { slot.waiter };
                let query = tx.sql(sql).bind(holder.0).bind(millis(hold));
                query.bind(waiter).bind(&*pool).run().await?;
                return Ok(Ok(()));
            }
            if first_in_line {
                let sql = "UPDATE slots SET waiter = ?, waiter_until = NOW_MS + ? WHERE pool = ?";
                let query = tx.sql(sql).bind(me).bind(millis(PLACE_KEPT));
                query.bind(&*pool).run().await?;
            }
            Ok(Err(Duration::from_millis(slot.held_for.max(0).cast_unsigned())))
        })
        .await
    }

    /// Frees the slot as soon as the store allows, if `holder` still has it.
    pub fn free_slot(&self, pool: Arc<str>, holder: SlotHolder) {
        self.write_later(move |tx| async move {
            let sql = "UPDATE slots SET holder = 0, held_until = 0 WHERE pool = ? AND holder = ?
                       RETURNING waiter";
            let freed = tx.sql(sql).bind(&*pool).bind(holder.0).optional::<(i64,)>();
            if freed.await?.is_some_and(|(waiter,)| waiter != 0) {
                tx.signal(Topic::Slot);
            }
            Ok(())
        });
    }
}
