//! The configuration file: its shape, its secrets and its validation.
//!
//! Whatever is in a [`Config`] is valid: limits are above zero, durations can be added to an
//! `Instant`, names are unique and fit in a header or a label, and certificates match their keys.

mod address;
mod backlog;
mod caller;
mod credential;
mod document;
mod expiry;
mod file;
mod pool;
mod pool_kind;
mod secret;
mod sources;
mod store;
mod tls;

pub use address::{BaseUrl, is_loopback};
pub use backlog::BacklogLimit;
pub use caller::{Allowance, CallerConfig, EntraCaller, Identity};
pub use credential::{CredentialConfig, Grant, Proof};
pub use expiry::Expiry;
pub use file::{Config, ConfigError};
pub use pool::PoolConfig;
pub use pool_kind::PoolKind;
pub use secret::Secret;
pub use sources::{Sources, Unreadable};
pub use store::StoreLocation;
pub use tls::{ClientCertificate, Trust};
