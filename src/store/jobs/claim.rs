//! The queue: which jobs wait, and taking them.

use super::chunks::StoredBody;
use super::row::{Claim, Job, JobId, Kind};
use crate::store::error::Result;
use crate::store::handle::Store;
use crate::store::slot;
use crate::store::sql::{ReplicaId, Tx};

impl Job {
    pub fn lane(&self) -> Lane {
        Lane {
            pool: self.pool.clone(),
            caller: self.caller.clone(),
            kind: self.kind,
        }
    }

    /// The claim of whoever owned the job when it was read.
    pub fn claim(&self) -> Option<Claim> {
        self.progress.owner.map(|owner| Claim {
            id: self.id,
            owner: ReplicaId(owner),
            round: self.progress.round,
        })
    }
}

/// A job with all that is needed to run it.
pub struct Claimed {
    pub claim: Claim,
    pub job: Job,
    pub input: StoredBody,
}

/// Jobs that queue behind each other and behind no others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct Lane {
    pub pool: String,
    pub caller: String,
    #[sqlx(try_from = "String")]
    pub kind: Kind,
}

impl Store {
    /// The lanes that have queued jobs. One index probe each, however long they are.
    pub async fn lanes(&self) -> Result<Vec<Lane>> {
        // SQLite would scan the rest of a lane for a comparison of all three columns at once.
        let sql = "
            SELECT * FROM (SELECT pool, caller, kind FROM jobs
                WHERE phase = 'queued' AND pool = ? AND caller = ? AND kind > ?
                ORDER BY pool, caller, kind LIMIT 1) AS same_caller
            UNION ALL SELECT * FROM (SELECT pool, caller, kind FROM jobs
                WHERE phase = 'queued' AND pool = ? AND caller > ?
                ORDER BY pool, caller, kind LIMIT 1) AS same_pool
            UNION ALL SELECT * FROM (SELECT pool, caller, kind FROM jobs
                WHERE phase = 'queued' AND pool > ?
                ORDER BY pool, caller, kind LIMIT 1) AS next_pool
            LIMIT 1";
        let mut lanes = Vec::<Lane>::new();
        loop {
            let (pool, caller, kind) = lanes.last().map_or(("", "", ""), |last| {
                (&last.pool, &last.caller, last.kind.as_str())
            });
            let query = self.read().sql(sql).bind(pool).bind(caller).bind(kind);
            match query.bind(pool).bind(caller).bind(pool).optional().await? {
                Some(lane) => lanes.push(lane),
                None => return Ok(lanes),
            }
        }
    }

    /// Takes the oldest jobs of a lane.
    pub async fn claim(&self, lane: Lane, limit: u32) -> Result<Vec<Claimed>> {
        self.write(move |tx| async move {
            let sql = take(
                "phase = 'queued' AND pool = ? AND caller = ? AND kind = ?
                            ORDER BY seq LIMIT ? FOR UPDATE SKIP LOCKED",
            );
            let query = tx
                .sql(sql)
                .bind(tx.replica().0)
                .bind(lane.pool)
                .bind(lane.caller);
            let rows = query.bind(lane.kind.as_str()).bind(i64::from(limit)).all();
            Ok(claimed(&tx, rows.await?))
        })
        .await
    }

    /// Takes the oldest job of a serial pool, unless one of its jobs runs anywhere.
    pub async fn claim_in_order(&self, pool: String) -> Result<Vec<Claimed>> {
        self.write(move |tx| async move {
            slot::lock(&tx, &pool).await?;
            let sql = take(
                "finished IS NULL AND pool = ? AND phase = 'queued'
                            AND NOT EXISTS (SELECT 1 FROM jobs
                                WHERE finished IS NULL AND pool = ? AND phase = 'running')
                            ORDER BY seq LIMIT 1 FOR UPDATE",
            );
            let query = tx.sql(sql).bind(tx.replica().0).bind(&*pool).bind(&*pool);
            Ok(claimed(&tx, query.all().await?))
        })
        .await
    }

    pub async fn input(&self, job: JobId) -> Result<StoredBody> {
        let sql = "SELECT input, input_draft, input_size FROM jobs WHERE seq = ?";
        let row: InputRow = self.read().sql(sql).bind(job.seq).one().await?;
        Ok(row.into())
    }

    /// The claims under which this replica may still start items.
    pub async fn live_claims(&self) -> Result<Vec<Claim>> {
        let Some(owner) = self.replica() else {
            return Ok(Vec::new());
        };
        let sql = "SELECT seq, nonce, round FROM jobs WHERE owner = ? AND halt = 'none'";
        let rows = self.read().sql(sql).bind(owner.0).all().await?;
        let claim = |(seq, nonce, round)| Claim {
            id: JobId { seq, nonce },
            owner,
            round,
        };
        Ok(rows.into_iter().map(claim).collect())
    }
}

fn take(oldest: &str) -> String {
    format!(
        "UPDATE jobs SET phase = 'running', owner = ?
         WHERE seq = ANY (ARRAY(SELECT seq FROM jobs WHERE {oldest}))
         RETURNING input, input_draft, input_size, {}",
        Job::columns()
    )
}

#[derive(sqlx::FromRow)]
struct ClaimedRow {
    #[sqlx(flatten)]
    job: Job,
    #[sqlx(flatten)]
    input: InputRow,
}

#[derive(sqlx::FromRow)]
struct InputRow {
    input: Option<Vec<u8>>,
    input_draft: Option<i64>,
    input_size: i64,
}

impl From<InputRow> for StoredBody {
    fn from(row: InputRow) -> Self {
        Self::of_input(row.input, row.input_draft, row.input_size)
    }
}

fn claimed(tx: &Tx, mut rows: Vec<ClaimedRow>) -> Vec<Claimed> {
    rows.sort_unstable_by_key(|row| row.job.id.seq);
    let claimed = rows.into_iter().map(|row| Claimed {
        claim: Claim {
            id: row.job.id,
            owner: tx.replica(),
            round: row.job.progress.round,
        },
        job: row.job,
        input: row.input.into(),
    });
    claimed.collect()
}
