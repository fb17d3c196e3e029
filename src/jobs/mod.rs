//! Durable work: tickets, splits and the running of their items.

mod accept;
mod adopt;
mod context;
mod metrics;
mod needs;
mod request;
mod run;
mod service;
mod split;
mod status;
mod steer;
mod stored;
mod ticket_records;

pub use self::accept::{Proposal, Split, Submitted};
pub use self::needs::Needs;
pub use self::request::Pace;
pub use self::service::Jobs;
pub use self::status::{JobStatus, Snapshot};
pub use self::stored::read_headers;
pub use crate::store::{Item, ItemState, Job, JobId, JobState, Kind, OnError};
