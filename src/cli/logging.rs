//! Logs on stderr: text at a terminal, JSON elsewhere.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::prelude::*;

pub fn init(default: LevelFilter) {
    let wanted = EnvFilter::builder()
        .with_default_directive(default.into())
        .from_env_lossy();
    // Libraries print headers and URLs when verbose, so `RUST_LOG` opens up only our own lines.
    let safe = Targets::new()
        .with_default(LevelFilter::ERROR)
        .with_target(env!("CARGO_CRATE_NAME"), LevelFilter::TRACE);

    let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
    let lines = if stderr().is_terminal() {
        lines.with_target(false).boxed()
    } else {
        lines.json().flatten_event(true).boxed()
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(wanted)
        .with(safe)
        .init();
}
