//! The log: text at a terminal, JSON elsewhere.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

type Lines = Box<dyn Layer<Registry> + Send + Sync>;

pub fn on_stderr() -> Lines {
    match stderr().is_terminal() {
        true => fmt::layer().with_writer(stderr).with_target(false).boxed(),
        false => json(stderr),
    }
}

pub fn json(to: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> Lines {
    fmt::layer()
        .with_writer(to)
        .json()
        .flatten_event(true)
        .boxed()
}

pub fn init(default: LevelFilter, lines: Lines) {
    let wanted = EnvFilter::builder()
        .with_default_directive(default.into())
        .from_env_lossy();
    // Libraries print headers and URLs when verbose, so `RUST_LOG` opens up only our own lines.
    let safe = Targets::new()
        .with_default(LevelFilter::ERROR)
        .with_target(env!("CARGO_CRATE_NAME"), LevelFilter::TRACE);

    tracing_subscriber::registry()
        .with(lines)
        .with(wanted)
        .with(safe)
        .init();
}
