//! What has no peer is set beside itself at ten times the size. The upstream is the simulator.

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use dvgate::simulator::{FAILING_VALUE, LATENCY_HEADER};

use crate::content::{API, columns};
use crate::load::{Load, output};
use crate::site::{Site, USERS};
use crate::support::gateway::KEY;
use crate::support::table::{heading, row};

/// One record in so many fails.
pub const FAILING: usize = 1000;

/// What was measured, with its unit, and the figure.
pub type Figures = Vec<(&'static str, f64)>;

pub async fn compare(
    things: &str,
    count: usize,
    measure: impl AsyncFn(usize) -> Result<Figures>,
) -> Result<()> {
    let counts = [count, count * 10];
    let [small, large] = counts.map(|count| format!("{count} {things}"));
    let title = format!("Ten times the {things}");
    heading(&title, &["", &small, &large, "Ratio"]);
    let (small, large) = (measure(counts[0]).await?, measure(counts[1]).await?);
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        let [small, large, ratio] = [small, large, large / small].map(|it| format!("{it:.2}"));
        row(&[name, &small, &large, &ratio]);
    }
    Ok(())
}

/// A finished split of so many items, and as many tickets that wait for a slow upstream.
pub async fn store(jobs: usize) -> Result<Figures> {
    let site = Site::new(USERS).await?;
    let gateway = site.serve().await?;
    let accounts = gateway.url() + API + "/accounts";
    let mut records = Vec::new();
    write_records(&mut records, jobs)?;
    let split = site.client.post(&accounts).body(records);
    let split = site.job(split.header("dvgate-split-on", "*")).await?;
    let ticket = || site.client.get(&accounts).header("dvgate-async", "true");
    let answered = site.job(ticket()).await?;
    for job in [&split, &answered] {
        site.until(&format!("{}{job}", gateway.url()), r#""pending":0"#)
            .await?;
    }
    let slow = format!("{LATENCY_HEADER}: 5m");
    let tickets = load(accounts.clone(), 64, &["dvgate-async: true", &slow]);
    let mut figures = vec![(
        "A ticket, of 64 at once, ms",
        64e3 / tickets.run(jobs).await?,
    )];
    let waiting = site.job(ticket()).await?;

    let last_page = format!("{split}/items?from={}", jobs - 1000);
    for (name, path) in [
        ("Poll a waiting job, ms", format!("{waiting}/result")),
        ("Read a result, ms", format!("{answered}/result")),
        ("List 100 jobs, ms", "/_dvgate/jobs".into()),
        ("List the last 1000 items, ms", last_page),
        ("List the failed items, ms", split + "/items?state=failed"),
    ] {
        figures.push((name, millis_each(gateway.url() + &path).await?));
    }
    figures.push(("`/metrics`, ms", millis_each(site.admin("metrics")).await?));
    figures.push(("Peak memory, MiB", gateway.peak_memory_mib()?));

    drop(gateway);
    let began = Instant::now();
    let gateway = site.serve().await?;
    site.until(&(gateway.url() + &waiting), "waiting").await?;
    figures.push(("From a crash to the first poll, ms", millis_since(began)));
    Ok(figures)
}

pub async fn admin(credentials: usize) -> Result<Figures> {
    let site = Site::new(credentials).await?;
    let began = Instant::now();
    let gateway = site.serve().await?;
    let who_am_i = gateway.url() + API + "/WhoAmI";
    site.until(&who_am_i, "UserId").await?;
    let mut figures = vec![("From the start to the first call, ms", millis_since(began))];
    // Every credential gets its series.
    load(who_am_i, 64, &[]).run(5000).await?;
    figures.push(("`/metrics`, ms", millis_each(site.admin("metrics")).await?));
    figures.push(("`/status`, ms", millis_each(site.admin("status")).await?));

    let began = Instant::now();
    let mut hang_up = Command::new("kill");
    hang_up.args(["-HUP", &gateway.id().to_string()]);
    output(hang_up).await?;
    let reloaded = r#"dvgate_config_reloads_total{result="success"} 1"#;
    site.until(&site.admin("metrics"), reloaded).await?;
    figures.push(("From SIGHUP to reloaded, ms", millis_since(began)));
    figures.push(("Peak memory, MiB", gateway.peak_memory_mib()?));
    Ok(figures)
}

fn write_records(mut out: impl Write, count: usize) -> Result<()> {
    for number in 1..=count {
        let note = if number % FAILING == 0 {
            FAILING_VALUE
        } else {
            ""
        };
        writeln!(out, r#"{{{},"description":"{note}"}}"#, columns(number))?;
    }
    Ok(out.flush()?)
}

fn load(url: String, connections: usize, headers: &[&str]) -> Load {
    let mut options = vec![
        "--h1".into(),
        format!("--header=authorization: Bearer {KEY}"),
    ];
    options.extend(headers.iter().map(|header| format!("--header={header}")));
    Load {
        url,
        connections,
        options,
    }
}

/// One call at a time.
async fn millis_each(url: String) -> Result<f64> {
    let load = load(url, 1, &[]);
    Ok(1e3 / load.run(load.calls_in(0.3).await?).await?)
}

fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e3
}
