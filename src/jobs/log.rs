//! What the log says of a job. It has the path, and neither the query nor an answer's text.

use tracing::{info, warn};

use super::request::JobRequest;
use crate::config::Config;
use crate::store::{Counts, Job, JobState};
use crate::wire::headers::trace_id;

pub struct JobLog<'a> {
    job: &'a Job,
    request: Option<JobRequest>,
    path: Option<String>,
}

/// An event with the fields that name the job, and then its own.
macro_rules! about {
    ($log:expr, $level:ident, $($rest:tt)+) => {
        $level!(
            job = %$log.job.id,
            pool = $log.job.pool,
            caller = $log.job.caller,
            method = $log.request.as_ref().map(|it| it.method.as_str()),
            path = $log.path,
            trace_id = $log.request.as_ref().and_then(|it| trace_id(&it.headers)),
            $($rest)+
        )
    };
}

impl<'a> JobLog<'a> {
    pub fn new(job: &'a Job, config: &Config) -> Self {
        let request = JobRequest::decode(&job.request);
        let pool = config.pools.iter().find(|it| *it.name == job.pool);
        let path = request.as_ref().and_then(|it| it.target.split('?').next());
        let path = path.map(|path| format!("{}{path}", pool.map_or("", |it| &it.prefix)));
        Self { job, request, path }
    }

    pub fn ended(&self, state: JobState, counts: Counts) {
        let Counts {
            total,
            failed,
            unknown,
            skipped,
            ..
        } = counts;
        let state = state.as_str();
        about!(
            self,
            info,
            state,
            total,
            failed,
            unknown,
            skipped,
            "a job ended"
        );
    }

    pub fn unknown(&self, items: u64) {
        about!(self, warn, items, "a write's outcome is unknown");
    }

    /// `by` is the job's own caller, or an operator.
    pub fn steered(&self, action: &str, by: &str) {
        about!(self, info, by, "a job was {action}");
    }
}
