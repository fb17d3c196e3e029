//! Finding jobs, and changing them on request.

use super::row::{Halt, Job, JobId, JobProgress, Phase};
use crate::store::error::Result;
use crate::store::handle::Store;
use crate::store::sql::Tx;
use crate::store::topic::Topic;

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
                JobProgress::save(&tx, &[job.progress]).await?;
                tx.signal(Topic::Cancelled);
                tx.signal(Topic::Work);
            }
            Ok(job)
        })
        .await
    }

    /// Queues a finished job's failed and skipped items again, and if asked its unknown ones.
    /// Returns nothing unless the job had finished.
    pub async fn retry(&self, id: JobId, unknown_too: bool) -> Result<Option<Job>> {
        self.write(move |tx| async move {
            let Some(mut job) = lock(&tx, id).await?.filter(Job::is_finished) else {
                return Ok(None);
            };
            let progress = &mut job.progress;
            progress.round += 1;
            (progress.phase, progress.halt) = (Phase::Queued, Halt::None);
            (progress.failed, progress.skipped) = (0, 0);
            if unknown_too {
                (progress.unknown, job.unknown_round) = (0, progress.round);
            }
            progress.finish_if_done();
            let rounds = tx.sql("UPDATE jobs SET round = ?, unknown_round = ? WHERE seq = ?");
            let rounds = rounds.bind(progress.round).bind(job.unknown_round);
            rounds.bind(id.seq).run().await?;
            JobProgress::save(&tx, &[job.progress]).await?;
            tx.signal(Topic::Work);
            Ok(Some(job))
        })
        .await
    }
}
