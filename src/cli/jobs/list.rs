//! `dvgate jobs list`.

use std::io::{self, Write};
use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};

use super::api::{Filters, Job, JobsApi};
use crate::cli::client::printable;

/// Columns are as wide as so many rows need, so that a long list is printed as it arrives.
const ROWS_AT_ONCE: usize = 1000;
const HEADINGS: [&str; 11] = [
    "ID", "STATE", "POOL", "CALLER", "CREATED", "DONE", "FAILED", "UNKNOWN", "ATTEMPTS", "CALL",
    "NOTE",
];
const LONGEST_CALL: usize = 60;
const LONGEST_NOTE: usize = 120;

type Row = [String; HEADINGS.len()];

pub async fn run(
    api: &JobsApi,
    filters: &Filters,
    json: bool,
    limit: Option<usize>,
) -> anyhow::Result<()> {
    let mut documents = pin!(api.list(filters).take(limit.unwrap_or(usize::MAX)));
    let (mut rows, mut widths) = (vec![HEADINGS.map(String::from)], [0; HEADINGS.len()]);
    let mut is_empty = true;
    while let Some(document) = documents.try_next().await? {
        is_empty = false;
        if json {
            writeln!(io::stdout(), "{document}")?;
            continue;
        }
        rows.push(row(Job::read(&document)?));
        if rows.len() == ROWS_AT_ONCE {
            print(&std::mem::take(&mut rows), &mut widths)?;
        }
    }
    match (json, is_empty) {
        (true, _) => {}
        (false, true) => eprintln!("No job matches."),
        (false, false) => print(&rows, &mut widths)?,
    }
    Ok(())
}

fn row(job: Job) -> Row {
    let url = job.url.unwrap_or_default();
    let target = url
        .match_indices('/')
        .nth(2)
        .map_or(&*url, |(at, _)| &url[at..]);
    let call = format!("{} {target}", job.method.unwrap_or_default());
    let trouble = job
        .held
        .or(job.last_error.filter(|_| job.succeeded < job.total));
    let notes: Vec<_> = job.label.into_iter().chain(trouble).collect();
    let cells = [
        job.id.short().into(),
        job.state,
        job.pool,
        job.caller,
        format!("{:.19}Z", job.created),
        format!("{}/{}", job.total.saturating_sub(job.pending), job.total),
        job.failed.to_string(),
        job.unknown.to_string(),
        job.attempts.to_string(),
        shortened(&call, LONGEST_CALL),
        shortened(&notes.join(": "), LONGEST_NOTE),
    ];
    cells.map(|cell| printable(&cell))
}

fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

fn print(rows: &[Row], widths: &mut [usize; HEADINGS.len()]) -> io::Result<()> {
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut out = io::BufWriter::new(io::stdout());
    for row in rows {
        let cells: Vec<_> = row
            .iter()
            .zip(*widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    out.flush()
}
