//! Returns held jobs to the queue once the configuration gives them what they need.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::jobs::context::Context;
use crate::jobs::needs::Needs;
use crate::store::{Job, Result, Store};

/// A reload is seen at once. This covers for a job that another replica held under older settings.
const REVIEW_EVERY: Duration = Duration::from_secs(2);

pub async fn review(store: &Store, config: &Config) -> Result<()> {
    for pool in &config.pools {
        let mut after = None;
        loop {
            let held = store.held_jobs(&pool.name, after).await?;
            let Some(last) = held.last() else { break };
            after = Some(last.id);
            let may_run =
                |job: &&Job| Needs::of(job).is_none_or(|needs| needs.check(config, job).is_ok());
            let freed: Arc<[_]> = held.iter().filter(may_run).map(|job| job.id).collect();
            if !freed.is_empty() {
                store.requeue(freed).await?;
            }
        }
    }
    Ok(())
}

pub async fn keep_reviewing(context: Arc<Context>) {
    loop {
        let began = Instant::now();
        if context.store.is_reachable() {
            // The store reports its own trouble.
            let _ = review(&context.store, &context.config.load_full()).await;
        }
        // Reading many held jobs takes time, and must stay a small part of the store's work.
        tokio::time::sleep(REVIEW_EVERY.max(began.elapsed() * 50)).await;
    }
}
