//! What the status page shows of the jobs of all replicas. Only the counting grows with the queue.

use std::cmp::Reverse;

use super::row::{Job, Kind, Phase};
use crate::store::error::Result;
use crate::store::handle::Store;

const TAKEN: &str = "phase IN ('running', 'attended')";

/// A pool's unfinished jobs.
#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub struct Backlog {
    pub pool: String,
    pub jobs: i64,
    /// Those that the configuration does not let run.
    pub held: i64,
    /// Those in some replica's hands.
    pub taken: i64,
    /// Those with a call in flight.
    pub sending: i64,
    pub oldest_millis: i64,
}

impl Store {
    pub async fn backlog(&self) -> Result<Vec<Backlog>> {
        let sql = format!(
            "SELECT open.pool, open.jobs, open.held, open.taken, NOW_MS - oldest.created AS oldest_millis,
                (SELECT COUNT(*) FROM jobs
                 WHERE finished IS NULL AND pool = open.pool AND {TAKEN} AND sending > 0) AS sending
            FROM (SELECT pool, COUNT(*) AS jobs, COUNT(CASE phase WHEN 'held' THEN 1 END) AS held,
                      COUNT(CASE WHEN {TAKEN} THEN 1 END) AS taken, MIN(seq) AS first
                  FROM jobs WHERE finished IS NULL AND pool <> '' GROUP BY pool) AS open
            JOIN jobs AS oldest ON oldest.seq = open.first"
        );
        self.read().sql(sql).all().await
    }

    /// Up to so many each of a pool's jobs that are taken (splits first), held, queued and behind others.
    pub async fn first_unfinished(&self, pool: &str, each: u32) -> Result<Vec<Job>> {
        let waiting = [Phase::Held, Phase::Queued, Phase::Behind];
        let waiting = waiting.map(|phase| format!("phase = '{}' ORDER BY seq", phase.as_str()));
        let mut jobs = Vec::new();
        for which in [format!("{TAKEN} ORDER BY kind DESC, seq")]
            .into_iter()
            .chain(waiting)
        {
            let sql = Job::select(&format!(
                "finished IS NULL AND pool = ? AND {which} LIMIT {each}"
            ));
            jobs.extend(self.read().sql(sql).bind(pool).all().await?);
        }
        Ok(jobs)
    }

    /// The last few jobs to end, the last few splits that went wrong, and the same of single calls.
    /// The newest is first.
    pub async fn lately_ended(&self, each: u32) -> Result<Vec<Job>> {
        let unsuccessful = |kind: Kind| {
            format!(
                "phase = 'finished' AND succeeded < total AND kind = '{}'",
                kind.as_str()
            )
        };
        let mut jobs = Vec::<Job>::new();
        for which in [
            "finished > 0".into(),
            unsuccessful(Kind::Split),
            unsuccessful(Kind::Call),
        ] {
            let sql = Job::select(&format!("{which} ORDER BY finished DESC LIMIT {each}"));
            jobs.extend(self.read().sql(sql).all().await?);
        }
        jobs.sort_unstable_by_key(|job| Reverse((job.finished, job.id.seq)));
        jobs.dedup_by_key(|job| job.id);
        Ok(jobs)
    }
}
