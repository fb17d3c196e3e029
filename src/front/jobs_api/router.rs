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

use super::request::{JobsRequest, Opened, OpenedByKey, Parameters, no_job, no_route};
use super::view::{LISTINGS, Page, uncached};
use crate::jobs::{Filter, ItemState, JobState, StateFilter};
use crate::wire::names::JOBS_PATH;
use crate::wire::{Code, Problem};

const JOBS_A_PAGE: usize = 100;

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let jobs = Router::new()
        .route("/", get(list))
        .route("/{id}", get(status).delete(cancel))
        .route("/{id}/result", get(result))
        .route("/{id}/request", get(submitted))
        .route("/{id}/request/body", get(submitted_body))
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

/// A filter that was ignored would list, and so have cancelled, more than was meant.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JobsWanted {
    state: Option<String>,
    pool: Option<String>,
    caller: Option<String>,
    before: Option<String>,
}

impl JobsWanted {
    fn filter(&self) -> Result<Filter, Problem> {
        let state = self.state.clone().map(|state| match &*state {
            "unknown" => Ok(StateFilter::HasUnknownItems),
            _ => JobState::try_from(state).map(StateFilter::Is),
        });
        let states =
            "`state` must be `waiting`, `running`, `succeeded`, `failed`, `cancelled` or `unknown`";
        let before = self.before.as_deref().map(str::parse).transpose();
        Ok(Filter {
            state: state
                .transpose()
                .map_err(|_| Code::BadRequest.because(states))?,
            pool: self.pool.clone(),
            caller: self.caller.clone(),
            before: before.map_err(|_| Code::BadRequest.because("`before` is not a job's id"))?,
            id_start: None,
        })
    }

    fn query_before(self, id: String) -> String {
        let all = [
            ("state", self.state),
            ("pool", self.pool),
            ("caller", self.caller),
            ("before", Some(id)),
        ];
        let given = all
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)));
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish()
    }
}

async fn list(request: JobsRequest, wanted: Result<Parameters<JobsWanted>, Problem>) -> Answered {
    let (scope, Parameters(wanted)) = (request.scope()?, wanted?);
    let _turn = LISTINGS.acquire().await;
    let mut jobs = request
        .jobs
        .list(&scope, &wanted.filter()?, JOBS_A_PAGE + 1)
        .await?;
    let more = jobs.len() > JOBS_A_PAGE;
    jobs.truncate(JOBS_A_PAGE);
    let next = jobs.last().filter(|_| more).map(|last| {
        let query = wanted.query_before(last.id.to_string());
        format!("{}{JOBS_PATH}?{query}", request.base(&scope.caller))
    });
    let value = jobs
        .iter()
        .map(|job| request.view(job).document())
        .collect();
    Ok(uncached(Page { value, next }))
}

async fn submitted(request: JobsRequest, OpenedByKey(job): OpenedByKey) -> Answered {
    request.view(&job).request().await
}

async fn submitted_body(request: JobsRequest, OpenedByKey(job): OpenedByKey) -> Answered {
    request.view(&job).request_body().await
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
    let by = &request.caller()?.config.name;
    let job = request.jobs.cancel(&job, by).await?.ok_or_else(no_job)?;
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
    let (by, counts) = (&request.caller()?.config.name, job.counts());
    let items = counts.failed + counts.skipped + if wanted.unknown { counts.unknown } else { 0 };
    // The items count against the job's own caller, whoever retries it.
    let owner = request.routes.caller(&job.caller);
    let charge = owner.map_or(Ok(None), |it| it.charge(items.unsigned_abs()))?;
    let retried = request.jobs.retry(&job, wanted.unknown, by).await;
    if let (Err(_), Some(owner)) = (&retried, owner) {
        owner.refund(charge);
    }
    Ok(request.view(&retried?).ticket())
}

async fn release(request: JobsRequest, Opened(job): Opened) -> Answered {
    let by = &request.caller()?.config.name;
    let job = request.jobs.release(&job, by).await?.ok_or_else(no_job)?;
    Ok(request.view(&job).ticket())
}
