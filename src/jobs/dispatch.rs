//! Takes queued jobs from the store as there is room for them.
//!
//! Each caller's tickets, and each caller's splits, have a lane of their own in each pool. A lane
//! holds a bounded number of jobs in memory, so a long one delays no other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use super::Shared;
use super::run::Run;
use crate::store::{Claimed, Kind, Lane, Topic};

/// Covers for a lost signal.
const SLOW_POLL: Duration = Duration::from_secs(1);
const SPLITS_A_LANE: usize = 8;
/// Beyond the pool's slots, so that a slot never waits for the store.
const SPARE_TICKETS: usize = 128;
const LARGEST_CLAIM: usize = 256;

pub(super) async fn dispatch(shared: Arc<Shared>) {
    let mut work = shared.store.subscribe(Topic::Work);
    let mut poll = interval(SLOW_POLL);
    poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut runs = JoinSet::<Lane>::new();
    let mut load = HashMap::<Lane, usize>::new();
    let mut more = false;
    while !shared.draining.is_cancelled() {
        let mut ended = None;
        tokio::select! {
            () = async {}, if more => {}
            _ = work.changed() => {}
            _ = poll.tick() => {}
            Some(run) = runs.join_next() => ended = Some(run),
            () = shared.draining.cancelled() => break,
        }
        work.mark_unchanged();
        let ended = ended
            .into_iter()
            .chain(std::iter::from_fn(|| runs.try_join_next()));
        for lane in ended.flatten() {
            load.entry(lane).and_modify(|running| *running -= 1);
        }
        let claimed = claim(&shared, &load).await;
        more = claimed.len() >= LARGEST_CLAIM;
        for claimed in claimed {
            let lane = claimed.job.lane();
            *load.entry(lane.clone()).or_default() += 1;
            let run = Run::start(
                &shared,
                claimed.claim,
                claimed.job,
                shared.draining.child_token(),
            );
            runs.spawn(async move {
                run.queued(&claimed.request, claimed.input).await;
                lane
            });
        }
    }
    while runs.join_next().await.is_some() {}
}

async fn claim(shared: &Shared, load: &HashMap<Lane, usize>) -> Vec<Claimed> {
    let store = &shared.store;
    if !store.is_reachable() {
        return Vec::new();
    }
    let (mut serial, mut parallel) = (HashSet::new(), Vec::new());
    for lane in store.lanes().await.unwrap_or_default() {
        // The jobs of a pool that has left the configuration wait for it to return.
        let Some(pool) = shared.pools.get(&lane.pool) else {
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
pub(super) async fn stop_lost_runs(shared: Arc<Shared>) {
    let mut cancelled = shared.store.subscribe(Topic::Cancelled);
    loop {
        let signalled = tokio::time::timeout(SLOW_POLL, cancelled.changed())
            .await
            .is_ok();
        // Listed first: a run that starts later may be missing from the store's answer.
        let runs = shared.runs();
        if !runs.is_empty()
            && (signalled || shared.store.is_shared())
            && let Ok(live) = shared.store.live_claims().await
        {
            let live = HashSet::<_>::from_iter(live);
            let lost = runs.iter().filter(|run| !live.contains(&run.claim));
            lost.for_each(|run| run.stop.cancel());
        }
    }
}
