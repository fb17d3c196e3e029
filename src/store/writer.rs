//! The one connection that writes: it groups changes into transactions, fenced by the lease.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::connect::Connector;
use super::error::{Result, within};
use super::signal::{self, Signals};
use super::sql::{Db, Dialect, Tx};
use super::{ReplicaId, StoreError, replica};
use crate::outage::Outage;

const HEARTBEAT: Duration = Duration::from_millis(500);
const LARGEST_GROUP: usize = 64;

/// What the writer knows of the database.
#[derive(Clone, Copy, Default)]
pub(super) struct Contact {
    /// Since when contact has been unbroken.
    pub since: Option<Instant>,
    /// Who this process is, and when it last began a transaction that renewed its lease.
    pub lease: Option<(ReplicaId, Instant)>,
}

pub(super) trait Pending: Send {
    fn apply(&mut self, tx: Tx) -> BoxFuture<'_, Result<()>>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Change<C, T> {
    change: C,
    output: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

pub(super) fn pending<T, F>(
    change: impl FnOnce(Tx) -> F + Clone + Send + 'static,
) -> (Box<dyn Pending>, oneshot::Receiver<Result<T>>)
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let (reply, outcome) = oneshot::channel();
    let change = Change {
        change,
        output: None,
        reply,
    };
    (Box::new(change), outcome)
}

impl<C, F, T> Pending for Change<C, T>
where
    C: FnOnce(Tx) -> F + Clone + Send,
    F: Future<Output = Result<T>> + Send,
    T: Send,
{
    fn apply(&mut self, tx: Tx) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let attempt = self.change.clone()(tx);
            self.output = Some(attempt.await?);
            Ok(())
        })
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let output = committed.and(self.output.ok_or(StoreError::Uncertain));
        let _ = self.reply.send(output);
    }
}

pub(super) struct Writer {
    connector: Connector,
    name: String,
    queue: mpsc::Receiver<Box<dyn Pending>>,
    contact: watch::Sender<Contact>,
    signals: Signals,
    connection: Option<Db>,
    replica: Option<ReplicaId>,
    outage: Outage,
}

impl Writer {
    pub fn new(
        connector: Connector,
        name: &str,
        signals: Signals,
    ) -> (
        Self,
        mpsc::Sender<Box<dyn Pending>>,
        watch::Receiver<Contact>,
    ) {
        let (writes, queue) = mpsc::channel(LARGEST_GROUP);
        let (contact, observer) = watch::channel(Contact::default());
        let writer = Self {
            connector,
            name: name.to_owned(),
            queue,
            contact,
            signals,
            connection: None,
            replica: None,
            outage: Outage::new(),
        };
        (writer, writes, observer)
    }

    pub async fn run(mut self, closed: CancellationToken) {
        closed.run_until_cancelled(self.serve()).await;
        if let Some(db) = self.connection.take() {
            db.close().await;
        }
    }

    async fn serve(&mut self) {
        let mut group = Vec::new();
        loop {
            let next = self.queue.recv_many(&mut group, LARGEST_GROUP);
            match timeout(HEARTBEAT, next).await {
                Ok(0) => return,
                Ok(_) => self.commit_group(&mut group).await,
                // Nobody can take over from the holder of a SQLite file's lock.
                Err(_) if self.connector.dialect == Dialect::Sqlite && self.in_contact() => {
                    self.rewind_log().await
                }
                Err(_) => drop(self.heartbeat().await),
            }
        }
    }

    /// Lets SQLite reuse its log from the start, which under load it does only at a large size.
    async fn rewind_log(&mut self) {
        if let Some(db) = &self.connection {
            let _ = db.sql("PRAGMA wal_checkpoint(PASSIVE)").run().await;
        }
    }

    pub async fn heartbeat(&mut self) -> Result<()> {
        self.commit(&mut []).await
    }

    async fn commit_group(&mut self, group: &mut Vec<Box<dyn Pending>>) {
        let together = self.commit(group).await;
        for mut change in group.drain(..) {
            let committed = match together {
                // One change at fault, or a deadlock with a peer, must not fail the others.
                Err(StoreError::Refused(_)) => self.commit(slice::from_mut(&mut change)).await,
                _ => together.clone(),
            };
            change.finish(committed);
        }
    }

