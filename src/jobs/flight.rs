//! One upstream call of a split, from its wait for a turn until its outcomes are on disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::outcome::{Judge, Outcome};
use super::packing::Packing;
use super::plan::Piece;
use super::request::Request;
use super::run::{Delivery, Run};
use crate::pool::Pool;
use crate::store::{Item, ItemState, OnError, Step};

/// What all the flights of a split have in common.
pub struct Route {
    pub request: Request,
    pub packing: Packing,
}

pub struct Flight {
    run: Arc<Run>,
    route: Arc<Route>,
    pool: Arc<Pool>,
    pieces: Vec<Piece>,
    pub bytes: usize,
}

pub enum Fate {
    Ended(ItemState),
    Again,
    /// To be sent again, in smaller company.
    Suspect,
}

pub struct Landing {
    pub pieces: Vec<(Piece, Fate)>,
    pub bytes: usize,
    /// The call's duration and the size of its answers, if all its items ran.
    pub measured: Option<(Duration, u64)>,
}

impl Flight {
    /// `pieces` is not empty.
    pub fn new(run: Arc<Run>, route: Arc<Route>, pool: Arc<Pool>, pieces: Vec<Piece>) -> Self {
        let bytes = pieces.iter().map(Piece::bytes).sum();
        Self {
            run,
            route,
            pool,
            pieces,
            bytes,
        }
    }

    /// Tells `turn_taken`, just once, how long the call waited.
    pub async fn fly(self, turn_taken: mpsc::Sender<Duration>) -> Landing {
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
        // The channel has room for every flight that waits.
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
                Fate::Suspect
            } else {
                Fate::Again
            };
            let (item, fate) = match outcome.settle(&mut piece.backoff) {
                Ok((state, reply)) => {
                    if state != ItemState::Succeeded && run.job.on_error() == OnError::Stop {
                        run.stop.cancel();
                    }
                    answer_bytes += reply.body.len();
                    (
                        run.ended(piece.index, state, &reply).await,
                        Fate::Ended(state),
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
        // A flight that never had its turn counts as waiting until here, so an outage slows the whole split.
        if !pause.is_zero() {
            run.pause(pause).await;
        }
        stop_waiting(Duration::ZERO);
        Landing {
            pieces: fates,
            bytes,
            measured: all_ran.then_some((took, answer_bytes)),
        }
    }
}
