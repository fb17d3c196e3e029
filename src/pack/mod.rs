//! Many calls as one `$batch` or bulk message, and one answer as an outcome for each.

pub mod batch;
mod buffered;
pub mod bulk;
pub mod merge;
mod outcome;
mod probe;
mod sizing;

pub use self::buffered::{BufferedAnswer, Cut};
pub use self::outcome::{Judge, Outcome, Setback};
pub use self::probe::BatchProbe;
pub use self::sizing::Sizer;
