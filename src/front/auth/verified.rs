//! Tokens whose signature has been checked, so that only their first call pays for it.

use std::collections::HashMap;
use std::sync::Arc;

use jsonwebtoken::get_current_timestamp as now;
use parking_lot::RwLock;

use super::Unauthenticated;
use crate::config::CallerConfig;

const CAPACITY: usize = 10_000;
/// A token is checked again after this long, in case its signing key was withdrawn.
const RECHECK_SECONDS: u64 = 300;

#[derive(Default)]
pub struct Verified(RwLock<HashMap<Digest, (Arc<CallerConfig>, u64)>>);

impl Verified {
    pub fn get(&self, token: &Digest) -> Option<Arc<CallerConfig>> {
        let tokens = self.0.read();
        let (caller, until) = tokens.get(token)?;
        (now() < *until).then(|| caller.clone())
    }

    /// Remembers a token with a good signature, unless it has expired.
    pub fn admit(
        &self,
        token: Digest,
        caller: Arc<CallerConfig>,
        expires: u64,
    ) -> Result<Arc<CallerConfig>, Unauthenticated> {
        let now = now();
        if expires <= now {
            return Err(Unauthenticated::Expired);
        }
        let mut tokens = self.0.write();
        // Forgetting costs each token in use one more check.
        if tokens.len() >= CAPACITY {
            tokens.clear();
        }
        tokens.insert(token, (caller.clone(), expires.min(now + RECHECK_SECONDS)));
        Ok(caller)
    }
}

/// Keys and tokens are only ever looked up by their SHA-256, so the time that a lookup takes says
/// nothing about how close a guess was, and does not grow with the number of callers.
pub(super) type Digest = [u8; 32];
