//! Who goes next, on which credential, and when. No I/O and no clock: time is an argument.
//!
//! The driver reports events to a [`Scheduler`]. After each one it calls [`Scheduler::poll`] until
//! that returns `None`, then [`Scheduler::poll_probe`], and does so again at
//! [`Scheduler::next_wakeup`]. `docs/internals.md` explains the decisions.

mod allowance;
mod budget;
mod bulk;
mod call;
mod capacity;
mod charge;
mod clock;
mod credential;
mod credential_id;
mod credentials;
mod execution;
mod header;
mod lane;
mod limits;
mod log;
mod merge;
mod priority;
mod queue;
mod requests;
mod scheduler;
mod snapshot;
mod supply;
#[cfg(test)]
mod tests;
mod trend;

pub use bulk::ProbeResult;
pub use call::{
    Admission, Affinity, Denial, DenialReason, Grant, Mergeable, Place, QueueKey, Request, Shape,
};
pub use credential_id::{CredentialId, TokenState};
pub use limits::{Cause, Discipline, Feedback, Learned, Limits, Settings, Share, Throttle};
pub use log::Expiries;
pub use merge::BatchEnd;
pub use priority::Priority;
pub use scheduler::Scheduler;
pub use snapshot::{Constraint, CredentialSnapshot, Snapshot, Usage};
