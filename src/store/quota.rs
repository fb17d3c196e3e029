//! What callers have used of their quotas.

use std::sync::Arc;

use super::Store;
use super::error::Result;
use super::topic::Topic;

/// What one process has counted for one caller in one period. Saving it twice does no harm.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct QuotaCount {
    /// Unix milliseconds.
    pub period_end: i64,
    pub caller: String,
    pub counter: i64,
    pub used: i64,
}

impl Store {
    pub async fn save_quota_counts(&self, quota_counts: Arc<[QuotaCount]>) -> Result<()> {
        self.write(move |tx| async move {
            // A minute late, for replicas whose clocks lag.
            let sql = "DELETE FROM quotas WHERE period_end < NOW_MS - 60000";
            tx.sql(sql).run().await?;
            let sql = "INSERT INTO quotas (period_end, caller, counter, used) VALUES ROWS
                       ON CONFLICT (period_end, caller, counter) DO UPDATE SET used = excluded.used";
            let saved = tx.sql_rows::<_, ()>(sql, &quota_counts, |row, it| {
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
    pub async fn quota_counts(&self, now: i64) -> Result<Vec<QuotaCount>> {
        let sql = "SELECT period_end, caller, counter, used FROM quotas WHERE period_end > ?";
        self.read().sql(sql).bind(now).all().await
    }
}
