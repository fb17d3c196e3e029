//! The one send path: wait for a permit, get a token, send, replay.

mod call;
mod caller_counts;
mod credentials;
mod dispatcher;
mod handle;
mod health;
mod metrics;
mod operations;
mod pools;
mod send;
mod share_keys;
mod status;
mod upstream;

pub use self::call::{Call, Patience, StreamedAnswer};
pub use self::dispatcher::Merge;
pub(crate) use self::dispatcher::Waiter;
pub use self::handle::{Packer, Pool};
pub use self::health::{Symptom, Trial};
pub use self::operations::Operations;
pub use self::pools::Pools;
pub use self::send::{
    AttemptResult, Attempted, Effort, Exchange, Failure, Member, MemberResult, Sender, Silence,
    Step, Turn, map_answer,
};
pub(crate) use self::share_keys::ShareKey;
pub use self::status::{CredentialState, CredentialStatus, PoolStatus, Totals};

pub use self::upstream::{Rejection, Upstream, WhoAmI};
