//! Puts items in one upstream call, and gives each its own outcome from the answer.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, StatusCode};
use serde_json::json;
use tokio::sync::Semaphore;

use super::backoff::Setback;
use super::outcome::{Judge, Outcome};
use super::plan::SplitItem;
use super::probe::BatchProbe;
use super::reply::{BufferedAnswer, Cut};
use super::request::Request;
use crate::config::PoolConfig;
use crate::dataverse::{Fault, Refusal, bulk, pack};
use crate::pool::{Call, Failure, Pool, Repeat, StreamedAnswer};
use crate::schedule::Cause;
use crate::store::ItemState;

/// The KiB of batch answers that may be taken apart at once.
static UNPACKING: Semaphore = Semaphore::const_new(UNPACKING_KIB as usize);
const UNPACKING_KIB: u32 = 16 << 10;

#[derive(Debug)]
pub enum Packing {
    /// Each item is a call of its own.
    None,
    Batch(Box<BatchProbe>, pack::OnError),
    /// The items are the `Targets` of a bulk message.
    Bulk,
}

impl Packing {
    /// `pieces` is not empty.
    pub fn call(
        &self,
        request: &Request,
        caller: &str,
        pool: &PoolConfig,
        pieces: &[SplitItem],
    ) -> Call {
        let first = &pieces[0];
        let mut call = request.call(caller, first.target.clone(), first.body.clone().into());
        match self {
            Self::Batch(probe, on_error) if pieces.len() > 1 => {
                let items = pieces.iter().map(|piece| pack::Item {
                    target: piece.target.as_str(),
                    body: &piece.body,
                });
                let items: Vec<_> = items.collect();
                let packed = pack::pack(
                    pool.url.as_str(),
                    &call.method,
                    &call.headers,
                    &items,
                    *on_error,
                );
                (call.method, call.target) = (Method::POST, probe.batch().clone());
                (call.headers, call.body) = (packed.headers, Bytes::from(packed.body).into());
            }
            Self::Bulk => {
                bulk::prepare(&mut call.headers);
                let targets = bulk::targets(pieces.iter().map(|piece| &piece.body[..]));
                call.body = Bytes::from(targets).into();
            }
            _ => {}
        }
        call
    }

    /// One outcome for each of the `count` items that the call carried.
    pub async fn outcomes(
        &self,
        judge: Judge,
        pool: &Arc<Pool>,
        count: usize,
        result: Result<StreamedAnswer, Failure>,
    ) -> Vec<Outcome> {
        let result = match (self, result) {
            (Self::Batch(..), Err(Failure::PartlyExecuted(answer))) if count > 1 => Ok(*answer),
            (Self::Batch(..), result) if count > 1 => result,
            (Self::Bulk, Err(Failure::PartlyExecuted(answer))) => Ok(*answer),
            (Self::Bulk, result) => result,
            (_, result) => return vec![judge.call(result).await],
        };
        match (self, judge.receive(result).await) {
            (_, Err(outcome)) => vec![outcome; count],
            (Self::Batch(probe, _), Ok((reply, cut))) => {
                let outcomes = from_batch(judge, count, reply, cut).await;
                let one_part = matches!(outcomes[1], Outcome::NotReached);
                if one_part && !probe.is_complete(pool).await {
                    let why = "its batch stopped at an item that the service does not name";
                    return match judge.repeat {
                        Repeat::Safe => vec![Outcome::Divide; count],
                        Repeat::Never => vec![judge.doubt(why.into()).await; count],
                    };
                }
                outcomes
            }
            (_, Ok((_, Some(cut)))) => vec![judge.cut(&cut).await; count],
            (_, Ok((reply, None))) => from_bulk(judge, count, reply).await,
        }
    }
}

