//! Entra's errors, with their AADSTS numbers.

use std::time::SystemTime;

use serde_json::json;
use uuid::Uuid;

use crate::simulator::message::Reply;

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("Tenant '{0}' not found.")]
    UnknownTenant(String),
    #[error("The request body must contain the following parameter: '{0}'.")]
    MissingField(&'static str),
    #[error("The grant type is not supported.")]
    WrongGrant,
    #[error("The provided value for the input parameter 'scope' is not valid.")]
    BadScope,
    #[error(
        "The request body must contain the following parameter: 'client_assertion' or 'client_secret'."
    )]
    NoCredential,
    #[error("Application with identifier '{0}' was not found in the directory.")]
    UnknownApplication(String),
    #[error("The application is disabled.")]
    Disabled,
    #[error(
        "Invalid client secret provided. Ensure the secret being sent in the request is the client \
         secret value, not the client secret ID."
    )]
    WrongSecret,
    #[error("The provided client secret keys are expired.")]
    ExpiredSecret,
    #[error("Client assertion failed signature validation: {0}.")]
    BadAssertion(&'static str),
    #[error("Client assertion is not within its valid time range.")]
    StaleAssertion,
    #[error("No matching federated identity record found for presented assertion.")]
    NoFederation,
    #[error("A transient error has occurred. Please try again.")]
    Unavailable,
}

impl From<Rejection> for Reply {
    fn from(rejection: Rejection) -> Self {
        let (status, error, number) = match rejection {
            Rejection::UnknownTenant(_) => (400, "invalid_request", 90002),
            Rejection::MissingField(_) => (400, "invalid_request", 900144),
            Rejection::WrongGrant => (400, "unsupported_grant_type", 70003),
            Rejection::BadScope => (400, "invalid_scope", 70011),
            Rejection::NoCredential => (401, "invalid_client", 7000218),
            Rejection::UnknownApplication(_) => (400, "unauthorized_client", 700016),
            Rejection::Disabled => (400, "unauthorized_client", 7000112),
            Rejection::WrongSecret => (401, "invalid_client", 7000215),
            Rejection::ExpiredSecret => (401, "invalid_client", 7000222),
            Rejection::BadAssertion(_) => (401, "invalid_client", 700027),
            Rejection::StaleAssertion => (401, "invalid_client", 700024),
            Rejection::NoFederation => (400, "invalid_request", 70021),
            Rejection::Unavailable => (503, "temporarily_unavailable", 90033),
        };
        let (trace_id, correlation_id) = (Uuid::new_v4(), Uuid::new_v4());
        let timestamp = humantime::format_rfc3339_seconds(SystemTime::now());
        let timestamp = timestamp.to_string().replace('T', " ");
        let description = format!(
            "AADSTS{number}: {rejection}\r\nTrace ID: {trace_id}\r\n\
             Correlation ID: {correlation_id}\r\nTimestamp: {timestamp}"
        );
        let body = json!({
            "error": error,
            "error_description": description,
            "error_codes": [number],
            "timestamp": timestamp,
            "trace_id": trace_id,
            "correlation_id": correlation_id,
        });
        Self::json(status, &body)
    }
}
