//! Wake-ups, within this process and between replicas.
//!
//! A signal only says "look again", and one can be lost: whoever waits for it also polls slowly.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use sqlx::postgres::PgListener;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    RETRY_PAUSE, Result, Store, Tx,
    sql::{Dialect, stored_as_text},
};

const CHANNEL: &str = "dvgate";

/// A connection that died without a word looks like a quiet one, so a quiet one is replaced.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

stored_as_text! {
    pub enum Topic {
        /// A job waits for an owner.
        Work = "work",
        /// A job that has an owner was cancelled.
        Cancelled = "cancelled",
        /// A serial pool's slot came free while a replica waited for it.
        Slot = "slot",
        /// A replica wants more of a limit, has given some up, or was throttled.
        Leases = "leases",
        /// A caller has used more of its quota.
        Quotas = "quotas",
    }
}

#[derive(Clone, Default)]
pub(super) struct Signals(Arc<Mutex<HashMap<Topic, watch::Sender<()>>>>);

impl Signals {
    pub fn raise(&self, topics: &[Topic]) {
        let senders = self.0.lock();
        for sender in topics.iter().filter_map(|topic| senders.get(topic)) {
            sender.send_replace(());
        }
    }
}

impl Store {
    /// Changes whenever a committed transaction has signalled `topic`.
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        let mut senders = self.0.signals.0.lock();
        senders.entry(topic).or_default().subscribe()
    }
}

pub(super) async fn publish(tx: &Tx) -> Result<()> {
    if tx.dialect == Dialect::Postgres {
        let topics = tx.topics.lock().clone();
        for topic in topics {
            let message = format!("{} {}", tx.replica(), topic.as_str());
            let notify = tx.sql("SELECT 1 FROM pg_notify(?, ?)");
            notify.bind(CHANNEL).bind(message).run().await?;
        }
    }
    Ok(())
}

pub(super) async fn listen(store: Store, url: SecretString) {
    loop {
        // The writer reports outages.
        let _ = relay(&store, &url).await;
        sleep(RETRY_PAUSE).await;
    }
}

async fn relay(store: &Store, url: &SecretString) -> Option<()> {
    let subscribe = async {
        let mut listener = PgListener::connect(url.expose_secret()).await?;
        listener.listen(CHANNEL).await.map(|()| listener)
    };
    let patience = Dialect::Postgres.patience();
    let mut listener = timeout(patience, subscribe).await.ok()?.ok()?;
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
