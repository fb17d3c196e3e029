//! Who is asking about jobs, and which of them they may see.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use http::Method;
use http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::view::View;
use crate::front::auth::Unauthenticated;
use crate::front::call::address::Address;
use crate::front::callers::caller::Caller;
use crate::front::routes::Routes;
use crate::jobs::{Job, JobId, Jobs, Scope};
use crate::wire::{Code, Problem};

#[derive(Clone)]
pub struct JobsRequest {
    pub jobs: Jobs,
    pub routes: Arc<Routes>,
    /// The request's scheme and `Host`.
    pub requested: Arc<str>,
    /// A job's own secret also opens it, for reading.
    pub caller: Result<Arc<str>, Problem>,
}

impl JobsRequest {
    pub(super) fn caller(&self) -> Result<&Caller, Problem> {
        let name = self.caller.as_ref().map_err(Problem::clone)?;
        self.routes
            .caller(name)
            .ok_or_else(|| Unauthenticated::Invalid.into())
    }

    pub(super) fn scope(&self) -> Result<Scope, Problem> {
        Ok(self.jobs.scope(&self.caller()?.config))
    }

    /// What the links for that caller start with.
    pub(super) fn base(&self, caller: &str) -> String {
        let caller = self.routes.caller(caller).map(|it| &*it.config);
        Address::new(self.requested.clone(), &self.routes.config)
            .base(caller)
            .to_owned()
    }

    /// Links follow the job's caller, since a poll may come without a key.
    pub(super) fn view<'v>(&'v self, job: &'v Job) -> View<'v> {
        View {
            jobs: &self.jobs,
            job,
            base: self.base(&job.caller),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for JobsRequest {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(no_route)
    }
}

/// The query, whose mistakes are reported as the gateway's other errors are.
pub struct Parameters<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = Query::try_from_uri(&parts.uri)
            .map_err(|error| Code::BadRequest.because(error.body_text()))?;
        Ok(Self(query.0))
    }
}

/// The job that the path names. One that the caller may not see is answered like one that does not exist.
pub struct Opened(pub Job);

/// A job that is open to the request's key, whatever secret comes with it.
pub struct OpenedByKey(pub Job);

impl<S: Send + Sync> FromRequestParts<S> for OpenedByKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let scope = JobsRequest::from_request_parts(parts, state)
            .await?
            .scope()?;
        let Opened(job) = Opened::from_request_parts(parts, state).await?;
        scope.covers(&job).then_some(Self(job)).ok_or_else(no_job)
    }
}

#[derive(Deserialize)]
struct Named {
    id: String,
}

#[derive(Deserialize)]
struct Secret {
    secret: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Opened {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let request = JobsRequest::from_request_parts(parts, state).await?;
        let Parameters(Secret { secret }) = Parameters::from_request_parts(parts, state).await?;
        let secret = secret.filter(|_| matches!(parts.method, Method::GET | Method::HEAD));
        if secret.is_none() {
            request.caller()?;
        }
        let named = Path::<Named>::from_request_parts(parts, state).await;
        let id = &named.map_err(|_| no_job())?.0.id;
        let (jobs, scope) = (&request.jobs, request.scope().ok());
        let job = match (id.parse::<JobId>(), &scope, &secret) {
            (Ok(id), Some(_), _) => jobs.get(id).await?,
            (Ok(id), None, Some(secret)) if jobs.may_open(id, secret).await? => {
                jobs.get(id).await?
            }
            (Err(_), Some(scope), _) => jobs.by_short_id(scope, id).await?,
            _ => None,
        };
        let opens = |job: &Job| {
            secret.is_some_and(|secret| job.opens_with(&secret))
                || scope.is_some_and(|scope| scope.covers(job))
        };
        job.filter(opens).map(Self).ok_or_else(no_job)
    }
}

pub fn no_job() -> Problem {
    Code::NotFound.because("there is no such job; it may have expired")
}

pub fn no_route() -> Problem {
    Code::NotFound.because("the gateway serves no such method and path")
}
