//! `dvgate jobs`: lists, shows and steers the jobs of a running gateway.

mod api;
mod command;
mod list;
mod show;
mod steer;

pub use self::command::{Args, run};
