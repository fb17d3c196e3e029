//! The arguments of `send`, and its steps from the first check to the summary.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::blocked::Blocked;
use super::destination::Destination;
use super::journal::Journal;
use super::load::{Ending, Load};
use super::prepare::Reading;
use super::reports::{Report, Reports};
use super::summary;
use crate::cli::client::{GatewayClient, describe_call, parse_headers, printable};
use crate::os::{self, StopSignals};
use crate::records::json::SplitLimits;
use crate::wire::names;

const BAR: &str = "{wide_bar} {human_pos}/{human_len}  {per_sec:0}  {eta} left";
const SHOWN_IN_DRY_RUN: u64 = 5;

/// Send each record of a CSV, JSON or JSON Lines file, with the caller's key in DVGATE_KEY
#[derive(clap::Args)]
pub struct Args {
    /// CSV with a header, JSON, JSON Lines or, for a delete, one id on each line
    file: PathBuf,
    /// Where each record goes, on the gateway; `{field}` is filled from the record
    url: Url,
    #[arg(long, short = 'X', default_value = "POST", value_parser = method)]
    method: Method,
    /// 'Name: value', for every record; 'Dvgate-Split-On: /value' finds an array inside the file
    #[arg(long = "header", short = 'H', value_name = "HEADER")]
    headers: Vec<String>,
    /// Check the file and show its first records as they would be sent, but send nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop after the first N records; the same command without it goes on from there
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// The most records in one job; lower it to fit a quota
    #[arg(long, value_name = "N", default_value_t = 50_000,
          value_parser = clap::value_parser!(u64).range(1..=SplitLimits::JOB.items))]
    records_per_job: u64,
    #[command(flatten)]
    reading: Reading,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (file, url, method) = (&args.file, &args.url, &args.method);
    ensure!(
        !matches!(*method, Method::GET | Method::HEAD),
        "send keeps no answers; to save rows, use `dvgate export URL FILE`"
    );
    let mut headers = parse_headers(&args.headers)?;
    let mut take = |name| {
        headers
            .remove(name)
            .map(|it| it.to_str().map(str::to_owned))
            .transpose()
    };
    let split_on = take(&names::SPLIT_ON)?
        .map(|on| on.parse())
        .transpose()
        .context(&names::SPLIT_ON)?;
    let name = take(&names::IDEMPOTENCY_KEY)?;
    headers
        .entry(CONTENT_TYPE)
        .or_insert(HeaderValue::from_static("application/json"));
    let call = describe_call(method, url, &headers);
    add_label(&mut headers, file);

    let gateway = GatewayClient::new(url, &headers)?;
    let mut destination = Destination::new(method.clone(), url)?;
    let input = args
        .reading
        .prepare(file, split_on, &gateway, &mut destination)
        .await;
    let input =
        Arc::new(input.with_context(|| format!("nothing was sent from {}", file.display()))?);
    if args.dry_run {
        let shown = args.limit.unwrap_or(SHOWN_IN_DRY_RUN);
        summary::of_dry_run(&mut io::stdout(), &input, &destination, shown)?;
        return Ok(ExitCode::SUCCESS);
    }

    let reports = Reports { input: &input };
    let mut journal = Journal::open(reports, input.fingerprint(&call), name)?;
    let end = args.limit.unwrap_or(u64::MAX).min(input.count);
    if journal.has_begun() {
        let [ended, total] = [journal.ended(), input.count].map(HumanCount);
        eprintln!("Resuming after {ended} of {total} records.");
        gateway.wait_if_away();
    }
    let bar = ProgressBar::new(end)
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_position(journal.ended());
    let (mut signals, interrupt) = (StopSignals::catch()?, CancellationToken::new());
    let load = Load {
        gateway: &gateway,
        destination: &destination,
        headers: &headers,
        blocked: Blocked::read(&destination, &journal)?,
        journal: &mut journal,
        bar: &bar,
        interrupt: &interrupt,
        failures_shown: 0,
    };
    let interrupted_twice = async {
        signals.next().await;
        interrupt.cancel();
        bar.suspend(|| eprintln!("Stopping at the gateway. Press Ctrl-C again to leave at once."));
        signals.next().await;
    };
    let ending = tokio::select! {
        ending = load.send(input.clone(), end, args.records_per_job) => Some(ending),
        () = interrupted_twice => None,
    };
    bar.finish_and_clear();

    conclude(ending, journal, bar.elapsed())
}

/// There is no `ending` if the user did not wait for one.
fn conclude(
    ending: Option<anyhow::Result<Ending>>,
    journal: Journal,
    took: Duration,
) -> anyhow::Result<ExitCode> {
    let total = journal.reports.input.count;
    let ending = ending.transpose().context(match journal.has_begun() {
        true => "stopped; the same command resumes",
        false => "nothing was sent",
    })?;
    Ok(match ending {
        Some(Ending::Done) => {
            summary::of_load(&mut io::stdout(), &journal, took)?;
            let set_aside =
                journal.records_in(Report::Failed) + journal.records_in(Report::Unknown);
            if journal.done() == total {
                journal.close()?;
            }
            u8::from(set_aside > 0).into()
        }
        Some(Ending::FailedTrial) => {
            summary::of_failed_trial(&mut io::stdout(), &journal)?;
            ExitCode::FAILURE
        }
        Some(Ending::Interrupted) => {
            let [ended, total] = [journal.ended(), total].map(HumanCount);
            eprintln!("Stopped after {ended} of {total} records; the same command resumes.");
            os::INTERRUPTED.into()
        }
        None => {
            eprintln!("The gateway may go on with the job it has; the same command resumes.");
            os::INTERRUPTED.into()
        }
    })
}

/// The gateway shows it with each job.
fn add_label(headers: &mut HeaderMap, file: &Path) {
    let name = printable(&file.file_name().unwrap_or_default().to_string_lossy());
    if let Ok(label) = HeaderValue::try_from(name.trim()) {
        headers.entry("dvgate-label").or_insert(label);
    }
}

fn method(text: &str) -> Result<Method, http::method::InvalidMethod> {
    text.to_ascii_uppercase().parse()
}
