//! Runs a split: its items, their order, and the calls that carry them.

mod batch_call;
pub mod fanout;
mod faults;
pub mod frames;
mod plan;
pub mod shape;
mod source;
