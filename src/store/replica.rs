//! Who is alive, by the database's clock, and what becomes of a dead replica's jobs.

use std::time::Duration;

use super::error::Result;
use super::jobs::row::{ItemState, JobProgress};
use super::millis;
use super::sql::{Db, ReplicaId, Tx};
use super::topic::Topic;

pub(super) const LEASE: Duration = Duration::from_secs(9);

pub(super) async fn join(db: &Db, name: &str) -> Result<ReplicaId> {
    let sql = "INSERT INTO replicas (name, started, expires) VALUES (?, NOW_MS, NOW_MS + ?)
               RETURNING id";
    let (id,) = db.sql(sql).bind(name).bind(millis(LEASE)).one().await?;
    Ok(ReplicaId(id))
}

/// Renews the lease and counts `commits` more. Returns their total, or nothing if the replica is gone.
pub(super) async fn renew(db: &Db, replica: ReplicaId, commits: i64) -> Result<Option<i64>> {
    let sql = "UPDATE replicas SET expires = NOW_MS + ?, commits = commits + ? WHERE id = ?
               RETURNING commits";
    let query = db
        .sql(sql)
        .bind(millis(LEASE))
        .bind(commits)
        .bind(replica.0);
    Ok(query.optional().await?.map(|(total,)| total))
}

/// Holding a SQLite file's lock proves that every other replica in it is dead.
pub(super) async fn remove_predecessors(tx: &Tx) -> Result<()> {
    let others = tx.sql("SELECT id FROM replicas WHERE id <> ?");
    for (id,) in others.bind(tx.replica().0).all().await? {
        remove(tx, ReplicaId(id)).await?;
    }
    Ok(())
}

/// Frees the replica's jobs. What it had in flight runs again if that is safe, and is unknown if not.
pub(super) async fn remove(tx: &Tx, replica: ReplicaId) -> Result<()> {
    let delete = tx.sql("DELETE FROM replicas WHERE id = ?");
    delete.bind(replica.0).run().await?;
    let owned = format!(
        "SELECT {} FROM jobs WHERE owner = ? FOR UPDATE",
        JobProgress::COLUMNS
    );
    let mut jobs: Vec<JobProgress> = tx.sql(owned).bind(replica.0).all().await?;
    for job in &mut jobs {
        if let Some(state) = job.abandon() {
            let items = job.move_items(tx, ItemState::Sending, state).await?;
            if state == ItemState::Unknown {
                job.note_unreported(tx, items).await?;
                let why = "the gateway stopped while the write was in flight";
                let query = tx.sql("UPDATE jobs SET last_error = ? WHERE seq = ?");
                query.bind(why).bind(job.seq).run().await?;
            }
        }
    }
    tx.signal(Topic::Work);
    JobProgress::save(tx, &mut jobs).await
}