    fn in_contact(&self) -> bool {
        self.contact.borrow().since.is_some()
    }

    async fn commit(&mut self, changes: &mut [Box<dyn Pending>]) -> Result<()> {
        if !changes.is_empty() && !self.in_contact() {
            return Err(StoreError::down());
        }
        let db = match self.connection().await {
            Ok(db) => db,
            Err(error) => return Err(self.recover(error).await),
        };
        let (began, dialect) = (Instant::now(), db.dialect);
        let (tx, number) = match within(dialect.patience(), self.apply(db, changes)).await {
            Ok(applied) => applied,
            Err(error) => return Err(self.recover(error).await),
        };
        if let Err(error) = within(dialect.patience(), tx.sql("COMMIT").run()).await {
            let error = self.recover(error).await;
            let in_doubt = dialect == Dialect::Postgres || !self.in_contact();
            if !in_doubt || changes.is_empty() || self.last_commit(tx.replica).await? != number {
                return Err(error);
            }
        }
        self.contact.send_if_modified(|contact| {
            contact.lease = Some((tx.replica, began));
            let regained = contact.since.is_none();
            contact.since.get_or_insert_with(Instant::now);
            regained
        });
        if let Some(failures) = self.outage.ended() {
            info!(failures, "the store is reachable, and takes writes");
        }
        self.signals.raise(&tx.topics.lock());
        Ok(())
    }

    /// Leaves a transaction open with `changes` in it, and returns it with its number.
    async fn apply(&mut self, db: Db, changes: &mut [Box<dyn Pending>]) -> Result<(Tx, i64)> {
        let (tx, number) = loop {
            let replica = match self.replica {
                Some(replica) => replica,
                None => *self.replica.insert(replica::join(&db, &self.name).await?),
            };
            db.sql(db.dialect.begin()).run().await?;
            if let Some(number) = replica::renew(&db, replica, 1).await? {
                let topics = Arc::default();
                break (
                    Tx {
                        db,
                        replica,
                        topics,
                    },
                    number,
                );
            }
            db.sql("ROLLBACK").run().await?;
            warn!("this replica was taken for dead and lost its jobs; it joins again");
            self.replica = None;
        };
        if !self.in_contact() && tx.dialect == Dialect::Sqlite {
            replica::remove_predecessors(&tx).await?;
        }
        for change in changes {
            change.apply(tx.clone()).await?;
        }
        signal::publish(&tx).await?;
        Ok((tx, number))
    }

    async fn connection(&mut self) -> Result<Db> {
        if let Some(db) = &self.connection {
            return Ok(db.clone());
        }
        let first = self.contact.borrow().lease.is_none();
        let connected = self.connector.writer(first).await;
        let db = connected.map_err(|error| match error {
            StoreError::Refused(cause) => StoreError::Unreachable(cause),
            other => other,
        })?;
        Ok(self.connection.insert(db).clone())
    }

    /// Ends the failed transaction, and tells the world if contact is lost.
    async fn recover(&mut self, error: StoreError) -> StoreError {
        let connection = self.connection.take();
        if let (StoreError::Refused(_), Some(db)) = (&error, connection) {
            let rolled_back = within(db.dialect.patience(), db.sql("ROLLBACK").run()).await;
            self.connection = rolled_back.is_ok().then_some(db);
        } else {
            self.lose_contact();
        }
        if let Some(failures) = self.outage.failed() {
            warn!(%error, failures, "cannot write to the store; new jobs are refused and accepted ones wait");
        }
        error
    }

    fn lose_contact(&mut self) {
        self.connection = None;
        self.contact
            .send_if_modified(|contact| contact.since.take().is_some());
    }

    /// Waits for the database to say which of this replica's commits was its last.
    async fn last_commit(&mut self, replica: ReplicaId) -> Result<i64> {
        let dialect = self.connector.dialect;
        loop {
            while let Ok(change) = self.queue.try_recv() {
                change.finish(Err(StoreError::down()));
            }
            // This waits for the row's lock, and so for the transaction in doubt to end.
            let ask = async { replica::renew(&self.connection().await?, replica, 0).await };
            match within(dialect.patience(), ask).await {
                Ok(number) => return number.ok_or(StoreError::Uncertain),
                Err(_) => self.lose_contact(),
            }
            sleep(HEARTBEAT).await;
        }
    }
}
