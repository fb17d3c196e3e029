//! Finding jobs, and changing them on request.

use super::order;
use super::row::{Halt, Job, JobId, JobProgress, Phase};
use crate::store::error::Result;
use crate::store::handle::Store;
use crate::store::sql::Tx;
use crate::store::topic::Topic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRetry {
    #[error("the job has not finished; wait for it, or cancel it")]
    Unfinished,
    #[error(
        "the job was cancelled and gave up its Idempotency-Key, so a retry could write twice; repeat the call under that key"
    )]
    KeyGivenUp,
    #[error(
        "a later ticket has written the same record, so a retry would put old data over new; send the call anew if it is still right"
    )]
    Overtaken,
}

async fn lock(tx: &Tx, id: JobId) -> Result<Option<Job>> {
    let query = tx.sql(Job::select("seq = ? FOR UPDATE"));
    query.bind(id.seq).optional().await
}

impl Store {
    pub async fn job(&self, id: JobId) -> Result<Option<Job>> {
        let query = self.read().sql(Job::select("seq = ? AND nonce = ?"));
        query.bind(id.seq).bind(id.nonce).optional().await
    }

    /// Skips what has not started.
    pub async fn cancel(&self, id: JobId) -> Result<Option<Job>> {
        self.write(move |tx| async move {
            if let Some(mut job) = lock(&tx, id).await?.filter(|job| !job.is_finished()) {
                job.progress.halt = Halt::Cancelled;
                job.progress.finish_if_done();
                JobProgress::save(&tx, &mut [job.progress]).await?;
                tx.signal(Topic::Cancelled);
                tx.signal(Topic::Work);
            }
            lock(&tx, id).await
        })
        .await
    }

    /// Queues a finished job's failed and skipped items again, and if asked its unknown ones.
    pub async fn retry(
        &self,
        id: JobId,
        unknown_too: bool,
        needs: String,
    ) -> Result<Result<Job, NoRetry>> {
        self.write(move |tx| async move {
            order::lock(&tx).await?;
            let Some(mut job) = lock(&tx, id).await?.filter(Job::is_finished) else {
                return Ok(Err(NoRetry::Unfinished));
            };
            let sql =
                "SELECT 1 FROM jobs WHERE seq = ? AND fingerprint IS NOT NULL AND key_hash IS NULL";
            if tx.sql(sql).bind(id.seq).optional::<()>().await?.is_some() {
                return Ok(Err(NoRetry::KeyGivenUp));
            }
            if job.progress.halt == Halt::Restored && !unknown_too {
                return Ok(Ok(job));
            }
            let progress = &mut job.progress;
            progress.round += 1;
            (progress.phase, progress.halt) = (Phase::Queued, Halt::None);
            (progress.failed, progress.skipped) = (0, 0);
            if unknown_too {
                (progress.unknown, job.unknown_round) = (0, progress.round);
            }
            progress.finish_if_done();
            let rejoins = progress.has_records != 0 && progress.phase == Phase::Queued;
            if rejoins && order::is_overtaken(&tx, id.seq).await? {
                return Ok(Err(NoRetry::Overtaken));
            }
            let change =
                tx.sql("UPDATE jobs SET round = ?, unknown_round = ?, needs = ? WHERE seq = ?");
            let change = change.bind(progress.round).bind(job.unknown_round);
            change.bind(needs.as_str()).bind(id.seq).run().await?;
            JobProgress::save(&tx, std::slice::from_mut(progress)).await?;
            if rejoins {
                order::rejoin(&tx, id.seq).await?;
            }
            tx.signal(Topic::Work);
            Ok(Ok(lock(&tx, id).await?.unwrap_or(job)))
        })
        .await
    }
}
