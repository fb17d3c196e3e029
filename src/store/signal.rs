//! Wake-ups, within this process and between replicas.
//!
//! A signal only says "look again", and one can be lost: whoever waits for it also polls slowly.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::error::Result;
use super::sql::{Dialect, Tx};
use super::topic::Topic;

pub(super) const CHANNEL: &str = "dvgate";

#[derive(Clone, Default)]
pub(super) struct Signals(Arc<Mutex<HashMap<Topic, watch::Sender<()>>>>);

impl Signals {
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.0.lock().entry(topic).or_default().subscribe()
    }

    pub fn raise(&self, topics: &[Topic]) {
        let senders = self.0.lock();
        for sender in topics.iter().filter_map(|topic| senders.get(topic)) {
            sender.send_replace(());
        }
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
