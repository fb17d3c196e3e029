//! `dvgate jobs cancel`, `retry` and `release`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::pin::pin;
use std::process::ExitCode;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;

use super::api::{Filters, Id, Job, JobsApi};
use crate::cli::client::printable;

const CANCELS_AT_ONCE: usize = 32;

#[derive(clap::Args)]
pub struct Selection {
    /// The jobs' ids, or their first eight digits
    #[arg(value_name = "ID", conflicts_with = "filters")]
    ids: Vec<Id>,
    #[command(flatten)]
    filters: Filters,
    /// Do not ask before acting on all the jobs that match
    #[arg(long, short)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Cancel,
    Retry { unknown: bool },
    Release,
}

impl Action {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Cancel => ("Cancel", "cancelled"),
            Self::Retry { .. } => ("Retry", "retried"),
            Self::Release => ("Release", "released"),
        }
    }

    fn route(self) -> (Method, &'static str) {
        match self {
            Self::Cancel => (Method::DELETE, ""),
            Self::Retry { unknown: false } => (Method::POST, "/retry"),
            Self::Retry { unknown: true } => (Method::POST, "/retry?unknown=true"),
            Self::Release => (Method::POST, "/release"),
        }
    }

    fn would_change(self, job: &Job) -> bool {
        match self {
            Self::Cancel => job.pending > 0,
            Self::Retry { unknown } => {
                job.pending == 0 && (job.failed + job.skipped > 0 || (unknown && job.unknown > 0))
            }
            Self::Release => job.releasable,
        }
    }

    /// What came of it, from the status that the gateway answered with.
    fn outcome(self, job: &Job) -> String {
        match self {
            Self::Cancel if job.pending > 0 => {
                "cancelled; its calls in flight run to their end".into()
            }
            Self::Cancel if job.state != "cancelled" => {
                format!("had already ended as {}", job.state)
            }
            Self::Retry { .. } if job.pending == 0 && job.unknown > 0 => {
                "nothing to retry; --unknown sends the writes again that may have run".into()
            }
            Self::Retry { .. } if job.pending == 0 => "nothing to retry".into(),
            _ => self.words().1.into(),
        }
    }
}

pub async fn run(api: &JobsApi, action: Action, selection: Selection) -> anyhow::Result<ExitCode> {
    let Selection {
        mut ids,
        filters,
        yes,
    } = selection;
    if ids.is_empty() {
        // An id from a variable that is not set must not mean every job.
        ensure!(
            !filters.query().is_empty(),
            "give the jobs' ids, or --state, --pool or --caller"
        );
        let matches = Matches::find(api, action, &filters).await?;
        if matches.ids.is_empty() {
            println!("No job that matches can be {}.", action.words().1);
            return Ok(ExitCode::SUCCESS);
        }
        ensure!(
            yes || matches.confirm(action)?,
            "nothing was changed; answer `y`, or add --yes"
        );
        ids = matches.ids;
        // Cancelled from the newest, none starts because one before it has gone. The others keep their order.
        if action != Action::Cancel {
            ids.reverse();
        }
    }
    let at_once = if action == Action::Cancel {
        CANCELS_AT_ONCE
    } else {
        1
    };
    let steer = async |id| {
        let (method, below) = action.route();
        (id, api.ask::<Job>(method, id, below).await)
    };
    let (mut results, mut exit) = (
        stream::iter(&ids).map(steer).buffered(at_once),
        ExitCode::SUCCESS,
    );
    while let Some((id, result)) = results.next().await {
        match result {
            // The work goes on even if nobody reads of it.
            Ok(job) => drop(writeln!(
                io::stdout(),
                "{}  {}",
                printable(job.id.as_str()),
                action.outcome(&job)
            )),
            Err(error) => {
                eprintln!("{}  error: {error:#}", printable(id.as_str()));
                exit = ExitCode::FAILURE;
            }
        }
    }
    Ok(exit)
}

#[derive(Default)]
struct Matches {
    /// Newest first.
    ids: Vec<Id>,
    by_caller_and_pool: BTreeMap<(String, String), u64>,
}

impl Matches {
    async fn find(api: &JobsApi, action: Action, filters: &Filters) -> anyhow::Result<Self> {
        let (mut documents, mut matches) = (pin!(api.list(filters)), Self::default());
        while let Some(document) = documents.try_next().await? {
            let job = Job::read(&document)?;
            if action.would_change(&job) {
                matches.ids.push(job.id);
                *matches
                    .by_caller_and_pool
                    .entry((job.caller, job.pool))
                    .or_default() += 1;
            }
        }
        Ok(matches)
    }

    fn confirm(&self, action: Action) -> io::Result<bool> {
        for ((caller, pool), jobs) in &self.by_caller_and_pool {
            eprintln!("{jobs:>9}  of {} on {}", printable(caller), printable(pool));
        }
        let jobs = if self.ids.len() == 1 { "job" } else { "jobs" };
        eprint!("{} {} {jobs}? [y/N] ", action.words().0, self.ids.len());
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
    }
}
