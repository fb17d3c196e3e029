//! Callers' connections, and what is done for every request on them.

pub mod access_log;
pub mod compression;
pub mod connections;
pub mod listener;
mod malformed;
pub mod outlet;
mod socket;
mod streams;
