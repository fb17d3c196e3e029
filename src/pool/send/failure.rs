//! The ways in which a call ends without an answer to relay.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode};

use crate::pool::call::StreamedAnswer;
use crate::wire::{Code, Problem, names};

#[derive(Debug)]
pub enum Failure {
    /// The upstream executed nothing, so the call can be made again.
    NotExecuted(Problem),
    /// A read or an idempotent write got no answer, however often it was tried.
    Unanswered(Silence),
    /// A write got no answer that tells whether it ran.
    OutcomeUnknown(Silence),
    /// A `$batch` was throttled midway. The answer lists the parts that ran.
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

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (mut response, upstream_status) = match self {
            Self::NotExecuted(problem) => return problem.into_response(),
            Self::Unanswered(silence) => {
                let code = match silence {
                    Silence::TimedOut(_) => Code::UpstreamTimedOut,
                    _ => Code::UpstreamFailed,
                };
                return code.because(silence).into_response();
            }
            Self::OutcomeUnknown(silence) => {
                let problem = Code::OutcomeUnknown.because(format_args!(
                    "{silence}; the write may have been executed, so it was not sent again"
                ));
                let Silence::Status(status) = silence else {
                    return problem.into_response();
                };
                (problem.into_response(), status)
            }
            Self::PartlyExecuted(mut answer) => {
                let code = Code::PartlyExecuted;
                let status = std::mem::replace(answer.status_mut(), code.status());
                let name = HeaderValue::from_static(code.as_str());
                answer.headers_mut().insert(&names::ERROR, name);
                (*answer, status)
            }
        };
        let headers = response.headers_mut();
        headers.insert(&names::UPSTREAM_STATUS, upstream_status.as_u16().into());
        response
    }
}
