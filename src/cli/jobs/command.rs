//! The command line.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Context;
use url::Url;

use super::api::{Filters, Id, JobsApi};
use super::steer::{Action, Selection};
use super::{list, show, steer};

/// List, show and steer jobs; the key is in DVGATE_KEY
#[derive(clap::Args)]
pub struct Args {
    /// The gateway's address
    #[arg(long, env = "DVGATE_URL", hide_env_values = true, global = true)]
    url: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List jobs, newest first
    List {
        #[command(flatten)]
        filters: Filters,
        /// Print each job's status as a line of JSON
        #[arg(long)]
        json: bool,
        /// Stop after so many jobs
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show a job's status, its request, and its failures by reason
    Show {
        /// The job's id, or its first eight digits
        id: Id,
    },
    /// Skip what has not started
    Cancel(Selection),
    /// Run failed and skipped items again
    Retry {
        #[command(flatten)]
        selection: Selection,
        /// Also send the writes again that may have run
        #[arg(long)]
        unknown: bool,
    },
    /// Let held jobs go to their pool's new `url`, or run as their caller's new `act_as`
    Release(Selection),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let url = args.url.and_then(|url| Url::parse(url.trim()).ok());
    let url =
        url.context("set DVGATE_URL to the gateway's address, such as http://127.0.0.1:8080")?;
    let api = JobsApi::new(&url)?;
    let printed = match args.command {
        Command::List {
            filters,
            json,
            limit,
        } => list::run(&api, &filters, json, limit).await,
        Command::Show { id } => show::run(&api, &id).await,
        Command::Cancel(selection) => return steer::run(&api, Action::Cancel, selection).await,
        Command::Release(selection) => return steer::run(&api, Action::Release, selection).await,
        Command::Retry { selection, unknown } => {
            return steer::run(&api, Action::Retry { unknown }, selection).await;
        }
    };
    // As with `| head`.
    let reader_has_left = |error: &anyhow::Error| {
        error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
    };
    match printed {
        Err(error) if !reader_has_left(&error) => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}
