//! The gateway as its users meet it: real sockets, a module per behaviour.
#![allow(clippy::unwrap_used)]

mod database;
mod simulator;
mod store;