async fn from_batch(
    judge: Judge,
    count: usize,
    reply: BufferedAnswer,
    cut: Option<Cut>,
) -> Vec<Outcome> {
    let kibibytes = (reply.body.len() >> 10).min(UNPACKING_KIB.into());
    let _room = UNPACKING.acquire_many(kibibytes as u32).await;
    let Some(batch) = pack::BatchAnswer::read(&reply.headers, &reply.start(usize::MAX).await)
    else {
        // An answer about the batch as a whole. Only a refusal shows that no part ran.
        let outcome = match reply.status.as_u16() {
            401 | 403 | 429 => judge.reply(reply).await,
            400..=499 => Outcome::Divide,
            _ => {
                judge
                    .doubt(format!(
                        "a batch was answered {} without its parts",
                        reply.status
                    ))
                    .await
            }
        };
        return vec![outcome; count];
    };
    let matched = batch.parts.len() <= count;
    let stopped = batch.complete
        && batch
            .parts
            .last()
            .is_some_and(|last| !last.status.is_success());
    let mut outcomes = Vec::with_capacity(count);
    for part in batch.parts.into_iter().filter(|_| matched) {
        let now = std::time::SystemTime::now();
        outcomes.push(
            match Refusal::classify("", part.status, &part.headers, &part.body, now) {
                // The pool's bench is all the pause that it needs: another user can take it at once.
                Some(Refusal::Throttled(throttle))
                    if !matches!(throttle.cause, Cause::User | Cause::Environment) =>
                {
                    Outcome::Later(Setback::Refused(None), part.into())
                }
                _ => judge.reply(part.into()).await,
            },
        );
    }
    if outcomes.len() < count {
        let rest = match cut {
            _ if matched && stopped => Outcome::NotReached,
            Some(Cut::TooLarge) if judge.repeat == Repeat::Safe => Outcome::Divide,
            Some(cut) => judge.cut(&cut).await,
            None => {
                judge
                    .doubt("the answer to its batch has no part for this item".into())
                    .await
            }
        };
        outcomes.resize(count, rest);
    }
    outcomes
}

async fn from_bulk(judge: Judge, count: usize, reply: BufferedAnswer) -> Vec<Outcome> {
    let body = reply.start(Refusal::BODY_LIMIT).await;
    let written = |reply| Outcome::Ended(ItemState::Succeeded, reply);
    let no_content = BufferedAnswer {
        status: StatusCode::NO_CONTENT,
        headers: Default::default(),
        body: Default::default(),
    };
    if reply.status.is_success() {
        // Each item gets the answer that it would have had alone.
        let own = |id| written(BufferedAnswer::json(reply.status, &json!({ "Ids": [id] })));
        return match bulk::created_ids(&body, count) {
            Some(ids) => ids.into_iter().map(own).collect(),
            None => vec![written(no_content); count],
        };
    }
    let rows = match bulk::Failure::read(&body, count) {
        bulk::Failure::Partial(rows) => rows,
        bulk::Failure::Unknown => {
            let why = "a bulk message partly succeeded, and does not say for which rows";
            return vec![judge.doubt(why.into()).await; count];
        }
        // Only the service's own error shows a rollback.
        bulk::Failure::Whole
            if reply.status.is_server_error() && Fault::read(&body).code.is_none() =>
        {
            let why = format!("a bulk message was answered {}", reply.status);
            return vec![judge.doubt(why).await; count];
        }
        bulk::Failure::Whole => {
            return match judge.reply(reply).await {
                Outcome::Ended(ItemState::Failed, _) if count > 1 => vec![Outcome::Divide; count],
                outcome => vec![outcome; count],
            };
        }
    };
    let mut outcomes = Vec::with_capacity(count);
    for row in rows {
        outcomes.push(match row {
            None => written(no_content.clone()),
            Some(status) => {
                let message =
                    format!("the service answered {status} for this row of a bulk message");
                let error = json!({ "error": { "code": "", "message": message } });
                judge.reply(BufferedAnswer::json(status, &error)).await
            }
        });
    }
    outcomes
}
