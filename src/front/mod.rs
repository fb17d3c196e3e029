//! The callers' listener: who is calling, what they may do, and where the call goes.

pub mod auth;
mod call;
mod callers;
mod forward;
mod handler;
mod jobs_api;
mod quota_sync;
mod routes;
mod server;

pub use self::handler::Front;
pub use self::quota_sync::QuotaSync;
pub use self::server::connections::Connections;
pub use self::server::listener;
