//! Durable state, on SQLite or PostgreSQL behind one set of queries.
//!
//! Every process is a replica with a lease. All its writes go through [`Store::write`], which groups
//! them into synced transactions, and each transaction first renews the lease. A replica whose lease
//! ran out is removed and its jobs are freed, so that none of its later writes can touch them.

mod accept;
mod batch;
mod chunks;
mod claim;
mod connect;
mod expiry;
mod items;
mod job;
mod lease;
mod progress;
mod quota;
mod replica;
mod signal;
mod slot;
mod sql;
mod writer;

use std::{sync::Arc, time::Duration};

use tokio::sync::{mpsc, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    accept::{Accepted, IdempotencyKey, NewJob},
    chunks::{Body, Draft, INLINE_BYTES, Input},
    claim::{Backlog, Claim, Claimed, Lane},
    connect::{Location, OpenError},
    items::{Answer, Item, ItemState},
    job::{Counts, Job, JobId, JobState, Kind, OnCrash, OnError},
    lease::{Lease, Leases, Renewal},
    progress::{Step, Verdict},
    quota::Tally,
    replica::{Replica, ReplicaId},
    signal::Topic,
    slot::SlotHolder,
    sql::{Db, Tx, millis},
};
use self::{
    batch::Batcher,
    connect::Connector,
    signal::Signals,
    sql::{Dialect, Link},
    writer::{Contact, Pending, Writer},
};

/// The pause before a write that must not be lost is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

const LAST_ERRANDS: Duration = Duration::from_secs(2);

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was written.
    #[error("the store cannot be reached: {0}")]
    Unreachable(Arc<str>),
    /// Nothing was written: the disk is full, say.
    #[error("the store refused: {0}")]
    Refused(Arc<str>),
    #[error("contact with the store was lost during a commit, which may have taken effect")]
    Uncertain,
}

impl Error {
    fn timed_out() -> Self {
        Self::Unreachable("it did not answer in time".into())
    }

    fn down() -> Self {
        Self::Unreachable("there is no connection".into())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{ColumnDecode, Database, RowNotFound};
        match error {
            Database(_) | ColumnDecode { .. } | RowNotFound => {
                Self::Refused(error.to_string().into())
            }
            _ => Self::Unreachable(error.to_string().into()),
        }
    }
}

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    readers: Db,
    writes: mpsc::Sender<Box<dyn Pending>>,
    contact: watch::Receiver<Contact>,
    signals: Signals,
    accepts: Batcher<NewJob, Accepted>,
    steps: Batcher<(Claim, Step), Verdict>,
    closed: CancellationToken,
    tasks: TaskTracker,
    errands: TaskTracker,
}

impl Store {
    /// Opens the store and joins it as a replica called `name`.
    ///
    /// An unreachable PostgreSQL server is no error: the store joins when the server appears.
    pub async fn open(location: &Location, name: &str) -> Result<Self, OpenError> {
        let connector = Connector::new(location)?;
        let readers = Db {
            dialect: connector.dialect,
            link: Link::Readers(connector.readers()),
        };
        let signals = Signals::default();
        let (mut writer, writes, contact) = Writer::new(connector, name, signals.clone());
        let joined = writer.heartbeat().await;
        let (accepts, accept_queue) = Batcher::new();
        let (steps, step_queue) = Batcher::new();
        let store = Self(Arc::new(Shared {
            readers,
            writes,
            contact,
            signals,
            accepts,
            steps,
            closed: CancellationToken::new(),
            tasks: TaskTracker::new(),
            errands: TaskTracker::new(),
        }));
        store.0.tasks.spawn(writer.run(store.0.closed.clone()));
        store.spawn(accept_queue.serve(store.clone(), |_| 8, accept::insert));
        store.spawn(step_queue.serve(store.clone(), |(_, step)| step.weight(), progress::apply));
        match location {
            Location::Postgres(url) => {
                store.spawn(signal::listen(store.clone(), url.clone()));
                store.spawn(replica::watch_peers(store.clone()));
            }
            Location::File(path) => {
                if let Err(error) = joined {
                    store.shut_down().await;
                    let (path, cause) = (path.clone(), std::io::Error::other(error));
                    return Err(OpenError::File { path, cause });
                }
            }
        }
        Ok(store)
    }

    /// Whether other processes may use this store too.
    pub fn is_shared(&self) -> bool {
        self.0.readers.dialect == Dialect::Postgres
    }

    /// Whether the store has been reached since the start.
    pub fn is_ready(&self) -> bool {
        self.replica().is_some()
    }

    pub fn is_reachable(&self) -> bool {
        self.0.contact.borrow().since.is_some()
    }

    /// Resolves once the store is out of reach.
    pub async fn unreachable(&self) {
        let mut contact = self.0.contact.clone();
        let _ = contact.wait_for(|contact| contact.since.is_none()).await;
    }

    /// For statements that change nothing.
    pub fn read(&self) -> &Db {
        &self.0.readers
    }

    /// Runs `change` in the next transaction and returns once that is on disk.
    ///
    /// The change takes effect once or, on any error but [`Error::Uncertain`], not at all; it may be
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
            return Err(Error::down());
        }
        let (pending, outcome) = writer::pending(change);
        let queued = self.0.writes.send(pending).await;
        queued.map_err(|_| Error::down())?;
        outcome.await.unwrap_or(Err(Error::Uncertain))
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
    fn write_later<F>(&self, change: impl FnOnce(Tx) -> F + Clone + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let store = self.clone();
            let errand = async move { store.persist(|| store.write(change.clone())).await };
            self.0.errands.spawn_on(errand, &runtime);
        }
    }

    /// Runs a task until it ends or the store closes.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let closed = self.0.closed.clone();
        self.0.tasks.spawn(closed.run_until_cancelled_owned(task));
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

    async fn shut_down(&self) {
        self.0.closed.cancel();
        self.0.tasks.close();
        let done = async {
            self.0.readers.clone().close().await;
            self.0.tasks.wait().await;
        };
        let _ = tokio::time::timeout(self.0.readers.dialect.patience(), done).await;
    }
}
