//! Who is alive, by the database's clock, and what becomes of a dead replica's jobs.

use std::{fmt, time::Duration};

use tracing::warn;

use super::{Db, Result, Store, Topic, Tx, job::Standing, millis};

const LEASE: Duration = Duration::from_secs(9);

/// After an outage every lease has run out. Peers get this long to come back with what they hold.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(6);

const PEER_CHECK: Duration = Duration::from_millis(500);

/// One life of a process in the store. A process that was taken for dead gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ReplicaId(pub i64);

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Replica {
    pub id: i64,
    pub name: String,
    /// Unix milliseconds.
    pub started: i64,
}

impl Store {
    /// Who this process was at its last commit.
    pub fn replica(&self) -> Option<ReplicaId> {
        self.0.contact.borrow().lease.map(|(replica, _)| replica)
    }

    /// Whether nobody can have taken over from `replica` yet.
    pub fn holds_lease(&self, replica: ReplicaId) -> bool {
        let lease = self.0.contact.borrow().lease;
        lease.is_some_and(|(holder, renewed)| holder == replica && renewed.elapsed() < LEASE)
    }

    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let sql = "SELECT id, name, started FROM replicas ORDER BY id";
        self.read().sql(sql).all().await
    }
}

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

pub(super) async fn watch_peers(store: Store) {
    const LAPSED: &str = "SELECT id FROM replicas WHERE expires < NOW_MS";
    loop {
        tokio::time::sleep(PEER_CHECK).await;
        let since = store.0.contact.borrow().since;
        if since.is_none_or(|since| since.elapsed() < GRACE_AFTER_OUTAGE)
            || !matches!(store.read().sql(LAPSED).optional().await, Ok(Some(())))
        {
            continue;
        }
        let removed = store.write(|tx| async move {
            let lapsed = tx.sql(format!("{LAPSED} FOR UPDATE SKIP LOCKED"));
            let lapsed: Vec<(i64,)> = lapsed.all().await?;
            for &(id,) in &lapsed {
                remove(&tx, ReplicaId(id)).await?;
            }
            Ok(lapsed)
        });
        for (replica,) in removed.await.unwrap_or_default() {
            warn!(
                replica,
                "a replica stopped answering; its jobs are taken over"
            );
        }
    }
}

/// Frees the replica's jobs. What it had in flight runs again if that is safe, and is unknown if not.
pub(super) async fn remove(tx: &Tx, replica: ReplicaId) -> Result<()> {
    let delete = tx.sql("DELETE FROM replicas WHERE id = ?");
    delete.bind(replica.0).run().await?;
    let owned = format!(
        "SELECT {} FROM jobs WHERE owner = ? FOR UPDATE",
        Standing::COLUMNS
    );
    let mut jobs: Vec<Standing> = tx.sql(owned).bind(replica.0).all().await?;
    for job in &mut jobs {
        if let Some(state) = job.abandon() {
            let sql = "UPDATE items SET state = ?
                       WHERE job = ? AND state = 'sending' AND state <> 'succeeded'";
            tx.sql(sql).bind(state.as_str()).bind(job.seq).run().await?;
        }
    }
    tx.signal(Topic::Work);
    Standing::save(tx, &jobs).await
}
