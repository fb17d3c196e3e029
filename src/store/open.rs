//! Opens a store and starts its tasks.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connect::{Connector, OpenError};
use super::error::{Result, StoreError};
use super::handle::{Shared, Store};
use super::peers;
use super::signal::Signals;
use super::writer::Writer;
use crate::background::Background;
use crate::config::StoreLocation;

impl Store {
    /// Opens the store and joins it as a replica called `name`.
    ///
    /// An unreachable PostgreSQL server is no error, and nor is a full disk: the store joins when it can.
    pub async fn open(
        location: &StoreLocation,
        name: &str,
        background: &Background,
    ) -> Result<Self, OpenError> {
        let connector = Connector::new(location)?;
        let (readers, subscriber) = (connector.readers(), connector.subscriber());
        let (signals, file) = (Signals::default(), connector.file.clone());
        let (mut writer, writes, contact) = Writer::new(connector, name, signals.clone());
        let joined = writer.heartbeat().await;
        let store = Self(Arc::new(Shared {
            readers,
            writes,
            contact,
            signals,
            file,
            closed: CancellationToken::new(),
            tasks: background.group(),
            writer_ended: CancellationToken::new(),
            errands: TaskTracker::new(),
        }));
        let (tasks, closed) = (&store.0.tasks, store.0.closed.clone());
        let ending = store.0.writer_ended.clone().drop_guard();
        tasks.spawn_vital("store writer", async move {
            writer.run(closed).await;
            drop(ending);
        });
        if let Some(subscriber) = subscriber {
            let (listening, watching) = (store.clone(), store.clone());
            tasks.spawn("signals", move || {
                peers::listen(listening.clone(), subscriber.clone())
            });
            tasks.spawn("peers", move || peers::watch_peers(watching.clone()));
        }
        let is_full = || store.disk().is_some_and(|disk| disk.free < disk.reserve());
        let refusal = match (joined, location) {
            (Err(StoreError::TooNew), _) => OpenError::TooNew,
            (Err(error), StoreLocation::Sqlite(path)) if !is_full() => OpenError::File {
                path: path.clone(),
                cause: std::io::Error::other(error),
            },
            _ => return Ok(store),
        };
        store.shut_down().await;
        Err(refusal)
    }
}
