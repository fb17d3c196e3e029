//! Callers' connections, and what is done for every request on them.

pub mod access_log;
pub mod compression;
pub mod listener;
mod malformed;
mod socket;
