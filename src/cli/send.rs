//! `dvgate send`: loads a file of records through the gateway, one split job after another.
//!
//! A job starts only when the one before has ended, which keeps the records' order across jobs.

mod blocked;
mod gateway;
mod journal;
mod records;
mod run;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use url::Url;

use self::blocked::Blocked;
use self::gateway::GatewayClient;
use self::journal::{Journal, SetAside};
use self::records::Records;
use self::run::Load;
use crate::records::json::{SplitLimits, SplitOn};
use crate::wire::names;

const BAR: &str = "{wide_bar} {human_pos}/{human_len}  {per_sec:0}  {eta} left";
const INTERRUPTED: u8 = 130;

/// Send each record of a JSON or JSON Lines file, with the caller's key in DVGATE_KEY
#[derive(clap::Args)]
pub struct Args {
    /// A JSON array, or one record on each line
    file: PathBuf,
    /// Where each record goes, on the gateway; `{field}` is filled from the record
    url: Url,
    #[arg(long, short = 'X', default_value = "POST", value_parser = method)]
    method: Method,
    /// 'Name: value', for every record; 'Dvgate-Split-On: /value' finds an array inside the file
    #[arg(long = "header", short = 'H', value_name = "HEADER")]
    headers: Vec<String>,
    /// The most records in one job; lower it to fit a quota
    #[arg(long, value_name = "N", default_value_t = 50_000,
          value_parser = clap::value_parser!(u64).range(1..=SplitLimits::JOB.items))]
    records_per_job: u64,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args {
        file,
        url,
        method,
        headers,
        records_per_job,
    } = args;
    let mut headers = parse_headers(&headers)?;
    let split_on = headers
        .remove(&names::SPLIT_ON)
        .map_or(Ok(SplitOn::Top), |on| anyhow::Ok(on.to_str()?.parse()?));
    let name = headers
        .remove(&names::IDEMPOTENCY_KEY)
        .map(|key| key.to_str().map(str::to_owned))
        .transpose()?;
    let stops_on_error = headers
        .get(&names::ON_ERROR)
        .is_some_and(|on| on.as_bytes().eq_ignore_ascii_case(b"stop"));
    let blocked = Blocked::new(method.clone(), &url)?;
    let gateway = GatewayClient::new(url, method, headers, &caller_key()?)?;

    let records = Records::check(&file, split_on.context(&names::SPLIT_ON)?)
        .with_context(|| file.display().to_string())?;
    let mut journal = Journal::open(&file, records.fingerprint(&gateway.describe_call()), name)?;
    let total = records.count();
    if journal.has_begun() {
        eprintln!(
            "Resuming after {} of {} records.",
            HumanCount(journal.done()),
            HumanCount(total)
        );
    }

    let bar = ProgressBar::new(total)
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_position(journal.done());
    let run = Load::new(&gateway, &mut journal, blocked, stops_on_error, &bar)?;
    let ended = tokio::select! {
        result = run.send(records, records_per_job) => Some(result),
        Ok(()) = tokio::signal::ctrl_c() => None,
    };
    bar.finish_and_clear();
    match ended {
        Some(Ok(())) => summarize(journal, total, &bar),
        Some(Err(error)) if journal.has_begun() => {
            Err(error.context("stopped; the same command resumes"))
        }
        Some(Err(error)) => Err(error.context("nothing was sent")),
        None => {
            eprintln!(
                "Interrupted. The gateway finishes the job it has; the same command resumes."
            );
            Ok(ExitCode::from(INTERRUPTED))
        }
    }
}

fn summarize(journal: Journal, total: u64, bar: &ProgressBar) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout();
    let [failed, unknown] = SetAside::ALL.map(|outcome| journal.set_aside(outcome));
    let succeeded = total - failed - unknown;
    writeln!(
        out,
        "{} of {} records succeeded, in {:.1?}.",
        HumanCount(succeeded),
        HumanCount(total),
        bar.elapsed()
    )?;
    if failed > 0 {
        writeln!(
            out,
            "{} failed or were skipped: {}",
            HumanCount(failed),
            journal.report_path(SetAside::Failed).display()
        )?;
    }
    if unknown > 0 {
        let path = journal.report_path(SetAside::Unknown);
        writeln!(
            out,
            "{} may or may not have been written; check before sending them again: {}",
            HumanCount(unknown),
            path.display()
        )?;
    }
    journal.close()?;
    Ok(if succeeded == total {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn method(text: &str) -> Result<Method, http::method::InvalidMethod> {
    text.to_ascii_uppercase().parse()
}

fn caller_key() -> anyhow::Result<String> {
    match std::env::var("DVGATE_KEY") {
        Ok(key) if !key.trim().is_empty() => Ok(key.trim().to_owned()),
        _ => bail!("set DVGATE_KEY to the key of a [[caller]] in the gateway's configuration"),
    }
}

/// No error repeats a value, which may be a secret.
fn parse_headers(lines: &[String]) -> anyhow::Result<HeaderMap> {
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        HeaderName::try_from(name.trim())
            .ok()
            .zip(HeaderValue::try_from(value.trim()).ok())
    };
    let headers = lines
        .iter()
        .map(|line| parse(line).context("a --header must read 'Name: value'"));
    let headers: HeaderMap = headers.collect::<Result<_, _>>()?;
    for name in ["authorization", "content-length", "content-encoding"] {
        ensure!(
            !headers.contains_key(name),
            "leave out the header {name}, which is set for you"
        );
    }
    Ok(headers)
}
