//! Divides each credential's limits among the replicas, off the calls' path.
//!
//! Each replica publishes a claim for each credential, and works out its own share from everybody's.
//! `docs/internals.md` has the rules.

mod account;
mod ceiling;
mod claim;
mod divide;
mod handover;
mod ledger;
mod meter;
mod shares;
mod status;
#[cfg(test)]
mod tests;

pub use self::shares::Shares;
pub use self::status::{ReplicaStatus, ShareStatus};
