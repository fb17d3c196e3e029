//! One workload through one contender, and its figures.

use std::num::NonZeroU16;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use dvgate::simulator::{Settings, Simulator, Stats};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::load::{Caller, Load, Role, Sample};
use crate::peers::{Contender, REQUESTS, WINDOW};
use crate::support::gateway::{KEY, client_id};

#[derive(Clone)]
pub struct Workload {
    pub users: usize,
    pub service: Settings,
    /// What dvgate is told of the service.
    pub pool: String,
    pub loads: Vec<Load>,
    /// Calls start until its end, and the use of the budgets is measured over it.
    pub measured: Range<f64>,
    /// When the contender is replaced by a new process.
    pub restart: Option<f64>,
}

impl Workload {
    /// Five users for three windows, which are scaled from 300 s to 6 s.
    pub fn new(loads: impl Into<Vec<Load>>) -> Self {
        let window = Duration::from_secs_f64(WINDOW);
        Self {
            users: 5,
            service: Settings {
                requests: REQUESTS,
                window,
                execution: 4 * window,
                discard_rows: true,
                ..Settings::default()
            },
            pool: format!("requests = {REQUESTS}\nwindow = '{WINDOW}s'"),
            loads: loads.into(),
            measured: 0.0..3.0 * WINDOW,
            restart: None,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub async fn run(&self, contender: Contender) -> Result<Run> {
        let simulator = Simulator::start(self.service.clone()).await?;
        let row = simulator.seed("contacts", [serde_json::json!({ "name": "Contoso" })])[0];
        let client = reqwest::Client::builder().no_proxy().build()?;
        let folder = tempfile::tempdir()?;
        let mut first_start = None;
        let mut samples = Vec::new();
        let mut from = 0.0;
        for until in self.restart.into_iter().chain([self.measured.end]) {
            let server = contender
                .start(&simulator, self.users, &self.pool, folder.path())
                .await?;
            let origin = *first_start.get_or_insert_with(Instant::now);
            let callers = self.loads.iter().map(|&load| {
                let (base, token) = match load.role {
                    Role::Rival => (simulator.url(), simulator.token(&client_id(0))),
                    Role::Interactive | Role::Bulk => (server.url(), KEY.to_owned()),
                };
                Caller {
                    client: client.clone(),
                    base,
                    token,
                    origin,
                    row,
                    load,
                }
                .run(from..until)
            });
            samples.extend(join_all(callers).await.into_iter().flatten());
            from = until;
        }
        samples.sort_by(|a, b| a.ended.total_cmp(&b.ended));
        Ok(Run {
            workload: self.clone(),
            samples,
            stats: simulator.stats(),
        })
    }
}

pub struct Run {
    pub workload: Workload,
    /// In the order of their ends.
    pub samples: Vec<Sample>,
    stats: Stats,
}

impl Run {
    pub fn successes(&self) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(|call| call.succeeded)
    }

    /// The calls that the service started within the measured span.
    fn measured(&self) -> impl Iterator<Item = &Sample> {
        self.successes()
            .filter(|call| self.workload.measured.contains(&(call.ended - call.work)))
    }

    /// How many budgets of one user, window and web server the measured span holds.
    fn budgets(&self) -> f64 {
        let Workload {
            users,
            measured,
            service,
            ..
        } = &self.workload;
        *users as f64 * f64::from(service.servers.get()) * (measured.end - measured.start)
            / service.window.as_secs_f64()
    }

    pub fn request_use(&self) -> f64 {
        self.measured().count() as f64 / (self.budgets() * self.workload.service.requests as f64)
    }

    pub fn execution_use(&self) -> f64 {
        let service = &self.workload.service;
        let work: f64 = self.measured().map(|call| call.work).sum();
        work * service.charge_ratio / (self.budgets() * service.execution.as_secs_f64())
    }

    /// The part of the database's slots that were busy during `span`.
    pub fn database_use(&self, span: Range<f64>) -> f64 {
        let slots = self
            .workload
            .service
            .database_slots
            .map_or(1, NonZeroU16::get);
        let within = self.successes().filter(|call| span.contains(&call.ended));
        within.map(|call| call.work).sum::<f64>() / (span.end - span.start) / f64::from(slots)
    }

    /// The 429s that the service gave to the contender.
    pub fn throttles(&self) -> u64 {
        let to_rivals: usize = self
            .samples
            .iter()
            .filter(|call| call.role == Role::Rival)
            .map(|call| call.errors)
            .sum();
        self.stats.total.throttled.total() - to_rivals as u64
    }

    /// The errors that the contender gave to its callers.
    pub fn errors(&self) -> usize {
        self.samples
            .iter()
            .filter(|call| call.role != Role::Rival)
            .map(|call| call.errors)
            .sum()
    }

    /// Rows that the service has beyond, or short of, the calls that succeeded.
    pub fn stray_writes(&self) -> u64 {
        self.stats
            .total
            .writes
            .abs_diff(self.successes().count() as u64)
    }

    /// The longest time without a success.
    pub fn silence(&self) -> f64 {
        let ends: Vec<_> = self
            .measured()
            .map(|call| call.ended)
            .chain([self.workload.measured.end])
            .collect();
        ends.windows(2)
            .map(|pair| pair[1] - pair[0])
            .fold(0.0, f64::max)
    }

    /// A quantile of the latency of the interactive calls that began during `span`.
    pub fn latency(&self, span: Range<f64>, quantile: f64) -> Option<f64> {
        let calls = self
            .samples
            .iter()
            .filter(|call| call.role == Role::Interactive && span.contains(&call.began));
        let mut latencies: Vec<_> = calls.map(|call| call.ended - call.began).collect();
        latencies.sort_by(f64::total_cmp);
        let last = latencies.len().checked_sub(1)?;
        Some(latencies[(last as f64 * quantile).round() as usize])
    }
}
