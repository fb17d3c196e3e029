//! A token as its issuer gave it.

use std::time::Duration;

use http::HeaderValue;

use super::error::TokenError;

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
    pub(super) fn new(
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
