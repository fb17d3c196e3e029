//! The gateway's own tokens: JWTs signed with a key derived from the caller's.
//!
//! Nothing is stored, so a token outlives a restart, works on every replica, and dies with the key.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::hmac;
use jsonwebtoken::errors::{ErrorKind, Result as JwtResult};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::json;

use super::Unauthenticated;
use crate::config::{CallerConfig, Identity};

pub const LIFETIME_SECONDS: u64 = 3600;

/// What a token says. Only the caller and the time are checked later: the rest is there for
/// clients that read their tokens.
pub struct IssuedToken<'a> {
    pub caller: &'a str,
    pub issuer: &'a str,
    pub tenant: &'a str,
    pub audience: &'a str,
    pub issued_at: u64,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: u64,
}

impl IssuedToken<'_> {
    pub fn sign(&self, caller_key: &str) -> JwtResult<String> {
        let claims = json!({
            "aud": self.audience, "iss": self.issuer, "tid": self.tenant,
            "sub": self.caller, "appid": self.caller, "azp": self.caller,
            "iat": self.issued_at, "nbf": self.issued_at, "exp": self.issued_at + LIFETIME_SECONDS,
        });
        let key = EncodingKey::from_secret(signing_key(caller_key).as_ref())?;
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key)
    }
}

/// The caller that the token was issued to, and when it expires.
pub fn verify(
    token: &[u8],
    callers: &HashMap<Arc<str>, Arc<CallerConfig>>,
) -> Result<(Arc<CallerConfig>, u64), Unauthenticated> {
    let claimed: Claims = jsonwebtoken::dangerous::insecure_decode_claims(token)?;
    if let Some(caller) = callers.get(claimed.sub.as_str())
        && let Identity::Keys(keys) = &caller.identity
    {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.validate_aud = false;
        for key in keys {
            let key = DecodingKey::from_secret(signing_key(key.expose()).as_ref())?;
            match jsonwebtoken::decode::<Claims>(token, &key, &validation) {
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => {}
                checked => return Ok((caller.clone(), checked?.claims.exp)),
            }
        }
    }
    Err(Unauthenticated::Invalid)
}

fn signing_key(caller_key: &str) -> hmac::Tag {
    let key = hmac::Key::new(hmac::HMAC_SHA256, caller_key.as_bytes());
    hmac::sign(&key, b"dvgate access token")
}
