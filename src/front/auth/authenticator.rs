//! Finds the caller that a request's credentials stand for.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, header};
use jsonwebtoken::Algorithm;
use sha2::{Digest as _, Sha256};

use super::entra::Applications;
use super::error::Unauthenticated;
use super::issued;
use super::verified::{Digest, Verified};
use crate::config::{CallerConfig, Config, Identity};

/// Entra's largest tokens are a few kilobytes.
const MAX_TOKEN_BYTES: usize = 16 << 10;

fn digest(secret: impl AsRef<[u8]>) -> Digest {
    Sha256::digest(secret).into()
}

/// The callers of one configuration.
pub struct Authenticator {
    by_key: HashMap<Digest, Arc<CallerConfig>>,
    by_name: HashMap<Arc<str>, Arc<CallerConfig>>,
    applications: Applications,
    verified: Verified,
}

impl Authenticator {
    /// Takes over the signing keys that `previous` fetched, but none of its verdicts.
    pub fn new(config: &Config, previous: Option<&Self>) -> Self {
        let (mut by_key, mut by_name) = (HashMap::new(), HashMap::new());
        for caller in &config.callers {
            if let Identity::Keys(keys) = &caller.identity {
                by_key.extend(
                    keys.iter()
                        .map(|key| (digest(key.expose()), caller.clone())),
                );
                by_name.insert(caller.name.clone(), caller.clone());
            }
        }
        Self {
            by_key,
            by_name,
            applications: Applications::new(config, previous.map(|old| &old.applications)),
            verified: Verified::default(),
        }
    }

    /// Waits only if an Entra token needs signing keys that have not been fetched.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
    ) -> Result<Arc<CallerConfig>, Unauthenticated> {
        let Some(bearer) = credentials(headers, "Bearer") else {
            let (name, key) = basic(headers).ok_or(Unauthenticated::Missing)?;
            return self
                .named(&name, &key)
                .cloned()
                .ok_or(Unauthenticated::Invalid);
        };
        let digest = digest(bearer);
        let keyed = self.by_key.get(&digest).cloned();
        match keyed.or_else(|| self.verified.get(&digest)) {
            Some(caller) => Ok(caller),
            // Boxed, so that the calls that never get here carry a small future.
            None => Box::pin(self.verify(bearer, digest)).await,
        }
    }

    async fn verify(
        &self,
        token: &[u8],
        digest: Digest,
    ) -> Result<Arc<CallerConfig>, Unauthenticated> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Unauthenticated::Invalid);
        }
        let header = jsonwebtoken::decode_header(token)?;
        let (caller, expires) = match (header.alg, &header.kid) {
            (Algorithm::HS256, _) => issued::verify(token, &self.by_name)?,
            (Algorithm::RS256, Some(key_id)) => self.applications.verify(token, key_id).await?,
            _ => return Err(Unauthenticated::Invalid),
        };
        self.verified.admit(digest, caller, expires)
    }

    pub(super) fn named(&self, name: &str, key: &str) -> Option<&Arc<CallerConfig>> {
        self.by_key
            .get(&digest(key))
            .filter(|caller| *caller.name == *name)
    }
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a [u8]> {
    let value = headers.get(header::AUTHORIZATION)?.as_bytes();
    let (name, rest) = value.split_at_checked(scheme.len())?;
    let rest = rest.strip_prefix(b" ")?.trim_ascii();
    name.eq_ignore_ascii_case(scheme.as_bytes()).then_some(rest)
}

pub(super) fn basic(headers: &HeaderMap) -> Option<(String, String)> {
    let pair = BASE64_STANDARD
        .decode(credentials(headers, "Basic")?)
        .ok()?;
    let (name, key) = str::from_utf8(&pair).ok()?.split_once(':')?;
    Some((name.into(), key.trim().into()))
}
