//! Tokens for the upstream.
