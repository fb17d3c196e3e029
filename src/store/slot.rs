//! The record of the one call that a serial pool has upstream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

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

/// A call takes its pool's slot under the pool's name and under its URL, so that a change of either
/// lets no second call through.
#[derive(Clone, Debug)]
pub struct SlotNames(Arc<[String; 2]>);

impl SlotNames {
    pub fn of(pool: &str, url: &str) -> Self {
        // A hash, because the path of a URL can hold a key. No pool's name has a space.
        let hash = BASE64_STANDARD.encode(Sha256::digest(url));
        Self([pool.to_owned(), format!("url {hash}")].into())
    }
}

#[derive(sqlx::FromRow)]
pub(super) struct SlotRow {
    /// Zero if the slot is free.
    holder: i64,
    /// Milliseconds, by the wall clock. Good only as advice.
    held_for: i64,
    /// The replica that is next, or zero.
    waiter: i64,
}

pub(super) async fn lock(tx: &Tx, name: &str) -> Result<SlotRow> {
    // A slot without a `hold` was taken by an earlier version, which went by the wall clock.
    let sql =
        "INSERT INTO slots (pool) VALUES (?) ON CONFLICT (pool) DO UPDATE SET holder = slots.holder
        RETURNING CASE WHEN hold > 0 OR held_until > NOW_MS THEN holder ELSE 0 END AS holder,
            held_until - NOW_MS AS held_for,
            CASE WHEN waiter_until > NOW_MS AND waiter IN (SELECT id FROM replicas)
                THEN waiter ELSE 0 END AS waiter";
    tx.sql(sql).bind(name).one().await
}

impl Store {
    /// Takes or keeps the slot for `hold` from now. Otherwise returns how long it may stay taken.
    pub async fn take_slot(
        &self,
        names: SlotNames,
        holder: SlotHolder,
        hold: Duration,
    ) -> Result<Result<(), Duration>> {
        self.write(move |tx| async move {
            let [name, url] = &*names.0;
            let slots = [lock(&tx, name).await?, lock(&tx, url).await?];
            let (me, waiter) = (tx.replica().0, slots[0].waiter);
            let first_in_line = waiter == 0 || waiter == me;
            let is_free = |slot: &SlotRow| slot.holder == holder.0 || (slot.holder == 0 && first_in_line);
            if slots.iter().all(is_free) {
                let sql = "UPDATE slots SET holder = ?, hold = ?, held_until = NOW_MS + ?, waiter = ? WHERE pool IN (?, ?)";
                let query = tx.sql(sql).bind(holder.0).bind(millis(hold)).bind(millis(hold));
                let query = query.bind(if first_in_line { 0 } else { waiter });
                query.bind(name.as_str()).bind(url.as_str()).run().await?;
                return Ok(Ok(()));
            }
            if first_in_line {
                let sql = "UPDATE slots SET waiter = ?, waiter_until = NOW_MS + ? WHERE pool IN (?, ?)";
                let query = tx.sql(sql).bind(me).bind(millis(PLACE_KEPT));
                query.bind(name.as_str()).bind(url.as_str()).run().await?;
            }
            let held_for = slots[0].held_for.max(slots[1].held_for).max(0);
            Ok(Err(Duration::from_millis(held_for.cast_unsigned()).min(hold)))
        })
        .await
    }

    /// Frees the slot as soon as the store allows, if `holder` still has it.
    pub fn free_slot(&self, names: SlotNames, holder: SlotHolder) {
        self.write_later(move |tx| async move {
            for name in names.0.iter() {
                free(&tx, name, holder.0, None).await?;
            }
            Ok(())
        });
    }
}

/// With `held_until`, only if the holder has not renewed its hold since.
async fn free(tx: &Tx, name: &str, holder: i64, held_until: Option<i64>) -> Result<()> {
    let sql = "UPDATE slots SET holder = 0, hold = 0, held_until = 0
        WHERE pool = ? AND holder = ? AND held_until = COALESCE(?, held_until) RETURNING waiter";
    let freed = tx
        .sql(sql)
        .bind(name)
        .bind(holder)
        .bind(held_until)
        .optional::<(i64,)>();
    if freed.await?.is_some_and(|(waiter,)| waiter != 0) {
        tx.signal(Topic::Slot);
    }
    Ok(())
}

/// Times the holds on this process's monotonic clock, from when it first saw each.
#[derive(Default)]
pub struct SlotWatch(HashMap<Hold, Instant>);

#[derive(Clone, PartialEq, Eq, Hash, sqlx::FromRow)]
struct Hold {
    pool: String,
    holder: i64,
    hold: i64,
    held_until: i64,
}

impl SlotWatch {
    pub async fn free_lapsed(&mut self, store: &Store) -> Result<()> {
        let sql = "SELECT pool, holder, hold, held_until FROM slots WHERE hold > 0";
        let holds: Vec<Hold> = store.read().sql(sql).all().await?;
        let dated = holds.into_iter().map(|hold| {
            let since = self.0.get(&hold).copied().unwrap_or_else(Instant::now);
            (hold, since)
        });
        self.0 = dated.collect();
        for (hold, since) in &self.0 {
            if millis(since.elapsed()) >= hold.hold {
                let Hold {
                    pool,
                    holder,
                    held_until,
                    ..
                } = hold.clone();
                store
                    .write(
                        move |tx| async move { free(&tx, &pool, holder, Some(held_until)).await },
                    )
                    .await?;
            }
        }
        Ok(())
    }
}
