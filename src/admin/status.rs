//! The document at `/status`. `page/status.d.ts` describes the same shape to the page.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Admin;
use super::callers::CallerActivity;
use super::diagnosis::{Diagnosis, Level};
use super::history::Point;
use super::warnings::{self, Warning};
use super::watched::Readiness;
use crate::cluster::ReplicaStatus;
use crate::config::PoolKind;
use crate::jobs::{self, Backlog};
use crate::pool::{CredentialStatus, PoolStatus};
use crate::schedule::{Constraint, Priority, Usage};

#[derive(Serialize)]
pub struct GatewayStatus {
    version: &'static str,
    state: Readiness,
    /// The worst of all pools and warnings.
    level: Level,
    warnings: Vec<Warning>,
    uptime_seconds: u64,
    last_reload_successful: bool,
    store_reachable: bool,
    jobs: jobs::Snapshot,
    callers: Vec<CallerActivity>,
    pools: Vec<PoolView>,
    /// Empty on SQLite.
    replicas: Vec<ReplicaStatus>,
}

impl GatewayStatus {
    pub fn of(admin: &Admin) -> Self {
        let watched = &admin.watched;
        let jobs = watched.jobs.snapshot();
        let view = |pool: &PoolStatus| {
            let name = &*pool.config.name;
            let backlog = jobs.backlogs.iter().find(|it| it.pool == name);
            PoolView::of(
                pool,
                admin.history.lock().of(name),
                &backlog.cloned().unwrap_or_default(),
            )
        };
        let pools: Vec<_> = watched.pools().iter().map(view).collect();
        let warnings = warnings::all(watched, &jobs.backlogs);
        let levels = pools.iter().map(|it| it.verdict.level);
        let levels = levels.chain(warnings.iter().map(|it| it.level));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            state: watched.readiness(),
            level: levels.fold(Level::Clear, Level::max),
            warnings,
            uptime_seconds: admin.started.elapsed().as_secs(),
            last_reload_successful: watched.reloads.last_succeeded(),
            store_reachable: watched.jobs.store().is_reachable(),
            jobs,
            callers: admin.callers.lock().report(
                &watched.front,
                &watched.pools.operations,
                Instant::now(),
            ),
            pools,
            replicas: watched.shares.replicas(),
        }
    }
}

#[derive(Serialize)]
struct PoolView {
    name: Arc<str>,
    kind: &'static str,
    /// Without the path, where some APIs carry a key.
    origin: String,
    verdict: Diagnosis,
    in_flight: u32,
    slots: u32,
    bulk_window: Option<u32>,
    waiting: Waiting,
    credentials: Vec<CredentialView>,
    history: Vec<Point>,
}

#[derive(Serialize)]
struct Waiting {
    interactive: usize,
    bulk: usize,
    /// Unfinished, with no call in flight, over all replicas.
    jobs: i64,
}

impl PoolView {
    fn of(pool: &PoolStatus, history: Vec<Point>, jobs: &Backlog) -> Self {
        Self {
            name: pool.config.name.clone(),
            kind: match pool.config.kind {
                PoolKind::Dataverse => "dataverse",
                PoolKind::Http => "http",
            },
            origin: pool.config.url.origin().to_string(),
            verdict: Diagnosis::of(pool, &history, jobs),
            in_flight: pool.in_flight(),
            slots: pool.slots(),
            bulk_window: pool.bulk_window,
            waiting: Waiting {
                interactive: pool.waiting[Priority::Interactive],
                bulk: pool.waiting[Priority::Bulk],
                jobs: jobs.jobs - jobs.sending,
            },
            credentials: pool.credentials.iter().map(CredentialView::of).collect(),
            history,
        }
    }
}

#[derive(Serialize)]
struct CredentialView {
    name: Arc<str>,
    state: &'static str,
    trouble: Option<Arc<str>>,
    /// What would keep the next call off it.
    held_by: Option<&'static str>,
    bench_seconds: Option<f64>,
    token_seconds: Option<f64>,
    window_seconds: f64,
    slots: BudgetView,
    requests: BudgetView,
    execution_seconds: BudgetView,
    throttles: u64,
}

impl CredentialView {
    fn of(credential: &CredentialStatus) -> Self {
        let (load, whole_seconds) = (&credential.load, |time: Duration| time.as_secs_f64().ceil());
        Self {
            name: credential.name.clone(),
            state: credential.state().as_str(),
            trouble: credential.trouble.clone(),
            held_by: load.constraint.map(Constraint::as_str),
            bench_seconds: load.benched_for.map(whole_seconds),
            token_seconds: credential.token_expires_in.map(whole_seconds),
            window_seconds: load.window.as_secs_f64(),
            slots: BudgetView {
                used: load.in_flight.into(),
                limit: Some(load.slots.into()),
            },
            requests: load.requests.into(),
            execution_seconds: load.execution.into(),
            throttles: credential.throttles,
        }
    }
}

#[derive(Serialize)]
struct BudgetView {
    used: f64,
    limit: Option<f64>,
}

impl From<Usage> for BudgetView {
    fn from(Usage { used, limit, .. }: Usage) -> Self {
        Self { used, limit }
    }
}
