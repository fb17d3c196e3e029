//! Tokens for the upstream. Each fetch asks the issuer; the pool decides when to ask.

mod client_credentials;
mod error;
mod managed_identity;

use std::sync::Arc;
use std::time::Duration;

pub use error::{Retry, TokenError, root_cause};
use http::HeaderValue;
use url::Url;

use crate::config::{CredentialConfig, Grant, PoolConfig, Trust, is_loopback};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Token {
    /// `Bearer …`, marked sensitive.
    pub authorization: HeaderValue,
    /// From a second to a day.
    pub lifetime: Duration,
    /// When the issuer advises a refresh; above zero and below `lifetime`.
    pub refresh_in: Option<Duration>,
}

impl Token {
    fn new(
        token: &str,
        lifetime: Duration,
        refresh_in: Option<Duration>,
    ) -> Result<Self, TokenError> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))
            .ok()
            .filter(|_| !token.is_empty())
            .ok_or_else(TokenError::not_a_token)?;
        authorization.set_sensitive(true);
        let lifetime = lifetime.clamp(Duration::from_secs(1), Duration::from_hours(24));
        Ok(Self {
            authorization,
            lifetime,
            refresh_in: refresh_in.filter(|early| !early.is_zero() && *early < lifetime),
        })
    }
}

/// Gets one credential's tokens. Equal sources get interchangeable tokens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenSource {
    grant: Grant,
    scope: Arc<str>,
    trust: Trust,
}

impl TokenSource {
    pub fn new(pool: &PoolConfig, credential: &CredentialConfig) -> Self {
        Self {
            grant: credential.grant.clone(),
            scope: pool.scope.clone(),
            trust: pool.trust.clone(),
        }
    }

    /// One request to the issuer, of 20 s at most: no cache and no retry.
    pub async fn fetch(&self) -> Result<Token, TokenError> {
        match &self.grant {
            Grant::ClientCredentials {
                token_url,
                client_id,
                proof,
            } => {
                let http = http_client(&self.trust, token_url)?;
                client_credentials::fetch(http, token_url, client_id, proof, &self.scope).await
            }
            Grant::ManagedIdentity { client_id } => {
                // The endpoint is on the host itself, where no proxy can reach.
                let http = client_builder(&self.trust).no_proxy().build()?;
                managed_identity::fetch(http, client_id.as_deref(), &self.scope).await
            }
        }
    }
}

/// A client for a few calls to `url`: it follows no redirect, and gives up in time.
pub fn http_client(trust: &Trust, url: &Url) -> reqwest::Result<reqwest::Client> {
    let builder = client_builder(trust);
    if is_loopback(url) {
        builder.no_proxy()
    } else {
        builder
    }
    .build()
}

fn client_builder(trust: &Trust) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(trust.client_config())
        .user_agent(concat!("dvgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
}

/// Reads a small answer. One that goes on past 1 MiB is cut off there.
pub async fn read_answer(mut answer: reqwest::Response) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = answer.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
