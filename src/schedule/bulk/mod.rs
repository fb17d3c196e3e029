//! How many bulk calls the environment's database takes before everybody waits.

mod delay;
mod loaders;
mod throughput;
mod window;

pub(super) use self::loaders::Loaders;
pub use self::window::ProbeResult;
pub(super) use self::window::{BulkCall, BulkWindow};
