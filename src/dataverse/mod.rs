//! What Dataverse puts on the wire, as pure functions: refusals, links, `$batch`, SOAP and privileges.
//!
//! A *target* here is a request's path and query, below the environment's URL.

mod batch;
mod budget;
pub mod bulk;
mod content;
mod fault;
mod links;
mod operation;
pub mod prefer;
mod privilege;
mod refusal;
mod rewrite;
pub mod soap;
mod target;
#[cfg(test)]
mod tests;
mod text;

pub use batch::{
    BatchAnswer, BatchError, BatchSummary, PartAnswer, PartFinder, RefusedParts, Writes, mergeable,
    pack,
};
pub use budget::{DELAY_PROBE, PARALLELISM, Remaining, USUAL_REQUESTS, retry_after};
pub use fault::{Fault, TOO_MANY_REQUESTS, UNEXPECTED};
pub use links::Links;
pub use operation::Operation;
pub use privilege::{Privilege, Privileges, writes};
pub use refusal::{Exclusion, Refusal, throttle_among};
pub use rewrite::{AnswerRewriter, RequestRewriter, room_for};
pub use target::{is_batch, is_plain_batch};
