//! `dvgate send` and `dvgate export`, run as a user does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dvgate::simulator::{FAILING_VALUE, Settings, Simulator};
use reqwest::Client;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tempfile::TempDir;

use crate::content::API;
use crate::growth::{FAILING, Figures};
use crate::large_table;
use crate::load::{BOTH, output};
use crate::site::{Site, USERS};
use crate::support::gateway::{KEY, Launch};
use crate::support::table::{heading, row};

const PAGED_ROWS: usize = 200_000;

/// Upserts by an alternate key, from CSV as a German Excel saves it.
pub async fn send(records: usize) -> Result<Figures> {
    let site = Site::new(USERS).await?;
    let (gateway, folder) = (site.serve().await?, site.folder.path());
    let mut file = BufWriter::new(File::create(folder.join("in.csv"))?);
    writeln!(
        file,
        "AccountNumber;Name;Revenue;DoNotEmail;LastUsedInCampaign;Description"
    )?;
    for n in 1..=records {
        let note = if n % FAILING == 0 { FAILING_VALUE } else { "" };
        writeln!(file, "A-{n};Café {n};{n},50;nein;30.04.2026 14:30;{note}")?;
    }
    file.flush()?;
    let url = gateway.url() + API + "/accounts(accountnumber='{accountnumber}')";
    let run = Run::of(
        folder,
        &["send", "in.csv", &url, "-XPATCH", "--time-zone=UTC"],
    )
    .await?;

    let failed = lines_in(&folder.join("in.csv.failed.csv")).context(run.said)? - 1;
    let written = site.simulator.stats().total.writes;
    ensure!(
        failed == records / FAILING && written == (records - failed) as u64,
        "{written} records were written and {failed} failed"
    );
    let stored = fs::metadata(folder.join("jobs.db"))?.len() as f64;
    Ok(vec![
        ("`dvgate send`, s", run.seconds),
        ("Its CPU, s", run.cpu_seconds),
        ("Its peak memory, MiB", run.peak_mib),
        ("The gateway's CPU, s", gateway.cpu_time()?.as_secs_f64()),
        ("The gateway's peak memory, MiB", gateway.peak_memory_mib()?),
        ("The store, MiB", stored / f64::from(1 << 20)),
    ])
}

/// From an upstream that takes no time.
pub async fn export(rows: usize) -> Result<Figures> {
    let gateway = Launch::new(BOTH, &large_table::start(rows).await?, USERS)
        .start()
        .await?;
    let (url, mut figures) = (gateway.url() + API + "/accounts", Vec::new());
    for (name, file, lines) in [
        ("`dvgate export` to JSON Lines, s", "out.jsonl", rows),
        ("`dvgate export` to CSV, s", "out.csv", rows + 1),
    ] {
        let run = Run::of_export(&url, file, lines).await?;
        figures.extend([
            (name, run.seconds),
            ("Its CPU, s", run.cpu_seconds),
            ("Its peak memory, MiB", run.peak_mib),
        ]);
    }
    figures.push(("The gateway's peak memory, MiB", gateway.peak_memory_mib()?));
    Ok(figures)
}

/// With the service's limits, and pages that take as long as its own.
pub async fn export_beside_next_links() -> Result<()> {
    let settings = Settings {
        page_latency: Duration::from_millis(500),
        wide_page_latency: Duration::from_millis(5500),
        ..Settings::default()
    };
    let simulator = Simulator::start(settings).await?;
    let account = |number| json!({ "name": format!("Account {number}") });
    simulator.seed("accounts", (0..PAGED_ROWS).map(account));
    let gateway = Launch::new(BOTH, &simulator.url(), USERS).start().await?;
    let title = format!("Exporting {PAGED_ROWS} rows");
    heading(
        &title,
        &["", "By next link, s", "`dvgate export`, s", "Times as fast"],
    );
    for (name, query) in [("One column", "?$select=name"), ("All columns", "")] {
        let url = format!("{}{API}/accounts{query}", gateway.url());
        let exported = Run::of_export(&url, "out.jsonl", PAGED_ROWS).await?.seconds;
        let paged = follow_next_links(url).await?.as_secs_f64();
        let [paged, exported, ratio] =
            [paged, exported, paged / exported].map(|it| format!("{it:.1}"));
        row(&[name, &paged, &exported, &ratio]);
    }
    Ok(())
}

async fn follow_next_links(first: String) -> Result<Duration> {
    #[derive(Deserialize)]
    struct Page {
        value: Vec<IgnoredAny>,
        #[serde(rename = "@odata.nextLink")]
        next: Option<String>,
    }
    let client = Client::builder().no_proxy().build()?;
    let (began, mut next, mut rows) = (Instant::now(), Some(first), 0);
    while let Some(url) = next {
        let page: Page = client
            .get(url)
            .bearer_auth(KEY)
            .send()
            .await?
            .json()
            .await?;
        (next, rows) = (page.next, rows + page.value.len());
    }
    ensure!(rows == PAGED_ROWS, "the pages had {rows} rows");
    Ok(began.elapsed())
}

struct Run {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
    said: String,
}

impl Run {
    async fn of(folder: &Path, arguments: &[&str]) -> Result<Self> {
        let mut command = BOTH.command("time");
        command
            .args(["--quiet", "--output=usage", "--format=%e %U %S %M"])
            .arg(env!("CARGO_BIN_EXE_dvgate"))
            .args(arguments)
            .env("DVGATE_KEY", KEY)
            .current_dir(folder);
        let said = String::from_utf8(output(command).await?.stderr)?;
        let usage = fs::read_to_string(folder.join("usage"))?;
        let usage: Result<Vec<f64>, _> = usage.split_whitespace().map(str::parse).collect();
        let [seconds, user, kernel, kibibytes] = usage?[..].try_into()?;
        Ok(Self {
            seconds,
            cpu_seconds: user + kernel,
            peak_mib: kibibytes / 1024.0,
            said,
        })
    }

    async fn of_export(url: &str, file: &str, lines: usize) -> Result<Self> {
        let folder = TempDir::new()?;
        let run = Self::of(folder.path(), &["export", url, file]).await?;
        let found = lines_in(&folder.path().join(file)).with_context(|| run.said.clone())?;
        ensure!(found == lines, "{file} has {found} lines");
        Ok(run)
    }
}

fn lines_in(file: &Path) -> Result<usize> {
    Ok(BufReader::new(File::open(file)?).split(b'\n').count())
}
