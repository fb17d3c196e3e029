//! Tokens from the Azure host that the gateway runs on.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::TokenCredential;
use azure_core::http::{ClientOptions, RetryOptions, Transport};
use azure_core::time::OffsetDateTime;
use azure_identity::{ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId};

use super::{Retry, Token, TokenError};
use crate::wire::root_cause;

/// On a virtual machine the library retries for 72 s, whatever its options say.
const TIMEOUT: Duration = Duration::from_secs(10);
const NO_ANSWER_FIX: &str =
    "run on an Azure host that has an identity, or use another kind of credential";

pub async fn fetch(
    http: reqwest::Client,
    client_id: Option<&str>,
    scope: &str,
) -> Result<Token, TokenError> {
    // A credential caches its token, so one that was kept would repeat a revoked token.
    let credential = ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
        user_assigned_id: client_id.map(|id| UserAssignedId::ClientId(id.into())),
        client_options: ClientOptions {
            transport: Some(Transport::new(Arc::new(http))),
            retry: RetryOptions::none(),
            ..ClientOptions::default()
        },
    }))
    .map_err(|error| TokenError {
        retry: Retry::Permanent,
        cause: error.to_string(),
        fix: "on this host use `federated_token_file`, `certificate` or `client_secret`",
    })?;
    let token = tokio::time::timeout(TIMEOUT, credential.get_token(&[scope], None))
        .await
        .map_err(|_| TokenError {
            retry: Retry::Transient,
            cause: format!("no token from the managed identity endpoint within {TIMEOUT:?}"),
            fix: NO_ANSWER_FIX,
        })?
        .map_err(explain)?;
    let lifetime = token.expires_on - OffsetDateTime::now_utc();
    Token::new(
        token.token.secret(),
        lifetime.try_into().unwrap_or_default(),
        None,
    )
}

/// The library's own messages quote the answer's body.
fn explain(error: azure_core::Error) -> TokenError {
    let causes = || std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    let status =
        causes().find_map(|cause| cause.downcast_ref::<azure_core::Error>()?.http_status());
    match status.map(u16::from) {
        Some(status) => TokenError {
            retry: match status {
                400 | 401 | 403 => Retry::Permanent,
                429 => Retry::Throttled { after: None },
                _ => Retry::Transient,
            },
            cause: format!("the managed identity endpoint answered {status}"),
            fix: "assign the identity to this host, and check `client_id`",
        },
        None if causes().any(<dyn Error>::is::<reqwest::Error>) => TokenError {
            retry: Retry::Transient,
            cause: format!(
                "no answer from the managed identity endpoint: {}",
                root_cause(&error)
            ),
            fix: NO_ANSWER_FIX,
        },
        None => TokenError::not_a_token(),
    }
}
