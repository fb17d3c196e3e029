//! What an exchange with the upstream means for the items that it carried.

use std::time::{Duration, SystemTime};

use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::backoff::{Backoff, Setback};
use super::reply::{BufferedAnswer, Cut};
use crate::config::{PoolConfig, PoolKind};
use crate::dataverse::{Refusal, is_batch, retry_after};
use crate::pool::{Failure, Repeat, Silence};
use crate::store::ItemState;
use crate::wire::Code;

#[derive(Clone, Debug)]
pub enum Outcome {
    Ended(ItemState, BufferedAnswer),
    /// Can be sent again after a pause. The reply stands if it is not.
    Later(Setback, BufferedAnswer),
    /// Never ran, because an earlier item ended its batch.
    NotReached,
    /// Refused along with others, any of which may be the cause.
    Divide,
}

impl Outcome {
    /// How the item ends, or the pause before it is sent again.
    pub fn settle(self, backoff: &mut Backoff) -> Result<(ItemState, BufferedAnswer), Duration> {
        match self {
            Self::Ended(state, reply) => Ok((state, reply)),
            Self::Later(setback, reply) => backoff
                .after(setback)
                .map_or(Ok((ItemState::Failed, reply)), Err),
            Self::NotReached | Self::Divide => Err(Duration::ZERO),
        }
    }
}

/// What is needed to read an answer.
#[derive(Clone, Copy)]
pub struct Judge {
    pub repeat: Repeat,
    /// A deadlock undoes all of the call. In a caller's own `$batch` it undoes one part.
    rolls_back: bool,
}

impl Judge {
    pub fn new(repeat: Repeat, pool: &PoolConfig, target: &str) -> Self {
        let rolls_back = pool.kind == PoolKind::Dataverse && !is_batch(target);
        Self { repeat, rolls_back }
    }

    /// For a call that carried one item as it is.
    pub async fn call(self, result: Result<Response, Failure>) -> Outcome {
        match self.receive(result).await {
            Ok((reply, None)) => self.reply(reply).await,
            Ok((_, Some(cut))) => self.cut(&cut).await,
            Err(outcome) => outcome,
        }
    }

    /// The upstream's answer or, if there is none, the outcome for all the items.
    pub async fn receive(
        self,
        result: Result<Response, Failure>,
    ) -> Result<(BufferedAnswer, Option<Cut>), Outcome> {
        let failure = match result {
            Ok(answer) => return Ok(BufferedAnswer::read(answer).await),
            Err(failure) => failure,
        };
        let setback = match &failure {
            Failure::NotExecuted(problem) if is_passing(problem.code) => {
                // The pool does its own waiting, and may recover sooner than it tells callers.
                Some(Setback::Refused(None))
            }
            Failure::NotExecuted(_) => {
                return Err(Outcome::Ended(
                    ItemState::Failed,
                    BufferedAnswer::of(failure).await,
                ));
            }
            Failure::Unanswered(Silence::TimedOut(_)) => Some(Setback::TimedOut),
            Failure::Unanswered(_) => Some(Setback::Unanswered),
            Failure::OutcomeUnknown(_) | Failure::PartlyExecuted(_) => None,
        };
        let reply = BufferedAnswer::of(failure).await;
        Err(match setback {
            Some(setback) => Outcome::Later(setback, reply),
            None => Outcome::Ended(ItemState::Unknown, reply),
        })
    }

    /// For a whole answer, or a part of a batch's.
    pub async fn reply(self, reply: BufferedAnswer) -> Outcome {
        match reply.status.as_u16() {
            200..=299 | 304 => return Outcome::Ended(ItemState::Succeeded, reply),
            429 => {
                let pause = retry_after(&reply.headers, SystemTime::now());
                return Outcome::Later(Setback::Refused(Some(pause)), reply);
            }
            500 if self.rolls_back => {
                let start = reply.start(Refusal::BODY_LIMIT).await;
                let refusal =
                    Refusal::classify("", reply.status, &reply.headers, &start, SystemTime::now());
                if refusal == Some(Refusal::Deadlock) {
                    return Outcome::Later(Setback::Deadlock, reply);
                }
            }
            502..=504 if self.repeat == Repeat::Safe => {
                return Outcome::Later(Setback::Unanswered, reply);
            }
            502..=504 => {
                return self
                    .doubt(format!("the upstream answered {}", reply.status))
                    .await;
            }
            _ => {}
        }
        Outcome::Ended(ItemState::Failed, reply)
    }

    pub async fn cut(self, cut: &Cut) -> Outcome {
        match (cut, self.repeat) {
            (Cut::TooLarge, Repeat::Safe) => Outcome::Ended(
                ItemState::Failed,
                BufferedAnswer::of(Code::UpstreamFailed.because(cut)).await,
            ),
            _ => self.doubt(cut.to_string()).await,
        }
    }

    /// For an item that was sent, and of which nothing sure came back.
    pub async fn doubt(self, why: String) -> Outcome {
        match self.repeat {
            Repeat::Safe => Outcome::Later(
                Setback::Unanswered,
                BufferedAnswer::of(Code::UpstreamFailed.because(why)).await,
            ),
            Repeat::Never => {
                Outcome::Ended(ItemState::Unknown, BufferedAnswer::of(unknown(&why)).await)
            }
        }
    }
}

pub fn unknown(why: &str) -> Response {
    let message = format!("{why}; the write may have been executed, so it was not sent again");
    Code::OutcomeUnknown.because(message).into_response()
}

fn is_passing(code: Code) -> bool {
    matches!(
        code.status(),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    )
}
