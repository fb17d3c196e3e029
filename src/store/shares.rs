//! Where replicas publish what they hold of the credentials' limits. PostgreSQL only.

use super::Store;
use super::error::Result;
use super::topic::Topic;

/// Of the advisory lock; "dvgate" in ASCII.
const LOCK: i64 = 0x6476_6761_7465;

/// What one process has published.
#[derive(sqlx::FromRow)]
pub struct ShareRow {
    pub holder: i64,
    /// `None` once the replica has left or was taken for dead.
    pub name: Option<String>,
    pub claims: Vec<u8>,
    kept_until: i64,
}

pub struct ShareRows {
    /// The database's clock, in Unix milliseconds.
    pub now: i64,
    /// Whether nobody else can claim more until this transaction ends.
    pub exclusive: bool,
    pub all: Vec<ShareRow>,
}

pub struct Renewal {
    pub claims: Vec<u8>,
    /// Until then the claims matter even if their replica is gone.
    pub kept_until: i64,
    /// Wakes the other replicas.
    pub announce: bool,
}

impl Store {
    /// Replaces the lease of `holder` with what `decide` makes of all leases.
    ///
    /// The lock is only tried, so that a replica paused while it holds it stalls nobody's writes.
    pub async fn renew_shares(
        &self,
        holder: i64,
        decide: impl FnOnce(ShareRows) -> Renewal + Clone + Send + 'static,
    ) -> Result<()> {
        self.write(move |tx| async move {
            let sql = "SELECT NOW_MS, CAST(CAST(pg_try_advisory_xact_lock(?) AS INT) AS BIGINT)";
            let (now, locked): (i64, i64) = tx.sql(sql).bind(LOCK).one().await?;
            let sql = "SELECT holder, name, claims, kept_until
                       FROM leases LEFT JOIN replicas ON id = replica ORDER BY holder";
            let mut all: Vec<ShareRow> = tx.sql(sql).all().await?;
            let exclusive = locked != 0;
            let is_over = |it: &mut ShareRow| exclusive && it.name.is_none() && it.kept_until < now;
            for over in all.extract_if(.., is_over).collect::<Vec<_>>() {
                let delete = tx.sql("DELETE FROM leases WHERE holder = ?");
                delete.bind(over.holder).run().await?;
            }
            let renewal = decide(ShareRows {
                now,
                exclusive,
                all,
            });
            if renewal.announce {
                tx.signal(Topic::Shares);
            }
            let sql = "INSERT INTO leases (holder, replica, kept_until, claims) VALUES (?, ?, ?, ?)
                       ON CONFLICT (holder) DO UPDATE SET replica = excluded.replica,
                           kept_until = excluded.kept_until, claims = excluded.claims";
            let save = tx.sql(sql).bind(holder).bind(tx.replica().0);
            let save = save.bind(renewal.kept_until).bind(renewal.claims);
            save.run().await.map(drop)
        })
        .await
    }
}
