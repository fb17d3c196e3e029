//! Reading and writing, through any outage.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::error::{Result, StoreError};
use super::signal::Signals;
use super::sql::{Db, Dialect, Tx};
use super::topic::Topic;
use super::writer::{Contact, Pending};
use super::{replica, writer};
use crate::background::Background;

/// The pause before a write that must not be lost is tried again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);

const LAST_ERRANDS: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) readers: Db,
    pub(super) writes: mpsc::Sender<Box<dyn Pending>>,
    pub(super) contact: watch::Receiver<Contact>,
    pub(super) signals: Signals,
    /// Of a SQLite store.
    pub(super) file: Option<PathBuf>,
    pub(super) closed: CancellationToken,
    pub(super) tasks: Background,
    /// Ends once the writer has let go of its connection.
    pub(super) writer_ended: CancellationToken,
    pub(super) errands: TaskTracker,
}

impl Store {
    /// Whether other processes may use this store too.
    pub fn is_shared(&self) -> bool {
        self.0.readers.dialect == Dialect::Postgres
    }

    /// Whether a shared store has been reached since the start. Until then, no limits are this replica's.
    pub fn is_ready(&self) -> bool {
        !self.is_shared() || self.replica().is_some()
    }

    pub fn is_reachable(&self) -> bool {
        self.0.contact.borrow().since.is_some()
    }

    /// Resolves once the store is out of reach.
    pub async fn unreachable(&self) {
        let mut contact = self.0.contact.clone();
        let _ = contact.wait_for(|contact| contact.since.is_none()).await;
    }

    /// Changes whenever a committed transaction has signalled `topic`.
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.0.signals.subscribe(topic)
    }

    /// For statements that change nothing.
    pub fn read(&self) -> &Db {
        &self.0.readers
    }

    /// Runs `change` in the next transaction and returns once that is on disk.
    ///
    /// The change takes effect once or, on any error but [`StoreError::Uncertain`], not at all; it may be
    /// run again after a rollback. If contact is lost during the commit, this waits until the
    /// database can say what happened. Otherwise it fails at once while there is no contact.
    pub async fn write<T, F>(
        &self,
        change: impl FnOnce(Tx) -> F + Clone + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        if !self.is_reachable() {
            return Err(StoreError::down());
        }
        let (pending, outcome) = writer::pending(change);
        let queued = self.0.writes.send(pending).await;
        queued.map_err(|_| StoreError::down())?;
        outcome.await.unwrap_or(Err(StoreError::Uncertain))
    }

    /// Repeats `attempt` until it succeeds, or fails because the store was closed.
    pub async fn persist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match attempt().await {
                Err(_) if !self.0.closed.is_cancelled() => tokio::time::sleep(RETRY_PAUSE).await,
                result => return result,
            }
        }
    }

    /// Makes a change in the background, through any outage. For a `Drop`, which cannot wait.
    pub(super) fn write_later<F>(
        &self,
        change: impl FnOnce(Tx) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let store = self.clone();
            let errand = async move { store.persist(|| store.write(change.clone())).await };
            self.0.errands.spawn_on(errand, &runtime);
        }
    }

    /// Hands this replica's jobs back, and lets go of the database.
    pub async fn close(&self) {
        self.0.errands.close();
        let leave = async {
            let _ = tokio::time::timeout(LAST_ERRANDS, self.0.errands.wait()).await;
            self.write(|tx| async move { replica::remove(&tx, tx.replica()).await })
                .await
        };
        tokio::select! {
            _ = leave => {}
            // The lease runs out by itself.
            () = self.unreachable() => {}
        }
        self.shut_down().await;
    }

    pub(super) async fn shut_down(&self) {
        self.0.closed.cancel();
        let done = async {
            self.0.readers.clone().close().await;
            self.0.writer_ended.cancelled().await;
            self.0.tasks.stop().await;
        };
        let _ = tokio::time::timeout(self.0.readers.dialect.patience(), done).await;
    }
}
