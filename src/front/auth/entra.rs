//! Callers that prove who they are with their own Entra token.

use std::collections::HashMap;
use std::sync::Arc;

use jsonwebtoken::{Algorithm, Validation};
use serde::Deserialize;

use super::Unauthenticated;
use super::signing_keys::Tenant;
use crate::config::{CallerConfig, Config, Identity};

pub struct Applications {
    by_client_id: HashMap<Arc<str>, Vec<Application>>,
    tenants: Vec<Arc<Tenant>>,
}

struct Application {
    caller: Arc<CallerConfig>,
    audience: Arc<str>,
    tenant: Arc<Tenant>,
}

#[derive(Deserialize)]
struct Claims {
    /// The client id, in a v2 token.
    azp: Option<String>,
    /// The client id, in a v1 token.
    appid: Option<String>,
    /// Present only in a token issued for a user.
    scp: Option<String>,
    exp: u64,
}

impl Applications {
    pub fn new(config: &Config, previous: Option<&Self>) -> Self {
        let mut by_client_id = HashMap::<_, Vec<_>>::new();
        let mut tenants: Vec<Arc<Tenant>> = Vec::new();
        for caller in &config.callers {
            let Identity::Entra(entra) = &caller.identity else {
                continue;
            };
            let find = |known: &[Arc<Tenant>]| known.iter().find(|t| t.serves(entra)).cloned();
            let tenant = find(&tenants).unwrap_or_else(|| {
                let kept = previous.and_then(|previous| find(&previous.tenants));
                tenants
                    .push_mut(kept.unwrap_or_else(|| Tenant::new(entra)))
                    .clone()
            });
            by_client_id
                .entry(entra.client_id.clone())
                .or_default()
                .push(Application {
                    caller: caller.clone(),
                    audience: entra.audience.clone(),
                    tenant,
                });
        }
        Self {
            by_client_id,
            tenants,
        }
    }

    /// The caller that the token was issued to, and when it expires.
    pub async fn verify(
        &self,
        token: &[u8],
        key_id: &str,
    ) -> Result<(Arc<CallerConfig>, u64), Unauthenticated> {
        let claims: Claims = jsonwebtoken::dangerous::insecure_decode_claims(token)?;
        let client_id = claims.azp.or(claims.appid).unwrap_or_default();
        let mut refusal = Unauthenticated::Invalid;
        for application in self
            .by_client_id
            .get(client_id.as_str())
            .into_iter()
            .flatten()
        {
            match application.check(token, key_id).await {
                // Any user who can sign in to the application could get one.
                Ok(()) if claims.scp.is_some() => return Err(Unauthenticated::Delegated),
                Ok(()) => return Ok((application.caller.clone(), claims.exp)),
                Err(why) => refusal = why,
            }
        }
        Err(refusal)
    }
}

impl Application {
    async fn check(&self, token: &[u8], key_id: &str) -> Result<(), Unauthenticated> {
        let published = self.tenant.published(key_id).await?;
        let key = published.keys.get(key_id).ok_or(Unauthenticated::Invalid)?;
        let mut validation = Validation::new(Algorithm::RS256);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&published.issuers);
        // A v1 token repeats the resource as it was asked for, with or without a final slash.
        let audience = self.audience.trim_end_matches('/');
        validation.set_audience(&[audience, &format!("{audience}/")]);
        validation.validate_nbf = true;
        jsonwebtoken::decode::<Claims>(token, key, &validation)?;
        Ok(())
    }
}
