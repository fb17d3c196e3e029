//! The gateway as its users meet it: real sockets, a module per behaviour.
#![allow(clippy::unwrap_used)]

mod admin;
mod authentication;
mod boundaries;
mod configuration;
mod connections;
mod database;
mod entra;
mod expiry;
mod files;
mod forwarding;
mod jobs;
mod lifecycle;
mod limits;
mod links;
mod merging;
mod outages;
mod partners;
mod policy;
mod pooling;
mod replay;
mod replicas;
mod setup;
mod simulator;
mod soak;
mod soap;
mod store;
pub mod support;
mod tls;
mod token_source;
mod tokens;
mod usage;
