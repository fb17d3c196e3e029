//! Who goes next, on which credential, and when. No I/O and no clock: time is an argument.
//!
//! The driver reports events to a [`Scheduler`]. After each one it calls [`Scheduler::poll`] until
//! that returns `None`, and does so again at [`Scheduler::next_wakeup`]. `docs/scheduling.md`
//! explains the decisions.

mod allowance;
mod budget;
mod call;
mod charge;
mod clock;
mod credential;
mod execution;
mod header;
mod limits;
mod log;
mod queue;
mod requests;
mod roster;
mod scheduler;
mod snapshot;
#[cfg(test)]
mod tests;
mod trend;

pub use call::{Admission, Affinity, Grant, Place, Priority, Reason, Refusal, Request};
pub use credential::{CredentialId, Standing};
pub use limits::{Discipline, Exceeded, Feedback, Learned, Limits, Settings, Share, Throttle};
pub use queue::Ticket;
pub use scheduler::Scheduler;
pub use snapshot::{Constraint, CredentialSnapshot, Expiries, Snapshot, Usage};
