//! Merging: when one caller asks for more requests than the budget has, its small calls share them.

mod costs;
mod demand;
mod merging;
mod pace;

pub use self::demand::BatchEnd;
pub(super) use self::merging::Merging;
