//! One upstream call of a split, from its wait for a turn until its outcomes are on disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use tokio::sync::mpsc;

use super::plan::SplitItem;
use crate::dataverse::pack::{self, AfterFailure};
use crate::jobs::request::JobRequest;
use crate::jobs::run::handle::{Delivery, Run};
use crate::pack::bulk::{self, CommonFault};
use crate::pack::{BatchProbe, Judge, Outcome, batch};
use crate::pool::{Call, Failure, Pool, StreamedAnswer};
use crate::protocol::Protocol;
use crate::store::{ItemState, OnError};
use crate::wire::Repeat;

/// What all the calls of a split have in common.
pub struct Recipe {
    pub request: JobRequest,
    pub protocol: Protocol,
    pub packing: Packing,
}

pub enum Packing {
    /// Each item is a call of its own.
    None,
    Batch(Box<BatchProbe>, AfterFailure),
    /// The items are the `Targets` of a bulk message.
    Bulk,
}

pub struct BatchCall {
    pub run: Arc<Run>,
    pub recipe: Arc<Recipe>,
    pub pool: Arc<Pool>,
    /// Not empty.
    pub items: Vec<SplitItem>,
}

pub enum ItemResult {
    Ended(ItemState),
    Again,
    /// Halve the batch and resend it.
    Divide,
}

pub struct BatchResult {
    pub items: Vec<(SplitItem, ItemResult)>,
    /// The call's duration and the size of its answers, if all its items ran.
    pub measured: Option<(Duration, u64)>,
    pub common_fault: Option<CommonFault>,
}

impl BatchCall {
    /// Tells `turn_taken`, just once, how long the call waited.
    pub async fn run(self, turn_taken: mpsc::Sender<Duration>) -> BatchResult {
        let (run, count) = (&self.run, self.items.len());
        let Some(call) = run.stop.run_until_cancelled(self.call()).await else {
            let _ = turn_taken.try_send(Duration::ZERO);
            let items = self
                .items
                .into_iter()
                .map(|item| (item, ItemResult::Again))
                .collect();
            return BatchResult {
                items,
                measured: None,
                common_fault: None,
            };
        };
        let judge = Judge::of(self.recipe.protocol, &call);
        let indexes = self.items.iter().map(|item| item.index).collect();
        let (mut since, mut turn_taken) = (Instant::now(), Some(turn_taken));
        // The channel has room for every call that waits.
        let mut stop_waiting = |waited| turn_taken.take().map(|it| it.try_send(waited));
        let on_turn = |waited| {
            since = Instant::now();
            stop_waiting(waited);
        };
        let delivery = run
            .deliver(
                &self.pool,
                call,
                &self.recipe.request.public_base,
                indexes,
                on_turn,
            )
            .await;
        let was_started = matches!(delivery, Delivery::Sent(_));
        let (outcomes, common_fault) = match delivery {
            Delivery::Sent(result) => self.outcomes(judge, result).await,
            Delivery::Unsent(failure) => (Some(vec![judge.failure(failure).await; count]), None),
            Delivery::Stopped => (Some(vec![Outcome::NotReached; count]), None),
        };
        let took = since.elapsed();

        let unended = if outcomes.is_some() {
            ItemState::Pending
        } else {
            ItemState::Unconfirmed
        };
        let outcomes = outcomes.unwrap_or_else(|| vec![Outcome::NotReached; count]);
        let (mut rows, mut items) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let (mut pause, mut answer_bytes) = (Duration::ZERO, 0);
        for (mut item, outcome) in self.items.into_iter().zip(outcomes) {
            let again = match outcome {
                Outcome::Divide => ItemResult::Divide,
                _ => ItemResult::Again,
            };
            let (row, result) = match run.settle(&mut item.retries, outcome).await {
                Ok((state, answer)) => {
                    if state != ItemState::Succeeded && run.job.on_error() == OnError::Stop {
                        run.stop.cancel();
                    }
                    answer_bytes += answer.body.len();
                    ((item.index, state, Some(answer)), ItemResult::Ended(state))
                }
                Err(asked) => {
                    pause = pause.max(asked);
                    ((item.index, unended, None), again)
                }
            };
            rows.push(row);
            items.push((item, result));
        }
        let all_ran = rows.iter().all(|(_, state, _)| *state != unended);
        run.conclude(was_started, rows).await;
        // A call that never had its turn counts as waiting until here, so an outage slows the whole split.
        if !pause.is_zero() {
            run.pause(pause).await;
        }
        stop_waiting(Duration::ZERO);
        BatchResult {
            items,
            measured: all_ran.then_some((took, answer_bytes)),
            common_fault,
        }
    }

