//! Who is calling: by key, by a token that the gateway issued, or by the caller's own Entra token.

mod authenticator;
mod authority;
mod entra;
mod error;
mod issued;
mod signing_keys;
mod verified;

pub use authenticator::Authenticator;
pub use authority::{Endpoint, challenge};
pub use error::Unauthenticated;
