//! A job as its caller sees it.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use axum::Json;
use axum::body::to_bytes;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use http::{HeaderMap, HeaderName, StatusCode};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;

use crate::jobs::{
    Item, ItemState, Job, JobRequest, JobState, JobStatus, Jobs, Kind, read_headers,
};
use crate::wire::names::JOBS_PATH;
use crate::wire::{Code, Problem, names};

const ITEMS_A_PAGE: u32 = 1000;
const PAGE_BYTES: u64 = 4 << 20;
/// A larger answer is listed as a link.
const LISTED_BYTES: u64 = 1 << 20;

/// A page is put together in memory, from up to 16 KiB for each item.
pub static LISTINGS: Semaphore = Semaphore::const_new(2);

pub struct View<'a> {
    pub jobs: &'a Jobs,
    pub job: &'a Job,
    /// The gateway's address, as this caller knows it.
    pub base: String,
}

#[derive(Serialize)]
pub struct Document {
    #[serde(flatten)]
    status: JobStatus,
    result_url: String,
    items_url: String,
}

#[derive(Serialize)]
pub struct Page<T> {
    pub value: Vec<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    index: u32,
    state: &'static str,
    status: Option<u16>,
    headers: BTreeMap<String, String>,
    body: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_url: Option<String>,
}

#[derive(Serialize)]
struct Request {
    method: String,
    url: String,
    headers: BTreeMap<String, String>,
    body: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_url: Option<String>,
}

/// A job's state changes, and its URLs open it.
pub fn uncached(document: impl Serialize) -> Response {
    ([(CACHE_CONTROL, "no-store")], Json(document)).into_response()
}

impl View<'_> {
    fn url(&self, below: &str) -> String {
        let (base, id, secret) = (&self.base, self.job.id, self.job.expose_secret());
        format!("{base}{JOBS_PATH}/{id}/{below}?secret={secret}")
    }

    pub fn document(&self) -> Document {
        Document {
            status: self.jobs.status(self.job),
            result_url: self.url("result"),
            items_url: self.url("items"),
        }
    }

    pub fn ticket(&self) -> Response {
        let created = UNIX_EPOCH + Duration::from_millis(self.job.created.unsigned_abs());
        // A job that has taken long will take longer.
        let pause = (created.elapsed().unwrap_or_default().as_secs() / 20).clamp(1, 30);
        let headers = [
            (LOCATION, self.url("result")),
            (RETRY_AFTER, pause.to_string()),
        ];
        (StatusCode::ACCEPTED, headers, uncached(self.document())).into_response()
    }

    pub async fn result(&self) -> Result<Response, Problem> {
        if !self.job.is_finished() {
            return Ok(self.ticket());
        }
        let state = self.job.state();
        let unprocessable =
            || (StatusCode::UNPROCESSABLE_ENTITY, uncached(self.document())).into_response();
        let answer = match (self.job.kind, state) {
            (Kind::Split, JobState::Succeeded) => uncached(self.document()),
            // Not a status that callers retry, which would repeat the items that succeeded.
            (Kind::Split, _) | (_, JobState::Cancelled) => unprocessable(),
            (Kind::Call, _) => match self.item(0).await? {
                Item {
                    state: ItemState::Skipped,
                    ..
                } => unprocessable(),
                item => match self.jobs.answer(item) {
                    Some(answer) => answer,
                    // A retry has overtaken this poll.
                    None => return Ok(self.ticket()),
                },
            },
        };
        Ok(([(&names::JOB_STATE, state.as_str())], answer).into_response())
    }

    pub async fn request(&self) -> Result<Response, Problem> {
        let _turn = LISTINGS.acquire().await;
        let (request, (body, size)) = (self.stored_request()?, self.jobs.input(self.job).await?);
        let body = match size {
            1..=LISTED_BYTES => as_json(
                &to_bytes(body, usize::MAX)
                    .await
                    .map_err(|_| Problem::store_unavailable())?,
            ),
            _ => None,
        };
        let body_url = || format!("{}{JOBS_PATH}/{}/request/body", self.base, self.job.id);
        Ok(uncached(Request {
            method: request.method.to_string(),
            url: request.url(),
            headers: as_text(&request.headers),
            body_url: (size > 0 && body.is_none()).then(body_url),
            body,
        }))
    }

    pub async fn request_body(&self) -> Result<Response, Problem> {
        let (body, _) = self.jobs.input(self.job).await?;
        // Not the caller's own type, under which an operator's browser might run it.
        let headers = [
            (CONTENT_TYPE, "application/octet-stream"),
            (CACHE_CONTROL, "no-store"),
        ];
        Ok((headers, body).into_response())
    }

    fn stored_request(&self) -> Result<JobRequest, Problem> {
        let request = JobRequest::decode(&self.job.request);
        request.ok_or_else(|| Code::Conflict.because("this version cannot read the job"))
    }

    pub async fn item(&self, index: u32) -> Result<Item, Problem> {
        let mut items = self.jobs.items(self.job, None, index, 1).await?;
        items
            .pop()
            .ok_or_else(|| Code::NotFound.because("the job has no such item"))
    }

    pub async fn items(&self, only: Option<ItemState>, from: u32) -> Result<Response, Problem> {
        let _turn = LISTINGS.acquire().await;
        let mut items = self
            .jobs
            .items(self.job, only, from, ITEMS_A_PAGE + 1)
            .await?
            .into_iter();
        let (mut value, mut bytes) = (Vec::new(), 0);
        while value.len() < ITEMS_A_PAGE as usize
            && bytes < PAGE_BYTES
            && let Some(item) = items.next()
        {
            let listed = self.list(item).await?;
            bytes += listed
                .body
                .as_ref()
                .map_or(0, |body| body.get().len() as u64);
            value.push(listed);
        }
        let filter = only
            .map(|state| format!("&state={}", state.as_str()))
            .unwrap_or_default();
        let next = items
            .next()
            .map(|item| format!("{}{filter}&from={}", self.url("items"), item.index));
        Ok(uncached(Page { value, next }))
    }

    async fn list(&self, item: Item) -> Result<Listed, Problem> {
        let mut listed = Listed {
            index: item.index,
            state: item.state.as_str(),
            status: item.answer.as_ref().map(|answer| answer.status),
            headers: BTreeMap::new(),
            body: None,
            body_url: None,
        };
        let Some(answer) = item.answer else {
            return Ok(listed);
        };
        listed.headers = as_text(&read_headers(&answer.headers));
        let size = answer.body.size();
        if (1..=LISTED_BYTES).contains(&size) {
            listed.body = as_json(&self.jobs.body(answer).await?);
        }
        if size > 0 && listed.body.is_none() {
            listed.body_url = Some(self.url(&format!("items/{}", item.index)));
        }
        Ok(listed)
    }
}

fn as_text(headers: &HeaderMap) -> BTreeMap<String, String> {
    let joined = |name: &HeaderName| {
        let values = headers.get_all(name).iter();
        let values: Vec<_> = values
            .map(|it| String::from_utf8_lossy(it.as_bytes()))
            .collect();
        (name.to_string(), values.join(", "))
    };
    headers.keys().map(joined).collect()
}

/// JSON as it is, and other text as a string.
fn as_json(body: &[u8]) -> Option<Box<RawValue>> {
    let text = str::from_utf8(body).ok()?;
    serde_json::from_str(text)
        .or_else(|_| to_raw_value(text))
        .ok()
}
