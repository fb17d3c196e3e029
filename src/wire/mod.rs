//! What every part that speaks HTTP shares.

mod backoff;
mod client;
mod coalesce;
pub mod gzip;
pub mod headers;
pub mod names;
mod payload;
mod problem;
mod repeat;
mod target;

pub use self::backoff::Backoff;
pub use self::client::{client_builder, http_client, read_answer, root_cause};
pub use self::coalesce::Coalesced;
pub use self::payload::{Payload, Spool};
pub use self::problem::{Code, Problem};
pub use self::repeat::Repeat;
pub use self::target::{BadTarget, Target, has_dot_segment};
