//! The operators' listener: metrics, health and the status page. Nothing here changes anything.

mod callers;
mod diagnosis;
mod exposition;
mod gauges;
mod history;
mod reloads;
mod routes;
mod server;
mod status;
mod warnings;
mod watched;

pub use self::reloads::Reloads;
pub use self::watched::{Admin, Watched};
