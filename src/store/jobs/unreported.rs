//! Unknown outcomes that no run was there to log, because a crash or a restore caused them.

use super::row::Job;
use crate::store::error::Result;
use crate::store::handle::Store;

impl Store {
    /// The next few jobs, each with its number of such items. Only one replica gets each.
    pub async fn take_unreported(&self) -> Result<Vec<(Job, u64)>> {
        const FEW: &str = "SELECT job FROM unreported ORDER BY job LIMIT 128";
        if self.read().sql(FEW).optional::<()>().await?.is_none() {
            return Ok(Vec::new());
        }
        self.write(|tx| async move {
            let sql = format!(
                "DELETE FROM unreported WHERE job = ANY (ARRAY({FEW} FOR UPDATE SKIP LOCKED)) RETURNING job, items"
            );
            let mut jobs = Vec::new();
            for (seq, items) in tx.sql(sql).all::<(i64, i64)>().await? {
                let job = tx.sql(Job::select("seq = ?")).bind(seq).optional().await?;
                jobs.extend(job.map(|job| (job, items.unsigned_abs())));
            }
            Ok(jobs)
        })
        .await
    }
}
