//! Durable work: tickets, splits and the running of their items.

mod accept;
mod admission;
mod adopt;
mod context;
mod input;
mod log;
mod metrics;
mod needs;
mod overview;
mod parsing;
mod request;
mod run;
mod secrets;
mod service;
mod split;
mod status;
mod steer;
mod stored;
mod ticket_records;
mod watch;

pub use self::accept::{Preparation, Proposal, Split, Submitted};
pub use self::needs::Needs;
pub use self::parsing::count_rows;
pub use self::request::{JobRequest, Pace};
pub use self::service::Jobs;
pub use self::status::{JobStatus, Snapshot};
pub use self::stored::read_headers;
pub use crate::store::{
    Backlog, Filter, Item, ItemState, Job, JobId, JobState, Kind, OnError, Scope, StateFilter,
};
