//! What jobs need of the configuration, and the jobs that are held for want of it.

use std::sync::Arc;

use super::order;
use super::row::{Job, JobId, Phase};
use crate::records::key::RecordKey;
use crate::store::error::Result;
use crate::store::handle::Store;
use crate::store::topic::Topic;

/// So many jobs are read, and changed, at a time.
const BITE: i64 = 512;

/// What a job of an earlier version would have been accepted with.
#[derive(Clone)]
pub struct Adoption {
    pub job: JobId,
    pub needs: String,
    pub records: Vec<RecordKey>,
}

impl Store {
    /// The next few of a pool's held jobs, oldest first.
    pub async fn held_jobs(&self, pool: &str, after: Option<JobId>) -> Result<Vec<Job>> {
        self.unfinished(pool, Phase::Held, after, "").await
    }

    /// The next few of a pool's queued jobs that an earlier version accepted, oldest first.
    pub async fn jobs_without_needs(&self, pool: &str, after: Option<JobId>) -> Result<Vec<Job>> {
        self.unfinished(pool, Phase::Queued, after, "AND needs IS NULL")
            .await
    }

    async fn unfinished(
        &self,
        pool: &str,
        phase: Phase,
        after: Option<JobId>,
        and: &str,
    ) -> Result<Vec<Job>> {
        let sql = format!(
            "SELECT {} FROM jobs WHERE finished IS NULL AND pool = ? AND phase = ? AND seq > ? {and}
            ORDER BY seq LIMIT {BITE}",
            Job::columns()
        );
        let query = self.read().sql(sql).bind(pool).bind(phase.as_str());
        query.bind(after.map_or(0, |id| id.seq)).all().await
    }

    /// Puts those of the jobs that are held back in the queue, at their old places.
    pub async fn requeue(&self, jobs: Arc<[JobId]>) -> Result<()> {
        self.write(move |tx| async move {
            let jobs: Vec<_> = jobs.iter().map(|id| id.seq).collect();
            order::lock(&tx).await?;
            let sql = "UPDATE jobs SET phase = 'queued' WHERE seq IN (ROWS) AND phase = 'held'";
            tx.sql_rows::<_, ()>(sql, &jobs, |row, &job| row.bind(job))
                .await?;
            tx.signal(Topic::Work);
            // An earlier ticket for the same record may have been retried meanwhile.
            order::hold_back(&tx, &jobs).await
        })
        .await
    }

    pub async fn set_needs(&self, job: JobId, needs: String) -> Result<()> {
        self.write(move |tx| async move {
            let query = tx
                .sql("UPDATE jobs SET needs = ? WHERE seq = ?")
                .bind(needs);
            query.bind(job.seq).run().await.map(drop)
        })
        .await
    }

    pub async fn adopt(&self, jobs: Arc<[Adoption]>) -> Result<()> {
        self.write(move |tx| async move {
            order::lock(&tx).await?;
            let mut places = Vec::new();
            for Adoption { job, needs, records } in jobs.iter() {
                let sql = "UPDATE jobs SET needs = ?, has_records = ? WHERE seq = ? AND needs IS NULL AND finished IS NULL";
                let query = tx.sql(sql).bind(needs.as_str()).bind(i64::from(!records.is_empty()));
                if query.bind(job.seq).run().await? > 0 {
                    places.extend(records.iter().map(|&record| (job.seq, record)));
                }
            }
            order::join(&tx, &places).await
        })
        .await
    }

    /// The url that the pool had when this store first met it.
    pub async fn first_url(&self, pool: &str) -> Result<Option<String>> {
        let query = self.read().sql("SELECT url FROM first_urls WHERE pool = ?");
        Ok(query.bind(pool).optional().await?.map(|(url,)| url))
    }

    pub async fn set_first_url(&self, pool: String, url: String) -> Result<()> {
        self.write(move |tx| async move {
            let sql = "INSERT INTO first_urls (pool, url) VALUES (?, ?) ON CONFLICT DO NOTHING";
            tx.sql(sql).bind(pool).bind(url).run().await.map(drop)
        })
        .await
    }
}
