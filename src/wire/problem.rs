//! The gateway's own errors, as the OData errors that callers receive.

use std::fmt::Display;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;

use super::disk::NoRoom;
use super::names;
use super::temp_file::TempError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    BadRequest,
    BodyTooLarge,
    UrlTooLarge,
    HeadersTooLarge,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    KeyReused,
    CallerLimit,
    QuotaSpent,
    QueueFull,
    QueueTimeout,
    NoCredential,
    Paused,
    UpstreamUnreachable,
    StoreUnavailable,
    UpstreamFailed,
    UpstreamTimedOut,
    OutcomeUnknown,
    PartlyExecuted,
}

impl Code {
    pub fn status(self) -> StatusCode {
        self.on_the_wire().0
    }

    pub fn as_str(self) -> &'static str {
        self.on_the_wire().1
    }

    fn on_the_wire(self) -> (StatusCode, &'static str) {
        use StatusCode as S;
        match self {
            Self::BadRequest => (S::BAD_REQUEST, "bad_request"),
            Self::BodyTooLarge => (S::PAYLOAD_TOO_LARGE, "too_large"),
            Self::UrlTooLarge => (S::URI_TOO_LONG, "too_large"),
            Self::HeadersTooLarge => (S::REQUEST_HEADER_FIELDS_TOO_LARGE, "too_large"),
            Self::Unauthenticated => (S::UNAUTHORIZED, "unauthenticated"),
            Self::Forbidden => (S::FORBIDDEN, "forbidden"),
            Self::NotFound => (S::NOT_FOUND, "not_found"),
            Self::Conflict => (S::CONFLICT, "conflict"),
            Self::KeyReused => (S::UNPROCESSABLE_ENTITY, "key_reused"),
            Self::CallerLimit | Self::QuotaSpent => (S::TOO_MANY_REQUESTS, "caller_limit"),
            Self::QueueFull => (S::TOO_MANY_REQUESTS, "queue_full"),
            Self::QueueTimeout => (S::TOO_MANY_REQUESTS, "queue_timeout"),
            Self::NoCredential => (S::SERVICE_UNAVAILABLE, "no_credential"),
            Self::Paused => (S::SERVICE_UNAVAILABLE, "paused"),
            Self::UpstreamUnreachable => (S::SERVICE_UNAVAILABLE, "upstream_unreachable"),
            Self::StoreUnavailable => (S::SERVICE_UNAVAILABLE, "store_unavailable"),
            Self::UpstreamFailed => (S::BAD_GATEWAY, "upstream_failed"),
            Self::UpstreamTimedOut => (S::GATEWAY_TIMEOUT, "upstream_failed"),
            // Workflow engines resend on 429 and 5xx, which here could write twice.
            Self::OutcomeUnknown => (S::FAILED_DEPENDENCY, "outcome_unknown"),
            Self::PartlyExecuted => (S::FAILED_DEPENDENCY, "partly_executed"),
        }
    }

    pub fn because(self, message: impl Display) -> Problem {
        Problem {
            code: self,
            message: message.to_string(),
            retry_after: None,
            upstream_status: None,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The status of an answer that this error stands in for.
    pub upstream_status: Option<StatusCode>,
}

impl Problem {
    pub fn retry_after(self, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..self
        }
    }

    /// For a write that was sent, and of which nothing sure came back.
    pub fn outcome_unknown(why: impl Display) -> Self {
        Code::OutcomeUnknown.because(format_args!(
            "{why}; the write may have been executed, so it was not sent again"
        ))
    }

    /// The error as it goes on the wire.
    pub fn render(&self) -> (StatusCode, HeaderMap, Bytes) {
        let code = self.code.as_str();
        let body = json!({ "error": { "code": code, "message": self.message } });
        let mut headers = HeaderMap::new();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(&names::ERROR, HeaderValue::from_static(code));
        if let Some(wait) = self.retry_after {
            // Rounded up: a caller who comes back early is only refused again.
            let seconds = wait.as_secs_f64().ceil().max(1.0) as u64;
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if let Some(status) = self.upstream_status {
            headers.insert(&names::UPSTREAM_STATUS, status.as_u16().into());
        }
        (self.code.status(), headers, body.to_string().into())
    }

    /// The cause is in the log. It can name the database's host and user, so callers do not get it.
    pub fn store_unavailable() -> Self {
        let message = "the gateway's store is unavailable or full; nothing was sent";
        Code::StoreUnavailable
            .because(message)
            .retry_after(Duration::from_secs(5))
    }
}

impl From<NoRoom> for Problem {
    fn from(no_room: NoRoom) -> Self {
        let code = match no_room {
            NoRoom::Full => Code::StoreUnavailable,
            NoRoom::Share => Code::CallerLimit,
        };
        code.because(format_args!("{no_room}; nothing was sent"))
            .retry_after(Duration::from_secs(5))
    }
}

impl From<TempError> for Problem {
    fn from(error: TempError) -> Self {
        match error {
            TempError::NoRoom(no_room) => no_room.into(),
            other => Code::StoreUnavailable
                .because(format_args!("{other}; nothing was sent"))
                .retry_after(Duration::from_secs(5)),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = self.render().into_response();
        // Some codes share their name on the wire.
        response.extensions_mut().insert(self.code);
        response
    }
}
