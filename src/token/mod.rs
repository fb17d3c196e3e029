//! Tokens for the upstream. Each fetch asks the issuer; the pool decides when to ask.

mod client_credentials;
mod error;
mod issued;
mod managed_identity;
mod source;

pub use error::{Retry, TokenError};
pub use issued::Token;
pub use source::TokenSource;
