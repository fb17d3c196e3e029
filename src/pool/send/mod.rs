//! One call's way from its wait for a slot to its answer.

mod attempt;
mod detach;
mod download;
mod exchange;
mod failure;
mod probe;
mod relay;
mod replay;
mod reservation;
mod serial;

pub use self::exchange::{Exchange, Step, Turn};
pub use self::failure::{Failure, Silence, map_answer};
pub(super) use self::probe::start_probing;
pub(super) use self::serial::free_lapsed_slots;
