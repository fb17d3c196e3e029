//! A job as callers and operators are told of it.

use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use super::needs::{Hold, Needs, parties};
use super::request::JobRequest;
use super::service::Jobs;
use crate::pool::Symptom;
use crate::store::{Backlog, Counts, Job};

/// Fit for the admin port: it holds no path, no answer's text, and nothing that opens the job.
#[derive(Clone, Debug, Serialize)]
pub struct JobSummary {
    id: String,
    state: &'static str,
    #[serde(flatten)]
    counts: Counts,
    kind: &'static str,
    pool: String,
    caller: String,
    label: Option<String>,
    /// RFC 3339, as is `finished`.
    created: String,
    finished: Option<String>,
    attempts: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct JobStatus {
    #[serde(flatten)]
    summary: JobSummary,
    method: Option<String>,
    url: Option<String>,
    last_error: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    releasable: bool,
}

/// The jobs of all replicas.
#[derive(Clone, Debug, Serialize)]
pub struct Snapshot {
    /// How many are in some replica's hands, and how many others are unfinished.
    pub running: i64,
    pub waiting: i64,
    /// The first of each pool's unfinished jobs.
    pub jobs: Vec<JobSummary>,
    /// The last to end, and the last that went wrong.
    pub recent: Vec<JobSummary>,
    #[serde(skip)]
    pub backlogs: Vec<Backlog>,
}

/// What keeps a job waiting, other than its turn.
#[derive(Debug, thiserror::Error)]
enum Delay {
    #[error(transparent)]
    Hold(Hold),
    #[error("its pool is paused")]
    Paused,
    #[error("{0}; the pool's writes go one at a time, with growing pauses, until one is answered")]
    Outage(Symptom),
    #[error("an earlier ticket for the same record has not ended")]
    SameRecord,
    #[error("the job at the head of its serial pool has failed, and is being tried again")]
    SerialPool,
}

impl Jobs {
    pub fn status(&self, job: &Job) -> JobStatus {
        let (request, delay) = (JobRequest::decode(&job.request), self.delay(job));
        JobStatus {
            method: request.as_ref().map(|it| it.method.to_string()),
            url: request.as_ref().map(JobRequest::url),
            last_error: job.last_error.clone(),
            releasable: matches!(delay, Some(Delay::Hold(Hold::OtherUrl | Hold::OtherUser))),
            summary: JobSummary {
                id: job.id.to_string(),
                state: job.state().as_str(),
                counts: job.counts(),
                kind: job.kind.as_str(),
                pool: job.pool.clone(),
                caller: job.caller.clone(),
                label: request.and_then(|it| it.label),
                created: rfc_3339(job.created),
                finished: job.finished.map(rfc_3339),
                attempts: job.attempts(),
                held: delay.map(|delay| delay.to_string()),
            },
        }
    }

    /// Asks nothing of the store, and so is a second or a few old.
    pub fn snapshot(&self) -> Snapshot {
        let overview = self.0.overview.load();
        let summaries = |jobs: &[Job]| jobs.iter().map(|job| self.status(job).summary).collect();
        let backlogs = overview.backlogs.clone();
        Snapshot {
            running: backlogs.iter().map(|it| it.taken).sum(),
            waiting: backlogs.iter().map(|it| it.jobs - it.taken).sum(),
            jobs: summaries(&overview.unfinished),
            recent: summaries(&overview.ended),
            backlogs,
        }
    }

    fn delay(&self, job: &Job) -> Option<Delay> {
        if job.is_finished() {
            return None;
        }
        let config = self.0.config.load();
        let allowed = Needs::of(job).map_or(Ok(()), |needs| needs.check(&config, job));
        let pool = match allowed.and_then(|()| parties(&config, job)) {
            Ok((pool, _)) => pool,
            Err(hold) => return Some(Delay::Hold(hold)),
        };
        if pool.paused {
            return Some(Delay::Paused);
        }
        if let Some(symptom) = self
            .0
            .pools
            .get(&job.pool)
            .and_then(|it| it.health.symptom())
        {
            return Some(Delay::Outage(symptom));
        }
        if job.is_behind() {
            return Some(Delay::SameRecord);
        }
        let overview = self.0.overview.load();
        let blocks =
            |other: &Job| other.pool == job.pool && other.is_taken() && other.last_error.is_some();
        (pool.is_serial() && !job.is_taken() && overview.unfinished.iter().any(blocks))
            .then_some(Delay::SerialPool)
    }
}

fn rfc_3339(unix_millis: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(unix_millis.unsigned_abs());
    humantime::format_rfc3339_millis(time).to_string()
}
