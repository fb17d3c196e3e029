//! Keeps the callers' quotas in step with the store, off the calls' path.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;
use tokio::time::sleep;

use super::Front;
use crate::background::Background;
use crate::store::{QuotaCount, Result, Store, Topic, millis};

/// How often counts are saved while plenty of the quota is left.
const SAVE_EVERY: Duration = Duration::from_millis(100);
/// Covers for a lost signal.
const READ_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct QuotaSync {
    front: Arc<Front>,
    store: Store,
    urgent: Arc<Notify>,
    /// An older count must not be saved after a newer one.
    saving: Arc<tokio::sync::Mutex<()>>,
}

impl QuotaSync {
    /// Reads what was used so far, if the store can be reached, and keeps in step from then on.
    pub async fn start(front: Arc<Front>, store: Store, background: &Background) -> Self {
        let sync = Self {
            front,
            store,
            urgent: Arc::default(),
            saving: Arc::default(),
        };
        // The store reports its outages, and each replica counts by itself meanwhile.
        let _ = sync.read(&mut None).await;
        let (saving, reading) = (sync.clone(), sync.clone());
        background.spawn("saving quotas", move || saving.clone().keep_saving());
        background.spawn("reading quotas", move || reading.clone().keep_reading());
        sync
    }

    /// Saves what is unsaved, unless the store is out of reach.
    pub async fn flush(&self) {
        tokio::select! {
            _ = self.save() => {}
            () = self.store.unreachable() => {}
        }
    }

    async fn keep_saving(self) {
        loop {
            let _ = tokio::time::timeout(SAVE_EVERY, self.urgent.notified()).await;
            if self.save().await.is_err() {
                sleep(SAVE_EVERY).await;
            }
        }
    }

    async fn keep_reading(self) {
        let (mut saved, mut replicas) = (self.store.subscribe(Topic::Quotas), None);
        loop {
            tokio::select! {
                _ = saved.changed(), if self.store.is_shared() => {}
                () = sleep(READ_EVERY) => {}
            }
            let _ = self.read(&mut replicas).await;
        }
    }

    async fn save(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        let routes = self.front.routes.load_full();
        let limited = routes.config.callers.iter().filter(|it| it.quota.is_some());
        let (quotas, counts): (Vec<_>, Vec<_>) = limited
            .filter_map(|it| {
                let quota = &routes.caller(&it.name)?.quota;
                Some((quota, quota.unsaved(&it.name)?))
            })
            .unzip();
        if !counts.is_empty() {
            self.store.save_quota_counts(counts[..].into()).await?;
            quotas
                .iter()
                .zip(&counts)
                .for_each(|(quota, count)| quota.saved(count));
        }
        Ok(())
    }

    /// `replicas` remembers how many there were, and when.
    async fn read(&self, replicas: &mut Option<(u64, Instant)>) -> Result<()> {
        let routes = self.front.routes.load_full();
        let limited = routes.config.callers.iter();
        let limited: Vec<_> = limited
            .filter_map(|it| Some((&*it.name, it.quota?, &routes.caller(&it.name)?.quota)))
            .collect();
        if limited.is_empty() || !self.store.is_reachable() {
            return Ok(());
        }
        let (count, _) = match replicas.filter(|(_, at)| at.elapsed() < READ_EVERY) {
            Some(known) => known,
            None => *replicas.insert((self.store.replicas().await?.len() as u64, Instant::now())),
        };
        let now = millis(
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default(),
        );
        let mut by_caller = HashMap::<String, Vec<QuotaCount>>::new();
        for count in self.store.quota_counts(now).await? {
            by_caller
                .entry(count.caller.clone())
                .or_default()
                .push(count);
        }
        for (name, limit, quota) in limited {
            quota.report_to(&self.urgent);
            let counts = by_caller.remove(name).unwrap_or_default();
            quota.learn(limit, SystemTime::now(), &counts, count);
        }
        Ok(())
    }
}
