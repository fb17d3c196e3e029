//! What differs between the Web API and a plain `http` pool: what a request demands, how it is
//! addressed, and what an answer means.

mod demand;
mod kind;
mod relink;
mod verdict;

pub use self::demand::Demand;
pub use self::kind::Protocol;
pub use self::verdict::{Doubt, Evidence, NotRun, Source, Verdict};
