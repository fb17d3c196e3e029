//! `dvgate jobs show`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Id, Job, JobsApi};
use crate::cli::client::{Reason, Tally, printable};

const LONGEST_BODY: usize = 4000;

#[derive(Deserialize)]
struct Request {
    method: String,
    url: String,
    headers: BTreeMap<String, String>,
    body: Option<Box<RawValue>>,
    body_url: Option<String>,
}

pub async fn run(api: &JobsApi, id: &Id) -> anyhow::Result<()> {
    let (job, mut out): (Job, _) = (api.ask(Method::GET, id, "").await?, io::stdout());
    status(&mut out, &job)?;
    request(
        &mut out,
        api.ask(Method::GET, &job.id, "/request").await?,
        &job.id,
    )?;
    for (state, heading, count) in [
        ("failed", "Failed", job.failed),
        ("unknown", "Unknown", job.unknown),
    ] {
        if count == 0 {
            continue;
        }
        let (mut tally, path) = (Tally::default(), api.path(&job.id));
        let unanswered = || Reason::without_answer("", "no answer was kept");
        let counted = api.client.items(&path, state, |item| {
            tally.add(item.index as u64, &item.reason().unwrap_or_else(unanswered));
        });
        counted.await?;
        writeln!(out, "\n{heading}:")?;
        let mut others = count;
        for group in tally.groups() {
            let code = Some(printable(&group.reason.code)).filter(|it| !it.is_empty());
            let code = code.map(|code| code + "; ").unwrap_or_default();
            writeln!(
                out,
                "{:>9}  {} ({code}first in item {})",
                group.count, group.reason, group.first_row
            )?;
            others = others.saturating_sub(group.count);
        }
        if others > 0 {
            writeln!(out, "{others:>9}  for other reasons")?;
        }
    }
    Ok(())
}

fn status(out: &mut impl Write, job: &Job) -> io::Result<()> {
    let Job {
        total,
        succeeded,
        failed,
        unknown,
        skipped,
        pending,
        ..
    } = job;
    let items = format!(
        "{total}: {succeeded} succeeded, {failed} failed, {unknown} unknown, {skipped} skipped, {pending} pending"
    );
    let its_turn = (job.state == "waiting" && job.held.is_none()).then_some("for its turn");
    let attempts = job.attempts.to_string();
    let lines = [
        ("Job", Some(job.id.as_str())),
        ("Kind", Some(&job.kind)),
        ("Label", job.label.as_deref()),
        ("Caller", Some(&job.caller)),
        ("Pool", Some(&job.pool)),
        ("State", Some(&job.state)),
        ("Held", job.held.as_deref()),
        ("Waits", its_turn),
        ("Created", Some(&job.created)),
        ("Finished", job.finished.as_deref()),
        ("Items", Some(&items)),
        ("Attempts", Some(&attempts)),
        ("Last error", job.last_error.as_deref()),
    ];
    for (name, value) in lines {
        if let Some(value) = value {
            writeln!(out, "{name:<12}{}", printable(value))?;
        }
    }
    Ok(())
}

fn request(out: &mut impl Write, request: Request, id: &Id) -> io::Result<()> {
    writeln!(
        out,
        "\n{} {}",
        printable(&request.method),
        printable(&request.url)
    )?;
    for (name, value) in &request.headers {
        writeln!(out, "{}: {}", printable(name), printable(value))?;
    }
    // Text that is not JSON comes as a string.
    let body = request
        .body
        .map(|json| serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned()));
    let body: String = body.unwrap_or_default();
    let shown = &body[..body.floor_char_boundary(LONGEST_BODY)];
    if !shown.is_empty() {
        writeln!(
            out,
            "\n{}",
            Vec::from_iter(shown.lines().map(printable)).join("\n")
        )?;
    }
    if shown.len() < body.len() || request.body_url.is_some() {
        writeln!(
            out,
            "\nThe whole body is at /_dvgate/jobs/{}/request/body",
            printable(id.as_str())
        )?;
    }
    Ok(())
}
