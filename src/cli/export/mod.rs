//! `dvgate export`: saves the rows of a query, read through the gateway.

mod command;
mod delta;
mod draft;
mod extract;
mod page;
mod plan;
mod query;
mod row;
mod table;

pub use self::command::{Args, run};
