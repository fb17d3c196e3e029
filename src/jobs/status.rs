//! A job as callers and operators are told of it.

use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use super::needs::{Needs, parties};
use crate::config::Config;
use crate::store::{Counts, Job, JobState};

/// It holds nothing that opens the job.
#[derive(Clone, Debug, Serialize)]
pub struct JobStatus {
    pub id: String,
    pub state: &'static str,
    #[serde(flatten)]
    pub counts: Counts,
    pub kind: &'static str,
    pub pool: String,
    pub caller: String,
    /// RFC 3339.
    pub created: String,
    /// Why the configuration lets it send nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
}

impl JobStatus {
    pub(super) fn new(job: &Job, (state, counts): (JobState, Counts), config: &Config) -> Self {
        let created = UNIX_EPOCH + Duration::from_millis(job.created.unsigned_abs());
        let hold = || match Needs::of(job) {
            Some(needs) => needs.check(config, job).err(),
            None => parties(config, job).err(),
        };
        Self {
            id: job.id.to_string(),
            state: state.as_str(),
            counts,
            kind: job.kind.as_str(),
            pool: job.pool.clone(),
            caller: job.caller.clone(),
            created: humantime::format_rfc3339_millis(created).to_string(),
            held: (!job.is_finished())
                .then(hold)
                .flatten()
                .map(|hold| hold.to_string()),
        }
    }
}

/// The jobs in this replica's hands.
#[derive(Clone, Debug, Serialize)]
pub struct Snapshot {
    pub running: usize,
    /// The first of them: splits before single calls, and the oldest first.
    pub jobs: Vec<JobStatus>,
}
