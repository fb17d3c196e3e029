//! Running a job that is one call.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::handle::{Delivery, Run};
use super::retries::Retries;
use crate::jobs::context::LOADED_MIB;
use crate::jobs::request::JobRequest;
use crate::jobs::stored;
use crate::pack::{Judge, Outcome, Setback};
use crate::pool::{Call, Pool};
use crate::protocol::Protocol;
use crate::store::{ItemState, Step, StoredBody};
use crate::wire::{Code, Payload, Target};

/// Each loaded body may be an open file, so none counts for less.
const LEAST_MIB: u64 = 4;

/// Returns nothing if the run stopped first.
pub async fn run(run: &Run, request: &JobRequest, input: &StoredBody) -> Option<()> {
    let (body, _room) = load(run, input).await?;
    let mut retries = Retries::default();
    loop {
        let pool = run.pool()?;
        let protocol = request.protocol(&pool.config());
        let (outcome, was_started) =
            match Target::parse(&request.target).and_then(|it| protocol.admit(it)) {
                Ok(target) => {
                    let call = request.call(protocol, &run.job.caller, target, body.clone());
                    attempt(run, &pool, call, &request.public_base).await?
                }
                Err(error) => (
                    Outcome::Failed(Code::BadRequest.because(error).into()),
                    false,
                ),
            };
        match run.settle(&mut retries, outcome).await {
            Ok((state, answer)) => {
                run.conclude(was_started, vec![(0, state, Some(answer))])
                    .await;
                return Some(());
            }
            Err(pause) => {
                run.conclude(was_started, vec![(0, ItemState::Pending, None)])
                    .await;
                run.pause(pause).await;
            }
        }
    }
}

/// Runs a call whose caller waits, as a direct call would run, and keeps its answer for repeats.
/// The caller also learns whether the call was sent.
pub async fn attend(
    run: &Run,
    pool: &Arc<Pool>,
    call: Call,
    public_base: &Arc<str>,
    caller: oneshot::Sender<(Response, bool)>,
) {
    // Else it was cancelled or taken over, and the caller follows the job as a repeat would.
    let Some((outcome, was_started)) = attempt(run, pool, call, public_base).await else {
        return;
    };
    let was_sent = !matches!(outcome, Outcome::Later(Setback::NotSent, _));
    let (state, answer) = match outcome {
        Outcome::Later(_, answer) => (None, answer),
        ended => match Retries::default().settle(ended) {
            Ok((state, answer)) => (Some(state), answer),
            Err(_) => return,
        },
    };
    let mut keep = pin!(async {
        match state {
            Some(state) => {
                run.conclude(was_started, vec![(0, state, Some(answer.clone()))])
                    .await
            }
            // Nothing was executed that may not run again, so the key is freed.
            None => run.record(Step::Discard).await,
        }
    });
    // A repeat should find the answer, but a store in trouble must not withhold it.
    let kept = tokio::time::timeout(Duration::from_secs(2), &mut keep).await;
    let _ = caller.send((answer.clone().into_response(), was_sent));
    if kept.is_err() {
        keep.await;
    }
}

/// The outcome, and whether the call was recorded as started.
async fn attempt(
    run: &Run,
    pool: &Arc<Pool>,
    call: Call,
    public_base: &Arc<str>,
) -> Option<(Outcome, bool)> {
    let judge = Judge::of(Protocol::of(&pool.config()), &call);
    match run.deliver(pool, call, public_base, [0].into(), drop).await {
        Delivery::Sent(result) => Some((judge.alone(result).await, true)),
        Delivery::Unsent(failure) => Some((judge.failure(failure).await, false)),
        Delivery::Stopped => None,
    }
}

async fn load(run: &Run, input: &StoredBody) -> Option<(Payload, Option<OwnedSemaphorePermit>)> {
    if let StoredBody::Inline(bytes) = input {
        return Some((bytes.clone().into(), None));
    }
    let mebibytes = (input.size() >> 20).clamp(LEAST_MIB, LOADED_MIB as u64);
    let room = run
        .context
        .room_for_bodies(&run.job.pool)
        .acquire_many_owned(mebibytes as u32);
    let room = run.stop.run_until_cancelled(room).await?.ok();
    let body = run
        .stop
        .run_until_cancelled(stored::load(run.store(), input))
        .await?;
    Some((body.ok()?, room))
}
