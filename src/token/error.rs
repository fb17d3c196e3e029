//! Why there is no token, in words that are safe to log.
//!
//! An issuer may echo what it was sent, so none of its free text is kept: only the status, a
//! standard error code, Entra's number and a correlation id.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};
use serde_json::Value;
use uuid::Uuid;

use crate::config::Proof;
use crate::dataverse::retry_after;
use crate::wire::root_cause;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct TokenError {
    pub retry: Retry,
    pub cause: String,
    pub fix: &'static str,
}

/// What to expect of another try.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// It fails until someone changes the configuration or the registration.
    Permanent,
    /// It may work.
    Transient,
    /// The issuer wants a pause: its `Retry-After`, of a week at most, if it gave one.
    Throttled { after: Option<Duration> },
}

const OAUTH_CODES: [&str; 10] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "invalid_resource",
    "invalid_tenant",
    "unauthorized_client",
    "unsupported_grant_type",
    "temporarily_unavailable",
    "server_error",
];

impl TokenError {
    pub(super) fn not_a_token() -> Self {
        Self {
            retry: Retry::Transient,
            cause: "the token endpoint's answer is not a token".into(),
            fix: "check `token_url`, and any proxy in between",
        }
    }

    pub(super) fn refused(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        proof: &Proof,
    ) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let code = OAUTH_CODES.into_iter().find(|code| body["error"] == *code);
        let number = body["error_codes"][0].as_u64().or_else(|| {
            let description = body["error_description"].as_str()?.strip_prefix("AADSTS")?;
            description.split(':').next()?.parse().ok()
        });
        let pause = headers
            .contains_key(header::RETRY_AFTER)
            .then(|| retry_after(headers, SystemTime::now()));
        let retry = match (status.as_u16(), pause) {
            (429, after) | (503, after @ Some(_)) => Retry::Throttled { after },
            (408 | 500.., _) => Retry::Transient,
            _ if matches!(code, Some("temporarily_unavailable" | "server_error")) => {
                Retry::Transient
            }
            _ => Retry::Permanent,
        };

        let (meaning, fix) = diagnose(retry, code, number, proof);
        let mut cause = format!("{meaning} (HTTP {}", status.as_u16());
        let correlation = body["correlation_id"].as_str();
        let details = [
            code.map(String::from),
            number.map(|number| format!("AADSTS{number}")),
            (correlation.and_then(|id| Uuid::try_parse(id).ok()))
                .map(|id| format!("correlation id {id}")),
        ];
        for detail in details.iter().flatten() {
            let _ = write!(cause, ", {detail}");
        }
        cause.push(')');
        Self { retry, cause, fix }
    }
}

/// Entra's numbers may change, so they choose the wording and never the behaviour.
fn diagnose(
    retry: Retry,
    code: Option<&str>,
    number: Option<u64>,
    proof: &Proof,
) -> (&'static str, &'static str) {
    let secret_is_guid = matches!(proof, Proof::Secret(s) if s.expose().len() == 36 && Uuid::try_parse(s.expose()).is_ok());
    match (retry, number, code) {
        (Retry::Throttled { .. }, ..) => ("the token endpoint is throttling", "wait"),
        (Retry::Transient, ..) => ("the token endpoint has a fault", "wait"),
        (_, Some(7_000_222), _) => (
            "the client secret has expired",
            "create a new one under the application's Certificates & secrets",
        ),
        (_, Some(7_000_215), _) | (_, None, Some("invalid_client")) if secret_is_guid => (
            "the client secret is wrong, and looks like the secret's ID",
            "use the secret's Value, which Entra shows only when the secret is created",
        ),
        (_, Some(7_000_215), _) => (
            "the client secret is wrong",
            "use the Value of a current secret of this application",
        ),
        (_, Some(700_016), _) => (
            "the tenant has no application with this client id",
            "compare `client_id` and `tenant_id` with the application's Overview page",
        ),
        (_, Some(7_000_112), _) => (
            "the application is disabled",
            "enable its sign-in under Enterprise applications",
        ),
        (_, Some(90_002 | 900_023), _) | (_, _, Some("invalid_tenant")) => (
            "the tenant was not found",
            "set `tenant_id` to the Directory (tenant) ID on the application's Overview page",
        ),
        (_, Some(90_038), _) => (
            "the tenant is in another cloud",
            "check the pool's `url`, or set `authority` to that cloud's sign-in address",
        ),
        (_, Some(700_027), _) if matches!(proof, Proof::Certificate(_)) => (
            "the certificate is not accepted",
            "upload it under the application's Certificates & secrets, or renew it",
        ),
        (_, Some(700_024), _) => (
            "the assertion is outside its time range",
            "check this host's clock, and that a federated token is being renewed",
        ),
        (_, Some(70_021 | 700_211..=700_213), _) => (
            "no federated credential matches the token",
            "add one with the token's issuer, subject and audience; it takes minutes to apply",
        ),
        (_, Some(70_011 | 500_011), _) | (_, _, Some("invalid_scope" | "invalid_resource")) => (
            "the tenant does not know this environment or scope",
            "check the pool's `url`, `scope` and `tenant_id`",
        ),
        (_, _, Some(_)) => (
            "the token endpoint refused the credential",
            "check `client_id`, its secret or certificate, and `tenant_id`",
        ),
        (_, _, None) => (
            "the token endpoint refused the request",
            "check `tenant_id` or `token_url`",
        ),
    }
}

impl From<reqwest::Error> for TokenError {
    fn from(error: reqwest::Error) -> Self {
        let origin = error.url().map(|url| url.origin().ascii_serialization());
        Self {
            retry: Retry::Transient,
            cause: format!(
                "no answer from {}: {}",
                origin.as_deref().unwrap_or("the token endpoint"),
                root_cause(&error.without_url())
            ),
            fix: "check the network, HTTPS_PROXY and `ca_certificate`",
        }
    }
}
