//! The routes below `/_dvgate/jobs`.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::request::Parts;
use serde::Deserialize;
use tower::ServiceExt;

use super::request::{JobsRequest, Opened, Parameters, no_job, no_route};
use super::view::{Page, uncached};
use crate::jobs::ItemState;
use crate::wire::names::JOBS_PATH;
use crate::wire::{Code, Problem};

const JOBS_A_PAGE: u32 = 100;

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let jobs = Router::new()
        .route("/", get(list))
        .route("/{id}", get(status).delete(cancel))
        .route("/{id}/result", get(result))
        .route("/{id}/items", get(items))
        .route("/{id}/items/{index}", get(answer))
        .route("/{id}/retry", post(retry))
        .route("/{id}/release", post(release));
    Router::new()
        .nest(JOBS_PATH, jobs)
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .with_state(())
});

type Answered = Result<Response, Problem>;

/// Whether the path is the gateway's own, which no pool ever sees.
pub fn is_own(path: &str) -> bool {
    path.starts_with("/_dvgate/")
}

impl JobsRequest {
    pub async fn answer(self, mut head: Parts) -> Response {
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        if path.starts_with("//") || path.ends_with('/') {
            let Ok(uri) = format!("/{}?{query}", path.trim_matches('/')).parse() else {
                return no_route().into_response();
            };
            head.uri = uri;
        }
        head.extensions.insert(self);
        let request = http::Request::from_parts(head, axum::body::Body::empty());
        let Ok(response) = ROUTER.clone().oneshot(request).await;
        response
    }
}

async fn unknown(request: JobsRequest) -> Problem {
    request.caller.err().unwrap_or_else(no_route)
}

#[derive(Deserialize)]
struct JobsWanted {
    before: Option<String>,
}

async fn list(request: JobsRequest, Parameters(wanted): Parameters<JobsWanted>) -> Answered {
    let caller = &request.caller()?.config.name;
    let before = wanted.before.as_deref().map(str::parse).transpose();
    let before = before.map_err(|_| Code::BadRequest.because("`before` is not a job's id"))?;
    let mut jobs = request.jobs.list(caller, before, JOBS_A_PAGE + 1).await?;
    let more = jobs.len() > JOBS_A_PAGE as usize;
    jobs.truncate(JOBS_A_PAGE as usize);
    let last = jobs.last().filter(|_| more);
    Ok(uncached(Page {
        value: jobs
            .iter()
            .map(|job| request.view(job).document())
            .collect(),
        next: last.map(|last| format!("{}{JOBS_PATH}?before={}", request.base(caller), last.id)),
    }))
}

async fn status(request: JobsRequest, Opened(job): Opened) -> Response {
    uncached(request.view(&job).document())
}

async fn result(request: JobsRequest, Opened(job): Opened) -> Answered {
    request.view(&job).result().await
}

#[derive(Deserialize)]
struct ItemsWanted {
    state: Option<String>,
    #[serde(default)]
    from: u32,
}

async fn items(
    request: JobsRequest,
    Opened(job): Opened,
    Parameters(wanted): Parameters<ItemsWanted>,
) -> Answered {
    let only = match wanted.state.map(ItemState::try_from).transpose() {
        Ok(Some(ItemState::Sending | ItemState::Unconfirmed)) | Err(_) => {
            return Err(Code::BadRequest.because(
                "`state` must be `succeeded`, `failed`, `unknown`, `skipped` or `pending`",
            ));
        }
        Ok(state) => state,
    };
    request.view(&job).items(only, wanted.from).await
}

async fn answer(
    request: JobsRequest,
    Opened(job): Opened,
    path: Result<Path<(String, u32)>, PathRejection>,
) -> Answered {
    let Path((_, index)) = path.map_err(|_| no_route())?;
    let answer = request.jobs.answer(request.view(&job).item(index).await?);
    answer.ok_or_else(|| Code::NotFound.because("the item has no answer"))
}

async fn cancel(request: JobsRequest, Opened(job): Opened) -> Answered {
    let job = request.jobs.cancel(&job).await?.ok_or_else(no_job)?;
    Ok(uncached(request.view(&job).document()))
}

#[derive(Deserialize)]
struct RetryWanted {
    #[serde(default)]
    unknown: bool,
}

async fn retry(
    request: JobsRequest,
    Opened(job): Opened,
    Parameters(wanted): Parameters<RetryWanted>,
) -> Answered {
    let (caller, counts) = (request.caller()?, job.counts());
    let items = counts.failed + counts.skipped + if wanted.unknown { counts.unknown } else { 0 };
    let charge = caller.charge(items.unsigned_abs())?;
    let retried = request.jobs.retry(&job, wanted.unknown).await;
    Ok(request
        .view(&retried.inspect_err(|_| caller.refund(charge))?)
        .ticket())
}

async fn release(request: JobsRequest, Opened(job): Opened) -> Answered {
    let job = request.jobs.release(&job).await?.ok_or_else(no_job)?;
    Ok(request.view(&job).ticket())
}
