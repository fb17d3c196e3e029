//! The connections to an upstream, and the requests that go over them.

mod early_answer;
mod endpoint;
mod own_reads;
mod transport;

pub use self::endpoint::Upstream;
pub use self::own_reads::{Rejection, WhoAmI};
pub use self::transport::{PooledConnection, SendError};
