//! How much of the store a caller's jobs take.

use crate::store::error::Result;
use crate::store::handle::Store;

/// About what a job's row, its indexes and one answer's headers take beside its request and input.
pub const JOB_BYTES: u64 = 2048;
/// The same for an item's row with a short answer.
pub const ITEM_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, sqlx::FromRow)]
pub struct Unfinished {
    #[sqlx(try_from = "i64")]
    pub own_jobs: u64,
    #[sqlx(try_from = "i64")]
    pub own_input_bytes: u64,
    /// Of every caller.
    #[sqlx(try_from = "i64")]
    pub all_items: u64,
}

impl Store {
    /// Reads every unfinished job.
    pub async fn count_unfinished(&self, caller: &str) -> Result<Unfinished> {
        let sql = "
            SELECT COUNT(CASE caller WHEN ? THEN 1 END) AS own_jobs,
                CAST(COALESCE(SUM(CASE caller WHEN ? THEN input_size END), 0) AS BIGINT) AS own_input_bytes,
                CAST(COALESCE(SUM(total - succeeded - failed - unknown - skipped), 0) AS BIGINT) AS all_items
            FROM jobs WHERE finished IS NULL";
        self.read().sql(sql).bind(caller).bind(caller).one().await
    }

    /// What the caller's jobs take, or will once they have finished. Reads them all.
    pub async fn stored_bytes(&self, caller: &str) -> Result<u64> {
        let sql = format!(
            "SELECT CAST(COALESCE(SUM({JOB_BYTES} + length(request) + input_size + answer_bytes + {ITEM_BYTES} *
                 CASE WHEN finished IS NULL THEN total ELSE succeeded + failed + unknown + skipped END), 0) AS BIGINT)
             FROM jobs WHERE caller = ? AND phase <> 'discarded'"
        );
        let (bytes,): (i64,) = self.read().sql(sql).bind(caller).one().await?;
        Ok(bytes.unsigned_abs())
    }
}
