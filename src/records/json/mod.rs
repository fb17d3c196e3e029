//! Reading JSON of any size, one item at a time.

mod error;
mod guard;
mod members;
mod split;
#[cfg(test)]
mod tests;

pub use self::error::{InputError, LARGEST_ITEM, SplitError};
pub use self::members::{Member, members};
pub use self::split::{BadPointer, SplitLimits, SplitOn, append_line, split};
