//! Writes the gateway's own errors as Microsoft's .NET clients can read them.
//!
//! It starts from the error as other callers get it, since that is what is kept under an
//! `Idempotency-Key`.

use std::time::SystemTime;

use axum::body::to_bytes;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;

use super::kind::Protocol;
use crate::dataverse::soap::{fault_envelope, reword};
use crate::dataverse::{Fault, PARALLELISM, Refusal, TOO_MANY_REQUESTS, UNEXPECTED, retry_after};
use crate::wire::{Code, Problem, names};

const AGENT: &str = "DataverseSvcClient";
const XML: HeaderValue = HeaderValue::from_static("text/xml; charset=utf-8");

/// How the SDK is calling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sdk {
    /// It parses `error.code` as hexadecimal.
    WebApi,
    /// It loses the body of any error but a fault under status 500.
    Soap,
    /// Without a token, to learn from the 401 where to get one.
    SoapProbe,
}

impl Protocol {
    /// `None` for any other client.
    pub fn sdk(self, request: &HeaderMap) -> Option<Sdk> {
        match self {
            Self::Soap if request.contains_key(AUTHORIZATION) => Some(Sdk::Soap),
            Self::Soap => Some(Sdk::SoapProbe),
            Self::WebApi => {
                let agent = request.get(USER_AGENT)?.to_str().ok()?;
                agent.contains(AGENT).then_some(Sdk::WebApi)
            }
            Self::Http => None,
        }
    }
}

impl Sdk {
    /// `parallelism` is the pool's, if the call was let in. The service's own figure is for one user.
    pub async fn adapt(self, mut answer: Response, parallelism: Option<usize>) -> Response {
        // The status document of a keyed call that was cancelled.
        if self == Self::Soap
            && answer.status() == StatusCode::UNPROCESSABLE_ENTITY
            && answer.headers().contains_key(&names::JOB_STATE)
        {
            answer = Code::Conflict
                .because("the call was cancelled before it was sent")
                .into_response();
        }
        if let Some(calls) = parallelism {
            answer.headers_mut().insert(&PARALLELISM, calls.into());
        }
        if self == Self::SoapProbe || !answer.headers().contains_key(&names::ERROR) {
            return answer;
        }
        let (mut head, mut body) = answer.into_parts();
        // A `partly_executed` has the service's own body.
        if head.headers[&names::ERROR] != Code::PartlyExecuted.as_str() {
            let json = to_bytes(body, Refusal::BODY_LIMIT)
                .await
                .unwrap_or_default();
            let message = message(&head, &json);
            head.headers.remove(CONTENT_LENGTH);
            body = self.error(&mut head, &message).into();
        }
        if self == Self::Soap {
            head.status = StatusCode::INTERNAL_SERVER_ERROR;
        }
        Response::from_parts(head, body)
    }

    fn error(self, head: &mut Parts, message: &str) -> String {
        // The client would sleep, without a word, until the quota renews.
        let is_worth_a_retry = head.headers.contains_key(RETRY_AFTER)
            && head.extensions.get() != Some(&Code::QuotaSpent);
        let wait = is_worth_a_retry.then(|| retry_after(&head.headers, SystemTime::now()));
        let code = wait.map_or(UNEXPECTED, |_| TOO_MANY_REQUESTS);
        if self == Self::WebApi {
            return json!({ "error": { "code": format!("{code:#010x}"), "message": message } })
                .to_string();
        }
        head.headers.insert(CONTENT_TYPE, XML);
        fault_envelope(code, message, wait)
    }
}

/// It has the gateway's name for the error, and none of the words on which the client retries.
fn message(head: &Parts, json: &[u8]) -> String {
    let name = head.headers[&names::ERROR].to_str().unwrap_or_default();
    let cause = match head.headers.contains_key(&names::UPSTREAM_STATUS) {
        true => Problem::outcome_unknown("an error page came in place of the answer").message,
        false => Fault::read(json).message,
    };
    let mut message = format!("dvgate {name}: {cause}").into_bytes();
    reword(&mut message);
    String::from_utf8_lossy(&message).into_owned()
}
