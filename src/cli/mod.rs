//! The commands, one module each.

mod backup;
mod check;
mod client;
mod completions;
mod demo;
mod export;
mod files;
mod init;
mod jobs;
mod logging;
mod runtime;
mod send;
mod serve;
#[cfg(windows)]
mod service;
mod simulate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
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
    Completions(completions::Args),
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
            Self::Completions(args) => completions::run(&args, Self::command()),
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
    #[cfg(windows)]
    if matches!(&command, Command::Serve(args) if service::run(args)) {
        return Ok(ExitCode::SUCCESS);
    }
    let level = match command {
        Command::Serve(_) => LevelFilter::INFO,
        _ => LevelFilter::WARN,
    };
    logging::init(level, logging::on_stderr());
    runtime::run(async || command.run().await)
}
