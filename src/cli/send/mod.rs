//! `dvgate send`: loads a file of records through the gateway, one split job after another.

mod blocked;
mod columns;
mod command;
mod destination;
mod format;
mod input;
mod journal;
mod load;
mod mistake;
mod prepare;
mod reader;
mod reports;
mod sheet;
mod summary;
mod text;
mod totals;

pub use self::command::{Args, run};
