//! Moves links between the service's address and the gateway's.

mod base;
mod json;
mod mover;

pub(super) use json::JsonLinks;
pub use mover::Links;
