//! What every part that speaks HTTP shares.

mod backoff;
mod client;
mod coalesce;
pub mod descriptors;
mod disk;
pub mod gzip;
pub mod headers;
pub mod memory;
pub mod names;
mod payload;
mod problem;
mod repeat;
mod spool;
mod target;
mod temp_file;

pub use self::backoff::Backoff;
pub use self::client::{client_builder, http_client, read_answer, root_cause};
pub use self::coalesce::Coalesced;
pub use self::disk::{Disk, NoRoom, Portion};
pub use self::payload::Payload;
pub use self::problem::{Code, Problem};
pub use self::repeat::Repeat;
pub use self::spool::Spool;
pub use self::target::{BadTarget, Target, has_dot_segment};
pub use self::temp_file::{TempError, TempUse};
