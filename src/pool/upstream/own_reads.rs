//! The reads that the gateway makes for itself, such as `WhoAmI`.

use std::time::{Duration, Instant, SystemTime};

use axum::BoxError;
use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header, request};

use super::endpoint::Upstream;
use crate::dataverse::{Exclusion, Operation, Refusal};
use crate::schedule::Throttle;

const TIMEOUT: Duration = Duration::from_secs(15);

/// What the environment makes of a token.
pub enum WhoAmI {
    /// With the user's id, if the answer has one.
    Accepted(Option<String>),
    Rejected(Rejection),
    Throttled(Throttle),
    Unclear,
}

/// Why the environment will not have a credential.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the environment refuses its fresh tokens")]
    Token,
    #[error(transparent)]
    User(Exclusion),
}

impl Rejection {
    pub fn fix(self) -> &'static str {
        match self {
            Self::Token => "check the pool's `url` and `scope`",
            Self::User(exclusion) => exclusion.fix(),
        }
    }
}

impl Upstream {
    /// Reads a small resource below the Web API's root, with no caller's header and no permit.
    pub async fn read(
        &self,
        resource: &str,
        token: &HeaderValue,
    ) -> Result<Response<Bytes>, BoxError> {
        let (answer, _) = self
            .ask(self.own_request(resource), Bytes::new(), token)
            .await?;
        Ok(answer)
    }

    /// A GET of a resource below the Web API's root.
    pub fn own_request(&self, resource: &str) -> request::Builder {
        let root = self.config.url.path();
        Request::get(format!("{root}/api/data/v9.2/{resource}"))
            .header(header::ACCEPT, "application/json")
            .header("odata-version", "4.0")
    }

    /// Returns the answer, and the time from sending the request to its head. That leaves out the
    /// time to connect.
    pub async fn ask(
        &self,
        request: request::Builder,
        body: Bytes,
        token: &HeaderValue,
    ) -> Result<(Response<Bytes>, Duration), BoxError> {
        let ask = async {
            let request = self.sign(
                request.body(Body::from(body))?,
                self.protocol,
                Operation::Record,
                Some(token),
            );
            let connection = self.transport.connection().await?;
            let sent = Instant::now();
            let (head, body) = connection.send(request).await?.into_parts();
            let delay = sent.elapsed();
            let body = to_bytes(body, Refusal::BODY_LIMIT).await?;
            Ok((Response::from_parts(head, body), delay))
        };
        tokio::time::timeout(TIMEOUT, ask).await?
    }
}

impl WhoAmI {
    pub const RESOURCE: &str = "WhoAmI";

    pub fn of(answer: &Response<Bytes>) -> Self {
        let (status, body) = (answer.status(), answer.body());
        match Refusal::classify("/", status, answer.headers(), body, SystemTime::now()) {
            Some(Refusal::NotAUser(exclusion)) => Self::Rejected(Rejection::User(exclusion)),
            Some(Refusal::Throttled(throttle)) => Self::Throttled(throttle),
            _ if status == StatusCode::UNAUTHORIZED => Self::Rejected(Rejection::Token),
            _ if status.is_success() => {
                let body = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
                Self::Accepted(body["UserId"].as_str().map(str::to_owned))
            }
            _ => Self::Unclear,
        }
    }
}
