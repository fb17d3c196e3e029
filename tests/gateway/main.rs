//! The gateway as its users meet it: real sockets, a module per behaviour.
#![allow(clippy::unwrap_used)]

mod authentication;
mod configuration;
mod database;
mod entra;
mod pooling;
mod setup;
mod simulator;
mod store;
pub mod support;
mod token_source;
