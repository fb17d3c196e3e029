//! What differs between the Web API, SOAP and a plain `http` pool: what a request demands, how it is
//! addressed, what an answer means, and how an error is written.

mod demand;
mod envelope;
mod kind;
mod relink;
mod sdk;
mod verdict;

pub use self::demand::Demand;
pub use self::kind::Protocol;
pub use self::verdict::{Doubt, Evidence, NotRun, Source, Verdict};
