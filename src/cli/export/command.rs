//! The arguments of `export`, and its steps from the first check to the finished file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use url::Url;

use super::delta::Delta;
use super::draft::Draft;
use super::extract::{Extract, Source};
use super::query::Query;
use super::table;
use crate::cli::client::{CallError, GatewayClient, describe_call, parse_headers};
use crate::cli::files;
use crate::dataverse::prefer;
use crate::os::{self, StopSignals};
use crate::records::fetch_xml;
use crate::wire::names;

const BAR: &str = "{spinner} {human_pos} rows  {per_sec:0}  {elapsed}";
const TICK: Duration = Duration::from_millis(200);
const LARGEST_PAGE: u64 = 5000;

/// Save the rows of a query, with the caller's key in DVGATE_KEY
#[derive(clap::Args)]
pub struct Args {
    /// A table or any query, on the gateway
    url: Url,
    /// A new file: CSV if its name ends in .csv, and otherwise JSON Lines
    file: PathBuf,
    /// Keep a delta link in FILE.delta, and from the second run on save only what has changed
    #[arg(long)]
    changes: bool,
    /// 'Name: value', for every page
    #[arg(long = "header", short = 'H', value_name = "HEADER")]
    headers: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args {
        url, file, changes, ..
    } = &args;
    ensure!(
        file.symlink_metadata().is_err(),
        "{} exists, and is never overwritten; move it away first",
        file.display()
    );
    ensure!(
        !has_extension(file, "xlsx"),
        "a workbook cannot be written; export to a .csv file"
    );
    let (query, mut headers) = (Query::of(url), parse_headers(&args.headers)?);
    let delta = changes.then(|| Delta::read(file, &query)).transpose()?;
    add_own_headers(&mut headers, &query, *changes)?;
    let gateway = GatewayClient::new(url, &headers)?;

    let link = delta.as_ref().and_then(|delta| delta.link.as_deref());
    let call = Sha256::new_with_prefix(describe_call(&Method::GET, url, &headers));
    let fingerprint =
        BASE64_STANDARD.encode(call.chain_update(link.unwrap_or_default()).finalize());
    let mut draft = Draft::open(file, fingerprint)?;
    if draft.plan().is_some() {
        eprintln!("Resuming after {} rows.", HumanCount(draft.rows()));
        gateway.wait_if_away();
    }
    let folder = std::path::absolute(file)?.with_file_name("");
    let source = Source {
        gateway,
        headers,
        folder,
    };
    let first =
        changes.then(|| link.map_or_else(|| query.first_page(), |it| query.target_of_link(it)));

    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_position(draft.rows());
    bar.enable_steady_tick(TICK);
    let mut signals = StopSignals::catch()?;
    let export = async {
        let extract = Extract::new(source, &query, &mut draft, &bar);
        let next_link = extract.run(first).await?;
        ensure!(
            next_link.is_some() || !changes,
            "the service gave no delta link; turn on change tracking for the table"
        );
        draft.save()?;
        publish(&draft, file, &query).await?;
        Ok(next_link)
    };
    let ending = tokio::select! {
        ending = export => Some(ending),
        _ = signals.next() => None,
    };
    bar.finish_and_clear();

    let rows = HumanCount(draft.rows());
    match ending {
        Some(Ok(next_link)) => {
            draft.remove()?;
            // Only now: until the link moves on, the next run brings these changes again.
            if let Some((delta, link)) = delta.zip(next_link) {
                delta.save(&link)?;
            }
            let took = bar.elapsed();
            writeln!(
                io::stdout(),
                "Saved {rows} rows to {}, in {took:.1?}.",
                file.display()
            )?;
            Ok(ExitCode::SUCCESS)
        }
        None => {
            draft.save()?;
            eprintln!("Stopped after {rows} rows; the same command resumes.");
            Ok(os::INTERRUPTED.into())
        }
        Some(Err(error)) if draft.rows() > 0 => {
            // If this fails too, as on a full disk, the last save still holds.
            let _ = draft.save();
            let path = draft.path.display();
            Err(error.context(format!(
                "stopped after {rows} rows; the same command resumes, or starts over if {path} is deleted"
            )))
        }
        Some(Err(error)) => {
            draft.remove()?;
            let status = error.downcast_ref::<CallError>().and_then(|it| it.status);
            let is_refused = matches!(status, Some(StatusCode::BAD_REQUEST | StatusCode::GONE));
            Err(match delta.filter(|delta| delta.link.is_some() && is_refused) {
                Some(Delta { path, .. }) => error.context(format!(
                    "the saved link was refused; if it has expired, delete {} to start with all rows",
                    path.display()
                )),
                None => error.context("nothing was saved"),
            })
        }
    }
}

/// The user's own preferences and priority come first.
fn add_own_headers(
    headers: &mut HeaderMap,
    query: &Query,
    tracks_changes: bool,
) -> anyhow::Result<()> {
    for (name, value) in [(&ACCEPT, "application/json"), (&names::PRIORITY, "bulk")] {
        headers
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    let page_size = query.top().unwrap_or(LARGEST_PAGE).clamp(1, LARGEST_PAGE);
    prefer::add_missing(
        headers,
        &format!("odata.maxpagesize={page_size}").try_into()?,
    );
    if tracks_changes {
        prefer::add_missing(headers, &HeaderValue::from_static("odata.track-changes"));
    }
    if query.runs_fetch_xml() {
        prefer::add_annotations(headers, fetch_xml::PAGING_ANNOTATIONS)?;
    }
    Ok(())
}

/// Gives `file` its name only once it is whole and on disk, and only if that name is still free.
async fn publish(draft: &Draft, file: &Path, query: &Query) -> anyhow::Result<()> {
    let mut whole = draft.path.clone();
    if has_extension(file, "csv") {
        whole.add_extension("new");
        let (lines, out) = (draft.reader()?, os::open_private(&whole)?);
        let selected: Vec<_> = query.selected().into_iter().map(str::to_owned).collect();
        let convert = move || {
            out.set_len(0)?;
            table::write(&lines, &selected, &out)?;
            anyhow::Ok(out.sync_all()?)
        };
        tokio::task::spawn_blocking(convert).await??;
    }
    files::rename_unless_taken(&whole, file).with_context(|| format!("writing {}", file.display()))
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case(extension))
}
