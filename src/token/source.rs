//! Chooses how a credential's tokens are fetched.

use std::sync::Arc;

use super::error::TokenError;
use super::issued::Token;
use super::{client_credentials, managed_identity};
use crate::config::{CredentialConfig, Grant, PoolConfig, Trust};
use crate::wire::{client_builder, http_client};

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

    /// Asks the issuer anew, and takes 20 s at most.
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
