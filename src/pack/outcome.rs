//! What an exchange with the upstream means for a call that it carried.

use std::fmt::Display;
use std::time::Duration;

use axum::response::IntoResponse;
use bytes::Bytes;

use super::buffered::{BufferedAnswer, Cut};
use crate::dataverse::{Operation, Refusal};
use crate::pool::{Call, Failure, Silence, StreamedAnswer};
use crate::protocol::{Doubt, Evidence, NotRun, Protocol, Source, Verdict};
use crate::schedule::{Cause, Throttle};
use crate::wire::{Code, Problem, Repeat};

#[derive(Clone, Debug)]
pub enum Outcome {
    Succeeded(BufferedAnswer),
    Failed(BufferedAnswer),
    /// A write that may have run.
    Unknown(BufferedAnswer),
    /// Can be sent again after a pause. The answer stands if it is not.
    Later(Setback, BufferedAnswer),
    /// Never ran, because an earlier call ended its batch.
    NotReached,
    /// Rejected along with others, any of which may be the cause. Halve the batch and resend it.
    Divide,
}

/// Why a call that can be sent again got no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// The gateway could not send it.
    NotSent,
    /// With the pause that was asked for, unless the pool's bench sees to that.
    Throttled(Option<Duration>),
    /// Sent, and no answer: an outage, most likely.
    Unanswered,
    /// An outage, or a call that can never finish. Each try holds a slot for long.
    TimedOut,
    /// Rolled back, which the call itself may cause every time.
    Deadlock,
}

/// Turns the verdict on an answer into an outcome.
#[derive(Clone, Copy)]
pub struct Judge {
    pub protocol: Protocol,
    pub operation: Operation,
    pub repeat: Repeat,
}

impl Judge {
    pub fn of(protocol: Protocol, call: &Call) -> Self {
        Self {
            protocol: protocol.at(call.target.as_str()),
            operation: call.operation,
            repeat: call.repeat,
        }
    }

    /// For a call that went as it is.
    pub async fn alone(self, result: Result<StreamedAnswer, Failure>) -> Outcome {
        match result.map(BufferedAnswer::read) {
            Err(failure) => self.failure(failure).await,
            Ok(reading) => match reading.await {
                (answer, None) => self.answer(Source::Answer, answer).await,
                (answer, Some(cut)) => self.cut(answer, &cut),
            },
        }
    }

    /// For a call that carried many, whose answer is wanted even if only some of them ran.
    pub(super) async fn receive(
        self,
        result: Result<StreamedAnswer, Failure>,
    ) -> Result<(BufferedAnswer, Option<Cut>), Box<Outcome>> {
        match result {
            Ok(answer) => Ok(BufferedAnswer::read(answer).await),
            Err(Failure::PartlyExecuted(answer)) => Ok(BufferedAnswer::read(*answer).await),
            Err(failure) => Err(self.failure(failure).await.into()),
        }
    }

    pub async fn failure(self, failure: Failure) -> Outcome {
        match failure {
            // The pool does its own waiting, and may recover sooner than it tells callers.
            Failure::NotExecuted(problem) if problem.retry_after.is_some() => {
                Outcome::Later(Setback::NotSent, problem.into())
            }
            Failure::NotExecuted(problem) => Outcome::Failed(problem.into()),
            Failure::Unanswered(silence) | Failure::OutcomeUnknown(silence) => {
                self.silence(silence)
            }
            Failure::PartlyExecuted(_) => {
                Outcome::Unknown(BufferedAnswer::read(failure.into_response()).await.0)
            }
        }
    }

    pub(super) async fn verdict(
        self,
        source: Source,
        answer: &BufferedAnswer,
    ) -> (Verdict, Option<Refusal>) {
        let body = match self.protocol.needs_body(answer.status) {
            true => answer.start().await,
            false => Bytes::new(),
        };
        let evidence = Evidence {
            source,
            status: answer.status,
            headers: &answer.headers,
            body: &body,
        };
        (
            self.protocol.verdict(self.operation, evidence),
            self.protocol.refusal("", evidence),
        )
    }

    pub(super) async fn answer(self, source: Source, answer: BufferedAnswer) -> Outcome {
        let (verdict, refusal) = self.verdict(source, &answer).await;
        let pause = match refusal {
            Some(Refusal::Throttled(Throttle {
                cause: Cause::User | Cause::Environment,
                retry_after,
            })) => Some(retry_after),
            // A user at one of its limits is benched, and another can take the call at once.
            _ => None,
        };
        let status = answer.status;
        match (verdict, self.repeat) {
            (Verdict::Ran, _) => Outcome::Succeeded(answer),
            (Verdict::DidNotRun(NotRun::Throttled), _) => {
                Outcome::Later(Setback::Throttled(pause), answer)
            }
            (Verdict::DidNotRun(NotRun::Deadlock), _) => Outcome::Later(Setback::Deadlock, answer),
            (Verdict::DidNotRun(_), _) => Outcome::Failed(answer),
            (_, Repeat::Safe) => match status.as_u16() {
                429 => Outcome::Later(Setback::Throttled(pause), answer),
                502..=504 => Outcome::Later(Setback::Unanswered, answer),
                _ => Outcome::Failed(answer),
            },
            (Verdict::Unknown(Doubt::NoAnswer), _) => self.silence(Silence::Status(status)),
            // The upstream has said itself that this very call failed.
            (Verdict::Unknown(Doubt::Error), _) if source == Source::Answer => {
                Outcome::Failed(answer)
            }
            (Verdict::Unknown(_) | Verdict::PartlyRan, _) => Outcome::Unknown(answer),
        }
    }

    /// For a call whose answer is not here whole.
    pub(super) fn cut(self, answer: BufferedAnswer, cut: &Cut) -> Outcome {
        // The status of a batch does not tell which of its parts ran.
        let has_run = answer.status.is_success() && !self.operation.is_batch();
        match (cut, self.repeat) {
            (Cut::TooLarge | Cut::NoRoom(_), Repeat::Never) if has_run => {
                Outcome::Succeeded(answer.without_body())
            }
            (Cut::TooLarge, Repeat::Safe) => {
                Outcome::Failed(Code::UpstreamFailed.because(cut).into())
            }
            _ => self.doubt(cut),
        }
    }

    pub(super) fn silence(self, silence: Silence) -> Outcome {
        let answer = silence.problem(self.repeat).into();
        match (self.repeat, silence) {
            (Repeat::Never, _) => Outcome::Unknown(answer),
            (Repeat::Safe, Silence::TimedOut(_)) => Outcome::Later(Setback::TimedOut, answer),
            (Repeat::Safe, _) => Outcome::Later(Setback::Unanswered, answer),
        }
    }

    /// For a call that was sent, and of which nothing sure came back.
    pub fn doubt(self, why: impl Display) -> Outcome {
        match self.repeat {
            Repeat::Safe => Outcome::Later(
                Setback::Unanswered,
                Code::UpstreamFailed.because(why).into(),
            ),
            Repeat::Never => Outcome::Unknown(Problem::outcome_unknown(why).into()),
        }
    }

    /// For an error about a whole batch or bulk message of several calls.
    pub(super) async fn of_many(self, answer: BufferedAnswer) -> Outcome {
        let status = answer.status;
        match self.verdict(Source::Answer, &answer).await.0 {
            Verdict::DidNotRun(NotRun::Rejected) => Outcome::Divide,
            Verdict::DidNotRun(_) => self.answer(Source::Answer, answer).await,
            _ if self.repeat == Repeat::Safe && status.is_client_error() => Outcome::Divide,
            _ => self.silence(Silence::Status(status)),
        }
    }
}
