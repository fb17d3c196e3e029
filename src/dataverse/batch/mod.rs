//! The multipart format of `$batch`.
//!
//! A batch is read as leniently as real clients write it. But the policy must see every header and
//! method that the service will, so whatever two parsers could read differently is an error.

mod answer;
mod error;
mod head;
mod inspect;
mod links;
pub mod mergeable;
pub mod pack;
mod reader;
mod refused;
mod writes;

pub use answer::{BatchAnswer, PartAnswer, PartFinder};
pub use error::BatchError;
pub(super) use head::boundary;
pub use inspect::BatchSummary;
pub(super) use links::{BatchLinks, Side};
pub use refused::RefusedParts;
pub use writes::Writes;