    async fn call(&self) -> Call {
        let (
            Recipe {
                request,
                protocol,
                packing,
            },
            first,
        ) = (&*self.recipe, &self.items[0]);
        let alone = request.call(
            *protocol,
            &self.run.job.caller,
            first.target.clone(),
            first.body.clone(),
        );
        match packing {
            Packing::Batch(probe, after_failure) if self.items.len() > 1 => {
                let pool = self.pool.config();
                let mut headers = batch::part_headers(&alone, &pool);
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                let items = self.items.iter().map(|item| pack::Item {
                    method: &alone.method,
                    headers: &headers,
                    target: item.target.as_str(),
                    body: item.body_in_memory(),
                });
                batch::pack(
                    &alone,
                    &pool,
                    probe.batch().clone(),
                    &items.collect::<Vec<_>>(),
                    *after_failure,
                )
            }
            Packing::Bulk if first.body.in_memory().is_none() => bulk::pack_large_row(alone).await,
            Packing::Bulk => bulk::pack(alone, &self.rows()),
            _ => alone,
        }
    }

    fn rows(&self) -> Vec<&[u8]> {
        self.items.iter().map(SplitItem::body_in_memory).collect()
    }

    /// One for each item, unless a drain began before they could be confirmed.
    async fn outcomes(
        &self,
        judge: Judge,
        result: Result<StreamedAnswer, Failure>,
    ) -> (Option<Vec<Outcome>>, Option<CommonFault>) {
        match &self.recipe.packing {
            Packing::Batch(probe, _) if self.items.len() > 1 => {
                (self.of_batch(probe, judge, result).await, None)
            }
            Packing::Bulk => {
                let (outcomes, common_fault) = bulk::unpack(judge, &self.rows(), result).await;
                (Some(outcomes), common_fault)
            }
            _ => (Some(vec![judge.alone(result).await]), None),
        }
    }

    async fn of_batch(
        &self,
        probe: &BatchProbe,
        judge: Judge,
        result: Result<StreamedAnswer, Failure>,
    ) -> Option<Vec<Outcome>> {
        let method = &self.recipe.request.method;
        let operation = |item: &SplitItem| {
            judge
                .protocol
                .operation(method, item.target.as_str(), judge.repeat)
        };
        let operations: Vec<_> = self.items.iter().map(operation).collect();
        let unpacked = batch::unpack(judge, &operations, result).await;
        if !unpacked.needs_probe {
            return Some(unpacked.outcomes);
        }
        // The probe needs a turn, and every user may be benched for longer than a drain lasts.
        let lists_successes = tokio::select! {
            biased;
            lists = probe.lists_successes(&self.pool) => lists,
            () = self.run.context.draining.cancelled() => return None,
        };
        Some(match lists_successes {
            true => unpacked.outcomes,
            false => vec![unnamed_stop(judge); operations.len()],
        })
    }
}

/// For the items of a batch that stopped, on a service that may hide the parts that ran.
pub fn unnamed_stop(judge: Judge) -> Outcome {
    match judge.repeat {
        Repeat::Safe => Outcome::Divide,
        Repeat::Never => judge.doubt("its batch stopped at an item that the service does not name"),
    }
}
