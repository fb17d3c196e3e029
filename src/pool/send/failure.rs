//! The ways in which a call ends without an answer to relay.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode};

use crate::pool::call::StreamedAnswer;
use crate::wire::{Code, Problem, Repeat, names};

#[derive(Debug)]
pub enum Failure {
    /// The upstream executed nothing, so the call can be made again.
    NotExecuted(Problem),
    /// A read or an idempotent write got no answer, however often it was tried.
    Unanswered(Silence),
    /// A write got no answer that tells whether it ran.
    OutcomeUnknown(Silence),
    /// A `$batch` or a bulk message met a 429 or an outage midway. The answer lists what ran.
    PartlyExecuted(Box<StreamedAnswer>),
}

/// What came in place of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Silence {
    #[error("the connection to the upstream was lost before its answer was complete")]
    ConnectionLost,
    #[error("the upstream did not answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("the upstream answered {0}")]
    Status(StatusCode),
}

impl Silence {
    /// The error for a call that got this in place of an answer, and is not sent again.
    pub fn problem(self, repeat: Repeat) -> Problem {
        match (repeat, self) {
            (Repeat::Safe, Self::TimedOut(_)) => Code::UpstreamTimedOut.because(self),
            (Repeat::Safe, _) => Code::UpstreamFailed.because(self),
            (Repeat::Never, Self::Status(status)) => Problem {
                upstream_status: Some(status),
                ..Problem::outcome_unknown(self)
            },
            (Repeat::Never, _) => Problem::outcome_unknown(self),
        }
    }
}

/// Passes the upstream's answer through `change`, wherever in the result it is.
pub fn map_answer(
    result: Result<StreamedAnswer, Failure>,
    change: impl FnOnce(StreamedAnswer) -> StreamedAnswer,
) -> Result<StreamedAnswer, Failure> {
    match result {
        Err(Failure::PartlyExecuted(answer)) => {
            Err(Failure::PartlyExecuted(change(*answer).into()))
        }
        other => other.map(change),
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::NotExecuted(problem) => problem.into_response(),
            Self::Unanswered(silence) => silence.problem(Repeat::Safe).into_response(),
            Self::OutcomeUnknown(silence) => silence.problem(Repeat::Never).into_response(),
            Self::PartlyExecuted(mut answer) => {
                let code = Code::PartlyExecuted;
                let status = std::mem::replace(answer.status_mut(), code.status());
                let headers = answer.headers_mut();
                headers.insert(&names::ERROR, HeaderValue::from_static(code.as_str()));
                headers.insert(&names::UPSTREAM_STATUS, status.as_u16().into());
                *answer
            }
        }
    }
}
