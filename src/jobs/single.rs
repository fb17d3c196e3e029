//! Running a job that is one call.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::backoff::{Backoff, Setback};
use super::outcome::{Judge, Outcome};
use super::reply::BufferedAnswer;
use super::request::Request;
use super::run::{Delivery, Run};
use crate::pool::{Call, Pool};
use crate::store::{Item, ItemState, Step, StoredBody};
use crate::wire::{Code, Payload, Spool, Target};

/// How many MiB of large bodies a pool's jobs may have out of the store, waiting to be sent.
pub const LOADED_MIB: usize = 1024;
/// Each may be an open file, so none counts for less.
const LEAST_MIB: u64 = 4;

/// Returns nothing if the run stopped first.
pub async fn run(run: &Run, request: &Request, input: &StoredBody) -> Option<()> {
    let (body, _room) = load(run, input).await?;
    let mut backoff = Backoff::default();
    loop {
        let pool = run.pool()?;
        let config = pool.config();
        let (outcome, step) = match Target::parse(&request.target, &config) {
            Ok(target) => {
                let call = request.call(&run.job.caller, target, body.clone());
                attempt(run, &pool, call).await?
            }
            Err(error) => {
                let reply = BufferedAnswer::of(Code::BadRequest.because(error)).await;
                (
                    Outcome::Ended(ItemState::Failed, reply),
                    Step::Unsent as Settle,
                )
            }
        };
        match outcome.settle(&mut backoff) {
            Ok((state, reply)) => {
                run.record(step([run.ended(0, state, &reply).await].into()))
                    .await;
                return Some(());
            }
            Err(pause) => {
                run.record(step([Item::unanswered(0, ItemState::Pending)].into()))
                    .await;
                run.pause(pause).await;
            }
        }
    }
}

/// Runs a call whose caller waits, as a direct call would run, and keeps its answer for repeats.
pub async fn attend(run: &Run, pool: &Arc<Pool>, call: Call, caller: oneshot::Sender<Response>) {
    let (reply, step) = match attempt(run, pool, call).await {
        Some((Outcome::Ended(state, reply), step)) => (reply, Some((state, step))),
        // Nothing was executed that may not run again, so the key is freed.
        Some((Outcome::Later(_, reply), _)) => (reply, None),
        // Cancelled or taken over: the caller follows the job as a repeat would.
        _ => return,
    };
    let mut keep = std::pin::pin!(async {
        let step = match step {
            Some((state, step)) => step([run.ended(0, state, &reply).await].into()),
            None => Step::Discard,
        };
        run.record(step).await;
    });
    // A repeat should find the answer, but a store in trouble must not withhold it.
    let kept = tokio::time::timeout(Duration::from_secs(2), &mut keep).await;
    let _ = caller.send(reply.clone().into_response());
    if kept.is_err() {
        keep.await;
    }
}

/// The kind of step that records an attempt's outcome.
type Settle = fn(Arc<[Item]>) -> Step;

async fn attempt(run: &Run, pool: &Arc<Pool>, call: Call) -> Option<(Outcome, Settle)> {
    let judge = Judge::new(call.repeat, &pool.config(), call.target.as_str());
    match run.deliver(pool, call, [0].into(), drop).await {
        Delivery::Sent(result) => Some((judge.call(result).await, Step::Sent)),
        Delivery::Unsent(failure) => Some((judge.call(Err(failure)).await, Step::Unsent)),
        Delivery::Stopped => None,
    }
}

async fn load(run: &Run, input: &StoredBody) -> Option<(Payload, Option<OwnedSemaphorePermit>)> {
    if let StoredBody::Inline(bytes) = input {
        return Some((bytes.clone().into(), None));
    }
    let mebibytes = (input.size() >> 20).clamp(LEAST_MIB, LOADED_MIB as u64);
    let room = run
        .shared
        .room_for_bodies(&run.job.pool)
        .acquire_many_owned(mebibytes as u32);
    let room = run.stop.run_until_cancelled(room).await?.ok();
    let (mut spool, mut backoff) = (Spool::default(), Backoff::default());
    while spool.written() < input.size() {
        let piece = run
            .read(|| run.store().piece(input, spool.written()))
            .await?;
        if let Err(error) = spool.write(piece).await {
            tracing::warn!(job = %run.job.id, %error, "no room for a job's body; it waits");
            spool = Spool::default();
            run.pause(backoff.after(Setback::Refused(None))?).await;
        }
    }
    Some((spool.finish(), room))
}
