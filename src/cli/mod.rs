//! The commands, one file each.

mod backup;
mod check;
mod client;
mod demo;
mod export;
mod files;
mod init;
mod jobs;
mod logging;
mod os;
mod send;
mod serve;
mod simulate;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::{Builder, Runtime};
use tracing::level_filters::LevelFilter;

/// A gateway for Microsoft Dataverse: a pool of application users behind one address.
#[derive(Parser)]
#[command(name = "dvgate", version)]
enum Command {
    Serve(serve::Args),
    Demo(demo::Args),
    Init(init::Args),
    Check(check::Args),
    Send(Box<send::Args>),
    Export(export::Args),
    Jobs(jobs::Args),
    Backup(backup::Args),
    Simulate(Box<simulate::Args>),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(args).await,
            Self::Demo(args) => demo::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Send(args) => send::run(*args).await,
            Self::Export(args) => export::run(args).await,
            Self::Jobs(args) => jobs::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Simulate(args) => simulate::run(*args).await,
        }
    }
}

/// Runs the command named on the command line.
pub fn main() -> ExitCode {
    start().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn start() -> anyhow::Result<ExitCode> {
    let command = Command::parse();
    logging::init(match command {
        Command::Serve(_) => LevelFilter::INFO,
        _ => LevelFilter::WARN,
    });
    // A waiting caller holds a descriptor, and the usual soft limit is 1024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
    let runtime = runtime()?;
    let outcome = runtime.block_on(command.run());
    runtime.shutdown_background();
    outcome
}

fn runtime() -> std::io::Result<Runtime> {
    let mut builder = match std::thread::available_parallelism()?.get() {
        // On a single core, work stealing only costs.
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    // Each has a stack and a heap of its own, and a burst of bodies on disk would start 512.
    builder.max_blocking_threads(32).enable_all().build()
}
