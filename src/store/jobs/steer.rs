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

fn select(condition: &str) -> String {
    let visible = "phase NOT IN ('draft', 'discarded')";
    format!(
        "SELECT {} FROM jobs WHERE {visible} AND {condition}",
        Job::columns()
    )
}

async fn lock(tx: &Tx, id: JobId) -> Result<Option<Job>> {
    let query = tx.sql(select("seq = ? FOR UPDATE"));
    query.bind(id.seq).optional().await
}

impl Store {
    pub async fn job(&self, id: JobId) -> Result<Option<Job>> {
        let query = self.read().sql(select("seq = ? AND nonce = ?"));
        query.bind(id.seq).bind(id.nonce).optional().await
    }

    /// Newest first.
    pub async fn jobs_of(
        &self,
        caller: &str,
        before: Option<JobId>,
        limit: u32,
    ) -> Result<Vec<Job>> {
        let sql = select("caller = ? AND seq < ? ORDER BY seq DESC LIMIT ?");
        let before = before.map_or(i64::MAX, |id| id.seq);
        let query = self.read().sql(sql).bind(caller).bind(before);
        query.bind(i64::from(limit)).all().await
    }

    /// Skips what has not started.
    pub async fn cancel(&self, id: JobId) -> Result<Option<Job>> {
        self.write(move |tx| async move {
            let mut job = lock(&tx, id).await?;
            if let Some(job) = job.as_mut().filter(|job| !job.is_finished()) {
                job.progress.halt = Halt::Cancelled;
                job.progress.finish_if_done();
                JobProgress::save(&tx, std::slice::from_mut(&mut job.progress)).await?;
                tx.signal(Topic::Cancelled);
                tx.signal(Topic::Work);
            }
            Ok(job)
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
            job.needs = Some(needs);
            Ok(Ok(job))
        })
        .await
    }
}
