//! Each caller's operations of the day, kept in the store so that they hold over restarts and replicas.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::sync::Mutex;

use super::caller_counts::CallerCounts;
use crate::store::{Result, Store};

const SAVE_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Operations {
    counts: CallerCounts,
    store: Store,
    /// How much of each count the store has. Locked while more is added, so that none is added twice.
    saved: Arc<Mutex<HashMap<Arc<str>, u64>>>,
    today: Arc<ArcSwap<Vec<(String, i64)>>>,
}

impl Operations {
    pub(super) fn new(counts: CallerCounts, store: Store) -> Self {
        Self {
            counts,
            store,
            saved: Arc::default(),
            today: Arc::default(),
        }
    }

    /// By caller, since midnight in UTC, as of a moment ago.
    pub fn today(&self) -> Arc<Vec<(String, i64)>> {
        self.today.load_full()
    }

    pub async fn keep_saving(self) {
        loop {
            // The store reports its own trouble.
            if self.store.is_reachable()
                && self.save().await.is_ok()
                && let Ok(today) = self.store.operations_today().await
            {
                self.today.store(today.into());
            }
            tokio::time::sleep(SAVE_EVERY).await;
        }
    }

    /// Saves what is unsaved, unless the store is out of reach.
    pub async fn flush(&self) {
        tokio::select! {
            _ = self.save() => {}
            () = self.store.unreachable() => {}
        }
    }

    async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        let counts = self.counts.operations();
        let unsaved = counts.iter().filter_map(|(caller, count)| {
            let more = count - saved.get(caller).unwrap_or(&0);
            (more > 0).then(|| (caller.clone(), more.cast_signed()))
        });
        let unsaved: Arc<[_]> = unsaved.collect();
        if !unsaved.is_empty() {
            self.store.add_operations(unsaved).await?;
            *saved = counts;
        }
        Ok(())
    }
}
