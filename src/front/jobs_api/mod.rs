//! The routes below `/_dvgate/jobs`, and who may use them.

mod options;
mod submit;
mod view;

use axum::response::Response;
use http::Method;
use http::request::Parts;
use serde::Deserialize;

use self::view::{Page, View, uncached};
use super::call::address::Address;
use super::callers::caller::Caller;
use super::routes::Routes;
use crate::jobs::Jobs;
use crate::store::{ItemState, Job, JobId, OnCrash};
use crate::wire::names::JOBS_PATH;
use crate::wire::{Code, Problem};

pub use self::options::JobOptions;
pub use self::submit::Submission;

const JOBS_A_PAGE: u32 = 100;

/// Whether the path is the gateway's own, which no pool ever sees.
pub fn is_own(path: &str) -> bool {
    path.starts_with("/_dvgate/")
}

#[derive(Deserialize)]
struct Query {
    secret: Option<String>,
    state: Option<String>,
    #[serde(default)]
    from: u32,
    before: Option<String>,
    #[serde(default)]
    unknown: bool,
}

pub struct JobsRequest<'a> {
    pub jobs: &'a Jobs,
    pub routes: &'a Routes,
    pub address: &'a Address<'a>,
    /// A job's own secret also opens it, for reading.
    pub caller: Result<&'a Caller, Problem>,
}

impl JobsRequest<'_> {
    pub async fn answer(self, request: Parts) -> Result<Response, Problem> {
        let (method, uri) = (&request.method, &request.uri);
        let query = axum::extract::Query::<Query>::try_from_uri(uri);
        let query = query
            .map_err(|error| Code::BadRequest.because(error.body_text()))?
            .0;
        let reads = matches!(*method, Method::GET | Method::HEAD);
        let secret = query.secret.as_deref().filter(|_| reads);
        if secret.is_none() {
            self.caller.clone()?;
        }
        let below = uri.path().strip_prefix(JOBS_PATH).ok_or_else(no_route)?;
        let segments: Vec<_> = below.trim_end_matches('/').split('/').collect();
        let (id, rest) = match segments[..] {
            [""] if reads => return self.list(&query).await,
            ["", id, ref rest @ ..] => (id, rest),
            _ => return Err(no_route()),
        };
        let job = self.open(id, secret).await?;
        let view = self.view(&job);
        match rest {
            [] if reads => Ok(uncached(view.document())),
            ["result"] if reads => view.result().await,
            ["items"] if reads => view.items(filter(query.state)?, query.from).await,
            ["items", index] if reads => {
                let answer = view.answer(index.parse().map_err(|_| no_route())?).await?;
                answer.ok_or_else(|| Code::NotFound.because("the item has no answer"))
            }
            [] if method == Method::DELETE => {
                let job = self.stored(self.jobs.store().cancel(job.id).await)?;
                Ok(uncached(self.view(&job.ok_or_else(no_job)?).document()))
            }
            ["retry"] if method == Method::POST => self.retry(&job, query.unknown).await,
            _ => Err(no_route()),
        }
    }

    /// Another caller's job is answered just like one that does not exist.
    async fn open(&self, id: &str, secret: Option<&str>) -> Result<Job, Problem> {
        let id: JobId = id.parse().map_err(|_| no_job())?;
        let job = self.stored(self.jobs.store().job(id).await)?;
        let opens = |job: &Job| {
            secret.is_some_and(|secret| job.opens_with(secret))
                || self
                    .caller
                    .as_ref()
                    .is_ok_and(|caller| *caller.config.name == job.caller)
        };
        job.filter(opens).ok_or_else(no_job)
    }

    async fn list(&self, query: &Query) -> Result<Response, Problem> {
        let caller = &self.caller.clone()?.config;
        let before = query.before.as_deref().map(str::parse).transpose();
        let before = before.map_err(|_| Code::BadRequest.because("`before` is not a job's id"))?;
        let jobs = self
            .jobs
            .store()
            .jobs_of(&caller.name, before, JOBS_A_PAGE + 1);
        let mut jobs = self.stored(jobs.await)?;
        let more = jobs.len() > JOBS_A_PAGE as usize;
        jobs.truncate(JOBS_A_PAGE as usize);
        let base = self.address.base(Some(caller));
        Ok(uncached(Page {
            value: jobs.iter().map(|job| self.view(job).document()).collect(),
            next: jobs
                .last()
                .filter(|_| more)
                .map(|last| format!("{base}{JOBS_PATH}?before={}", last.id)),
        }))
    }

    async fn retry(&self, job: &Job, unknown_too: bool) -> Result<Response, Problem> {
        let caller = self.caller.clone()?;
        let writes = job.on_crash() == OnCrash::GiveUp;
        if !caller.config.may_use(&job.pool) || (writes && caller.config.read_only) {
            return Err(Code::Forbidden.because("this caller may no longer make this job's calls"));
        }
        let counts = job.counts();
        let items = counts.failed + counts.skipped + if unknown_too { counts.unknown } else { 0 };
        let charge = caller.charge(items.unsigned_abs())?;
        let retried = self.stored(self.jobs.store().retry(job.id, unknown_too).await);
        let unfinished =
            || Code::Conflict.because("the job has not finished; wait for it, or cancel it");
        match retried.and_then(|job| job.ok_or_else(unfinished)) {
            Ok(job) => Ok(self.view(&job).ticket()),
            Err(problem) => {
                caller.refund(charge);
                Err(problem)
            }
        }
    }

    /// Links follow the job's caller, since a poll may come without a key.
    fn view<'v>(&'v self, job: &'v Job) -> View<'v> {
        let owner = self
            .routes
            .caller(&job.caller)
            .map(|caller| &*caller.config);
        View {
            jobs: self.jobs,
            job,
            base: self.address.base(owner),
        }
    }

    fn stored<T>(&self, result: crate::store::Result<T>) -> Result<T, Problem> {
        result.map_err(|error| self.jobs.refused(error))
    }
}

fn filter(state: Option<String>) -> Result<Option<ItemState>, Problem> {
    match state.map(ItemState::try_from).transpose() {
        Ok(Some(ItemState::Sending)) | Err(_) => Err(Code::BadRequest
            .because("`state` must be `succeeded`, `failed`, `unknown`, `skipped` or `pending`")),
        Ok(state) => Ok(state),
    }
}

fn no_job() -> Problem {
    Code::NotFound.because("there is no such job; it may have expired")
}

fn no_route() -> Problem {
    Code::NotFound.because("the gateway serves no such method and path")
}
