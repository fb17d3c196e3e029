//! `dvgate check --measure`: finds out how one environment behaves, with reads only.

mod budget_header;
mod experiments;
mod reader;
mod results;

pub use self::experiments::run;
pub use self::results::Measurements;
