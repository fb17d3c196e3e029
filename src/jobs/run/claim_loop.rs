//! Takes queued jobs from the store as there is room for them.
//!
//! Each caller's tickets, and each caller's splits, have a lane of their own in each pool. A lane
//! holds a bounded number of jobs in memory, so a long one delays no other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};
use tracing::error;

use super::handle::Run;
use super::{holds, single};
use crate::config::Config;
use crate::jobs::adopt;
use crate::jobs::context::Context;
use crate::jobs::request::JobRequest;
use crate::jobs::split::fanout;
use crate::protocol::Protocol;
use crate::store::{self, Claimed, Kind, Lane, Store, StoredBody, Topic};

/// Covers for a lost signal.
const SLOW_POLL: Duration = Duration::from_secs(1);
/// How long a job that this replica cannot run stays with it, so that it is not claimed in a tight loop.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(30);
const SPLITS_A_LANE: usize = 8;
/// Beyond the pool's slots, so that a slot never waits for the store.
const SPARE_TICKETS: usize = 128;
const LARGEST_CLAIM: usize = 256;

pub async fn run(context: Arc<Context>) {
    let mut work = context.store.subscribe(Topic::Work);
    let mut poll = interval(SLOW_POLL);
    poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut runs = JoinSet::<Lane>::new();
    let mut load = HashMap::<Lane, usize>::new();
    let (mut more, mut reviewed) = (false, None::<Arc<Config>>);
    while !context.draining.is_cancelled() {
        let mut ended = None;
        tokio::select! {
            () = async {}, if more => {}
            _ = work.changed() => {}
            _ = poll.tick() => {}
            () = context.reloaded.notified() => {}
            Some(run) = runs.join_next() => ended = Some(run),
            () = context.draining.cancelled() => break,
        }
        work.mark_unchanged();
        let ended = ended
            .into_iter()
            .chain(std::iter::from_fn(|| runs.try_join_next()));
        for lane in ended.flatten() {
            load.entry(lane).and_modify(|running| *running -= 1);
        }
        // Held jobs get their places back before later ones are claimed.
        let config = context.config.load_full();
        if !reviewed.as_ref().is_some_and(|it| Arc::ptr_eq(it, &config)) {
            more = false;
            if !context.store.is_reachable() || review(&context.store, &config).await.is_err() {
                continue;
            }
            reviewed = Some(config.clone());
        }
        let claimed = claim(&context, &load).await;
        more = claimed.len() >= LARGEST_CLAIM;
        for Claimed { claim, job, input } in claimed {
            let lane = job.lane();
            *load.entry(lane.clone()).or_default() += 1;
            let (run, config) = (
                Run::new(&context, claim, job, context.draining.child_token()),
                config.clone(),
            );
            let mut running =
                Box::pin(async move { run.guarding(run_queued(&run, input, config)).await });
            // Its first step takes it into the pool's queue. Tasks would get there in any order.
            let has_ended = poll!(&mut running).is_ready();
            runs.spawn(async move {
                if !has_ended {
                    running.await;
                }
                lane
            });
        }
    }
    while runs.join_next().await.is_some() {}
}

async fn review(store: &Store, config: &Config) -> store::Result<()> {
    adopt::pools(store, config).await?;
    holds::review(store, config).await
}

/// Runs a job to its end, or to a clean point and then back into the store. `config` is the one
/// under which it was claimed: a later one has not yet freed the held jobs that come before it.
async fn run_queued(run: &Arc<Run>, input: StoredBody, config: Arc<Config>) {
    let needs = run
        .read(|| adopt::needs_of(run.store(), &config, &run.job))
        .await;
    match (JobRequest::decode(&run.job.request), needs) {
        (Some(mut request), Some(Some(needs))) => {
            if run.job.needs.is_none() {
                let _ = run.store().set_needs(run.job.id, needs.encode()).await;
            }
            let needs = run.keep_to(needs);
            if run.may_send(&config, None)
                && let Some(pool) = run.pool()
            {
                needs.impose_user(Protocol::of(&pool.config()), &mut request.headers);
                match run.job.kind {
                    Kind::Call => single::run(run, &request, &input).await,
                    Kind::Split => Box::pin(fanout::run(run, request, input)).await,
                };
            }
        }
        (_, None) => {}
        _ => {
            error!(job = %run.job.id, "this version cannot read the job, and leaves it in the queue");
            run.pause(UNREADABLE_PAUSE).await;
        }
    }
    run.put_down().await;
}

async fn claim(context: &Context, load: &HashMap<Lane, usize>) -> Vec<Claimed> {
    let store = &context.store;
    if !store.is_reachable() {
        return Vec::new();
    }
    let (mut serial, mut parallel) = (HashSet::new(), Vec::new());
    for lane in store.lanes().await.unwrap_or_default() {
        // The jobs of a pool that is paused, or has left the configuration, wait for it to return.
        let Some(pool) = context
            .pools
            .get(&lane.pool)
            .filter(|it| !it.config().paused)
        else {
            continue;
        };
        if pool.config().is_serial() {
            serial.insert(lane.pool);
            continue;
        }
        let most = match lane.kind {
            Kind::Call => pool.capacity() + SPARE_TICKETS,
            Kind::Split => SPLITS_A_LANE,
        };
        let room = most.saturating_sub(load.get(&lane).copied().unwrap_or_default());
        if room > 0 {
            parallel.push(store.claim(lane, room.min(LARGEST_CLAIM) as u32));
        }
    }
    serial.retain(|pool| {
        load.iter()
            .all(|(lane, &running)| lane.pool != *pool || running == 0)
    });
    let serial = serial.into_iter().map(|pool| store.claim_in_order(pool));
    let (serial, parallel) = tokio::join!(join_all(serial), join_all(parallel));
    serial
        .into_iter()
        .chain(parallel)
        .flatten()
        .flatten()
        .collect()
}

/// Stops the runs of jobs that were cancelled or taken over, which would else notice only at their next turn.
pub async fn stop_lost_runs(context: Arc<Context>) {
    let mut cancelled = context.store.subscribe(Topic::Cancelled);
    loop {
        let signalled = tokio::time::timeout(SLOW_POLL, cancelled.changed())
            .await
            .is_ok();
        // Listed first: a run that starts later may be missing from the store's answer.
        let runs = context.running();
        if !runs.is_empty()
            && (signalled || context.store.is_shared())
            && let Ok(live) = context.store.live_claims().await
        {
            let live = HashSet::<_>::from_iter(live);
            let lost = runs.iter().filter(|run| !live.contains(&run.claim));
            lost.for_each(|run| run.stop.cancel());
        }
    }
}
