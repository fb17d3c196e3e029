//! A program that creates one record a call, faster than the request budget allows.

use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::site::{Plan, Site, client};
use crate::simulator::Settings;

pub const USERS: usize = 2;
pub const WORKERS: usize = 100;
/// The service's real rates, over a window that a demo can wait for.
const WINDOW_SECONDS: u64 = 3;
const REQUESTS_A_SECOND: u64 = 20;
const EXECUTION_A_SECOND: u64 = 4;
pub const RUNS_FOR: Duration = Duration::from_secs(2 * WINDOW_SECONDS);

#[derive(Clone, Copy, PartialEq)]
pub enum Merging {
    On,
    Off,
}

pub struct ProgramRun {
    pub records: usize,
    requests: u64,
    throttled: u64,
}

pub async fn site(merging: Merging) -> anyhow::Result<Site> {
    let settings = Settings {
        window: Duration::from_secs(WINDOW_SECONDS),
        requests: REQUESTS_A_SECOND * WINDOW_SECONDS,
        execution: Duration::from_secs(EXECUTION_A_SECOND * WINDOW_SECONDS),
        overhead: Duration::from_millis(50),
        write_latency: Duration::from_millis(30),
        part_latency: Duration::from_millis(30),
        charge_ratio: 0.8,
        ..Settings::default()
    };
    let (requests, merge) = (settings.requests, merging == Merging::On);
    let plan = Plan {
        users: USERS,
        pool: format!("window = '{WINDOW_SECONDS}s'\nrequests = {requests}\nmerge = {merge}"),
        ..Plan::default()
    };
    Site::start(settings, plan).await
}

impl ProgramRun {
    pub async fn measure(site: Site) -> anyhow::Result<Self> {
        let client = client()?;
        let url = format!("{}/api/data/v9.2/accounts", site.url());
        let end = Instant::now() + RUNS_FOR;
        let work = async |_| {
            let create = || {
                let request = client.post(&url).bearer_auth(&site.key);
                request.json(&json!({ "name": "Contoso" })).send()
            };
            let mut records = 0;
            while let Ok(Ok(answer)) = timeout_at(end, create()).await {
                records += usize::from(answer.status().is_success());
            }
            records
        };
        let records = join_all((0..WORKERS).map(work)).await.iter().sum();
        let counts = site.simulator.stats().total;
        site.gateway.drain().await;
        Ok(Self {
            records,
            requests: counts.requests,
            throttled: counts.throttled.total(),
        })
    }
}

impl fmt::Display for ProgramRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:>4} records in {:>3} requests, {} answered 429",
            self.records, self.requests, self.throttled
        )
    }
}
