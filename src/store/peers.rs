//! Follows the other replicas: their signals, and whether they are alive.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::warn;

use super::connect::Subscriber;
use super::error::Result;
use super::handle::{RETRY_PAUSE, Store};
use super::replica;
use super::replica::LEASE;
use super::signal::CHANNEL;
use super::sql::{Dialect, ReplicaId};
use super::topic::Topic;

/// After an outage every lease has run out. Peers get this long to come back with what they hold.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(6);

const PEER_CHECK: Duration = Duration::from_millis(500);

/// A connection that died without a word looks like a quiet one, so a quiet one is replaced.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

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
                replica::remove(&tx, ReplicaId(id)).await?;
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

pub(super) async fn listen(store: Store, subscriber: Subscriber) {
    loop {
        // The writer reports outages.
        let _ = relay(&store, &subscriber).await;
        sleep(RETRY_PAUSE).await;
    }
}

async fn relay(store: &Store, subscriber: &Subscriber) -> Option<()> {
    let patience = Dialect::Postgres.patience();
    let mut listener = timeout(patience, subscriber.listen(CHANNEL))
        .await
        .ok()?
        .ok()?;
    loop {
        let message = timeout(LONGEST_SILENCE, listener.try_recv())
            .await
            .ok()?
            .ok()??;
        if let Some((sender, topic)) = message.payload().split_once(' ')
            && sender.parse().ok() != store.replica().map(|replica| replica.0)
            && let Ok(topic) = Topic::try_from(topic.to_owned())
        {
            store.0.signals.raise(&[topic]);
        }
    }
}
