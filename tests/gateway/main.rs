//! The gateway as its users meet it: real sockets, a module per behaviour.
#![allow(clippy::unwrap_used)]

mod configuration;
mod database;
mod setup;
mod simulator;
mod store;
mod token_source;
