//! Gathers like changes from many tasks, so that a few multi-row statements make them all.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::error::Result;
use super::sql::Tx;
use super::{Store, StoreError};

/// About so many rows make one batch: enough to spread a sync, few enough to delay nobody.
const FULL_WEIGHT: usize = 2048;

type Entry<I, O> = (I, oneshot::Sender<Result<O>>);

pub(super) struct GroupCommit<I, O>(mpsc::Sender<Entry<I, O>>);

pub(super) struct GroupQueue<I, O>(mpsc::Receiver<Entry<I, O>>);

impl<I, O> GroupCommit<I, O> {
    pub fn new() -> (Self, GroupQueue<I, O>) {
        let (sender, receiver) = mpsc::channel(FULL_WEIGHT);
        (Self(sender), GroupQueue(receiver))
    }

    pub async fn submit(&self, input: I) -> Result<O> {
        let (reply, output) = oneshot::channel();
        let queued = self.0.send((input, reply)).await;
        queued.map_err(|_| StoreError::down())?;
        output.await.unwrap_or(Err(StoreError::Uncertain))
    }
}

impl<I: Send + Sync + 'static, O: Send + 'static> GroupQueue<I, O> {
    /// `apply` returns one output for each input, in their order.
    pub async fn serve<F>(
        mut self,
        store: Store,
        weight: fn(&I) -> usize,
        apply: fn(Tx, Arc<[I]>) -> F,
    ) where
        F: Future<Output = Result<Vec<O>>> + Send + 'static,
    {
        while let Some(first) = self.0.recv().await {
            let mut load = weight(&first.0);
            let mut entries = vec![first];
            while load < FULL_WEIGHT
                && let Ok(entry) = self.0.try_recv()
            {
                load += weight(&entry.0);
                entries.push(entry);
            }
            let (inputs, replies): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
            let inputs = Arc::from(inputs);
            let mut write = pin!(store.write(move |tx| apply(tx, inputs)));
            let written = loop {
                // A commit in doubt can last as long as an outage; those behind it need not wait.
                let refusable = async {
                    store.unreachable().await;
                    self.0.recv().await
                };
                tokio::select! {
                    biased;
                    written = &mut write => break written,
                    Some((_, reply)) = refusable => drop(reply.send(Err(StoreError::down()))),
                }
            };
            match written {
                Ok(outputs) => {
                    for (reply, output) in replies.into_iter().zip(outputs) {
                        let _ = reply.send(Ok(output));
                    }
                }
                Err(error) => {
                    for reply in replies {
                        let _ = reply.send(Err(error.clone()));
                    }
                }
            }
        }
    }
}
