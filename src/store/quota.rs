//! What callers have used of their quotas.

use std::sync::Arc;

use super::{Result, Store, Topic};

/// What one process has counted for one caller in one period. Saving it twice does no harm.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Tally {
    /// Unix milliseconds.
    pub period_end: i64,
    pub caller: String,
    pub counter: i64,
    pub used: i64,
}

impl Store {
    pub async fn save_tallies(&self, tallies: Arc<[Tally]>) -> Result<()> {
        self.write(move |tx| async move {
            // A minute late, for replicas whose clocks lag.
            let sql = "DELETE FROM quotas WHERE period_end < NOW_MS - 60000";
            tx.sql(sql).run().await?;
            let sql = "INSERT INTO quotas (period_end, caller, counter, used) VALUES ROWS
                       ON CONFLICT (period_end, caller, counter) DO UPDATE SET used = excluded.used";
            let saved = tx.sql_rows::<_, ()>(sql, &tallies, |row, it| {
                let row = row.bind(it.period_end).bind(&*it.caller);
                row.bind(it.counter).bind(it.used)
            });
            saved.await?;
            tx.signal(Topic::Quotas);
            Ok(())
        })
        .await
    }

    /// Those of the periods that end after `now`, in Unix milliseconds.
    pub async fn tallies(&self, now: i64) -> Result<Vec<Tally>> {
        let sql = "SELECT period_end, caller, counter, used FROM quotas WHERE period_end > ?";
        self.read().sql(sql).bind(now).all().await
    }
}
