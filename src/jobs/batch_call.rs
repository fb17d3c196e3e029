//! One upstream call of a split, from its wait for a turn until its outcomes are on disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::outcome::{Judge, Outcome};
use super::packing::Packing;
use super::plan::SplitItem;
use super::request::Request;
use super::run::{Delivery, Run};
use crate::pool::Pool;
use crate::store::{Item, ItemState, OnError, Step};

/// What all the calls of a split have in common.
pub struct Route {
    pub request: Request,
    pub packing: Packing,
}

pub struct BatchCall {
    run: Arc<Run>,
    route: Arc<Route>,
    pool: Arc<Pool>,
    pieces: Vec<SplitItem>,
    pub bytes: usize,
}

pub enum ItemResult {
    Ended(ItemState),
    Again,
    /// To be sent again, in smaller company.
    Suspect,
}

pub struct BatchResult {
    pub pieces: Vec<(SplitItem, ItemResult)>,
    pub bytes: usize,
    /// The call's duration and the size of its answers, if all its items ran.
    pub measured: Option<(Duration, u64)>,
}

impl BatchCall {
    /// `pieces` is not empty.
    pub fn new(run: Arc<Run>, route: Arc<Route>, pool: Arc<Pool>, pieces: Vec<SplitItem>) -> Self {
        let bytes = pieces.iter().map(SplitItem::bytes).sum();
        Self {
            run,
            route,
            pool,
            pieces,
            bytes,
        }
    }

    /// Tells `turn_taken`, just once, how long the call waited.
    pub async fn run(self, turn_taken: mpsc::Sender<Duration>) -> BatchResult {
        let Self {
            run,
            route,
            pool,
            pieces,
            bytes,
        } = self;
        let (config, count) = (pool.config(), pieces.len());
        let call = route
            .packing
            .call(&route.request, &run.job.caller, &config, &pieces);
        let indexes = pieces.iter().map(|piece| piece.index).collect();

        let (mut since, mut turn_taken) = (Instant::now(), Some(turn_taken));
        // The channel has room for every call that waits.
        let mut stop_waiting = |waited| turn_taken.take().map(|it| it.try_send(waited));
        let on_turn = |waited| {
            since = Instant::now();
            stop_waiting(waited);
        };
        let delivery = run.deliver(&pool, call, indexes, on_turn).await;
        let judge = Judge::new(route.request.repeat, &config, &route.request.target);
        let (outcomes, step): (_, fn(_) -> _) = match delivery {
            Delivery::Sent(result) => (
                route.packing.outcomes(judge, &pool, count, result).await,
                Step::Sent,
            ),
            Delivery::Unsent(failure) => {
                (vec![judge.call(Err(failure)).await; count], Step::Unsent)
            }
            Delivery::Stopped => (vec![Outcome::NotReached; count], Step::Unsent),
        };
        let took = since.elapsed();

        let (mut items, mut fates) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let (mut pause, mut answer_bytes) = (Duration::ZERO, 0);
        for (mut piece, outcome) in pieces.into_iter().zip(outcomes) {
            let retry = if matches!(outcome, Outcome::Divide) {
                ItemResult::Suspect
            } else {
                ItemResult::Again
            };
            let (item, fate) = match outcome.settle(&mut piece.backoff) {
                Ok((state, reply)) => {
                    if state != ItemState::Succeeded && run.job.on_error() == OnError::Stop {
                        run.stop.cancel();
                    }
                    answer_bytes += reply.body.len();
                    (
                        run.ended(piece.index, state, &reply).await,
                        ItemResult::Ended(state),
                    )
                }
                Err(asked) => {
                    pause = pause.max(asked);
                    (Item::unanswered(piece.index, ItemState::Pending), retry)
                }
            };
            items.push(item);
            fates.push((piece, fate));
        }
        let all_ran = items.iter().all(|item| item.state != ItemState::Pending);
        run.record(step(items.into())).await;
        // A call that never had its turn counts as waiting until here, so an outage slows the whole split.
        if !pause.is_zero() {
            run.pause(pause).await;
        }
        stop_waiting(Duration::ZERO);
        BatchResult {
            pieces: fates,
            bytes,
            measured: all_ran.then_some((took, answer_bytes)),
        }
    }
}
