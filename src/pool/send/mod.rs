//! One call's way from its wait for a slot to its answer.

mod attempt;
mod detach;
mod download;
mod exchange;
mod failure;
pub(super) mod merge;
mod probe;
mod refusals;
mod relay;
mod replay;
mod reservation;
mod serial;

pub use self::exchange::{Effort, Exchange, Step, Turn};
pub use self::failure::{Failure, Silence, map_answer};
pub use self::merge::describe::Sender;
pub use self::merge::member::{Member, MemberResult};
pub(super) use self::probe::start_probing;
pub use self::replay::{AttemptResult, Attempted};
pub(super) use self::serial::free_lapsed_slots;
