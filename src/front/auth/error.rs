//! Why a caller is not let in.

use jsonwebtoken::errors::ErrorKind;

use crate::wire::{Code, Problem};

/// The text is for the caller. It does not tell whether a name exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unauthenticated {
    #[error("Send `Authorization: Bearer <key or token>`, or Basic with your name and key.")]
    Missing,
    #[error("The key or token is not valid.")]
    Invalid,
    #[error("The token has expired, or is not valid yet. Get a new one.")]
    Expired,
    #[error("The token is for another audience.")]
    WrongAudience,
    #[error("The token is from another tenant.")]
    WrongIssuer,
    #[error("The token is a user's. Only an application's own token is accepted.")]
    Delegated,
    /// No fault of the caller's: the token may well be good.
    #[error("The token cannot be checked now, because Entra's signing keys are out of reach.")]
    KeysUnavailable,
}

impl From<jsonwebtoken::errors::Error> for Unauthenticated {
    fn from(error: jsonwebtoken::errors::Error) -> Self {
        match error.kind() {
            ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature => Self::Expired,
            ErrorKind::InvalidAudience => Self::WrongAudience,
            ErrorKind::InvalidIssuer => Self::WrongIssuer,
            _ => Self::Invalid,
        }
    }
}

impl From<Unauthenticated> for Problem {
    fn from(refusal: Unauthenticated) -> Self {
        match refusal {
            Unauthenticated::KeysUnavailable => Code::UpstreamUnreachable
                .because(refusal)
                .retry_after(std::time::Duration::from_secs(5)),
            _ => Code::Unauthenticated.because(refusal),
        }
    }
}
