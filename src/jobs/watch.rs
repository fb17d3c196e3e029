//! Keeps the overview, the gauges and the log in step with the store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use super::overview::Overview;
use crate::store::{ItemState, Result};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub async fn keep_overview(context: Arc<Context>) {
    loop {
        let began = Instant::now();
        context
            .metrics
            .store_up
            .set(context.store.is_reachable().into());
        if let Ok(overview) = Overview::read(&context.store).await {
            show(&context, overview.into());
        }
        // Counting a long queue takes time, and must stay a small part of the store's work.
        tokio::time::sleep((began.elapsed() * 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

fn show(context: &Context, now: Arc<Overview>) {
    let (before, config) = (context.overview.swap(now.clone()), context.config.load());
    let with_jobs = before
        .backlogs
        .iter()
        .chain(&now.backlogs)
        .map(|it| &*it.pool);
    for pool in with_jobs.chain(config.pools.iter().map(|it| &*it.name)) {
        let backlog = now.backlogs.iter().find(|it| it.pool == pool);
        context.metrics.set_backlog(pool, backlog);
    }
}

/// Logs the unknown outcomes that a crash or a restore has caused.
pub async fn keep_reporting(context: Arc<Context>) {
    loop {
        // The store reports its own trouble.
        if report_some(&context).await.unwrap_or_default() == 0 {
            tokio::time::sleep(SHORTEST_PAUSE).await;
        }
    }
}

async fn report_some(context: &Context) -> Result<usize> {
    let jobs = context.store.take_unreported().await?;
    for (job, items) in &jobs {
        context
            .metrics
            .ended(&job.pool, ItemState::Unknown, *items as usize);
        let log = context.log(job);
        log.unknown(*items);
        if job.is_finished() {
            log.ended(job.state(), job.counts());
        }
    }
    Ok(jobs.len())
}
