//! The gateway as its users meet it: real sockets, a module per behaviour.
#![allow(clippy::unwrap_used)]

mod configuration;
mod database;
mod pooling;
mod setup;
mod simulator;
mod store;
pub mod support;
mod token_source;
