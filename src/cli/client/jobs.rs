//! The gateway's job interface.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::anyhow;
use http::header::LOCATION;
use http::{HeaderMap, Method, StatusCode};
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::gateway::{Answer, CallError, GatewayClient};
use super::reason::Reason;
use crate::wire::Backoff;
use crate::wire::names::JOBS_PATH;

/// The pauses between questions about a job.
pub const POLLS: Backoff = Backoff {
    first: Duration::from_millis(5),
    longest: Duration::from_millis(200),
};

/// Where a job is on the gateway.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobPath(String);

impl JobPath {
    /// `root` is the path of the list of jobs.
    pub fn new(root: &str, id: &str) -> Self {
        Self(format!("{root}/{id}"))
    }

    pub fn id(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Deserialize)]
pub struct Status {
    pub state: String,
    pub failed: u64,
    pub unknown: u64,
    pub skipped: u64,
    pub pending: u64,
    /// Why the job does not run, while something holds it back.
    #[serde(default)]
    pub held: Value,
}

impl Status {
    pub fn has_ended(&self) -> bool {
        self.pending == 0 && matches!(&*self.state, "succeeded" | "failed" | "cancelled")
    }
}

#[derive(Deserialize)]
pub struct Item {
    pub index: usize,
    status: Option<u16>,
    #[serde(default)]
    body: Value,
}

impl Item {
    /// `None` if the item has no answer.
    pub fn reason(&self) -> Option<Reason> {
        let body = match &self.body {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            json => json.to_string(),
        };
        Some(Reason::of_answer(self.status?, body.as_bytes()))
    }
}

#[derive(Deserialize)]
struct Page {
    value: Vec<Item>,
    next: Option<Url>,
}

impl GatewayClient {
    /// The request needs an idempotency key, since it may be repeated.
    pub async fn submit(
        &self,
        give_up: &CancellationToken,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<JobPath, CallError> {
        let ticket = self.call_until(give_up, request, || Ok(io::sink())).await?;
        self.job_of(&ticket.headers)
    }

    /// A GET of the upstream. If its pool answers every call with a ticket, that is waited for.
    pub async fn read<B: Write>(
        &self,
        target: &str,
        headers: &HeaderMap,
        new_body: impl Fn() -> io::Result<B>,
    ) -> Result<Answer<B>, CallError> {
        let request = || self.request(Method::GET, target).headers(headers.clone());
        let (mut answer, mut polls) = (self.call(request, &new_body).await?, 0);
        while answer.status == StatusCode::ACCEPTED {
            let result = format!("{}/result", self.job_of(&answer.headers)?.0);
            tokio::time::sleep(POLLS.pause(polls)).await;
            polls += 1;
            answer = self
                .call(|| self.request(Method::GET, &result), &new_body)
                .await?;
        }
        Ok(answer)
    }

    /// `None` if the gateway has no such job.
    pub async fn status(&self, job: &JobPath) -> Result<Option<Status>, CallError> {
        self.status_after(Method::GET, job).await
    }

    /// Skips the items that have not started.
    pub async fn cancel(&self, job: &JobPath) -> Result<Option<Status>, CallError> {
        self.status_after(Method::DELETE, job).await
    }

    /// Calls `each` with the job's items that are in `state`.
    pub async fn items(
        &self,
        job: &JobPath,
        state: &str,
        mut each: impl FnMut(Item),
    ) -> Result<(), CallError> {
        let mut next_query = Some(format!("state={state}"));
        while let Some(query) = next_query {
            let target = format!("{}/items?{query}", job.0);
            let page: Page = self.json(|| self.request(Method::GET, &target)).await?;
            page.value.into_iter().for_each(&mut each);
            next_query = page.next.and_then(|next| next.query().map(str::to_owned));
        }
        Ok(())
    }

    async fn status_after(
        &self,
        method: Method,
        job: &JobPath,
    ) -> Result<Option<Status>, CallError> {
        match self.json(|| self.request(method.clone(), &job.0)).await {
            Err(error) if error.is_from_gateway && error.status == Some(StatusCode::NOT_FOUND) => {
                Ok(None)
            }
            status => status.map(Some),
        }
    }

    fn job_of(&self, ticket: &HeaderMap) -> Result<JobPath, CallError> {
        let no_ticket = || anyhow!("the answer is not a ticket; is the URL the gateway's?");
        self.job_path(ticket)
            .ok_or_else(|| CallError::new(no_ticket()))
    }

    fn job_path(&self, ticket: &HeaderMap) -> Option<JobPath> {
        let location = self.url().join(ticket.get(LOCATION)?.to_str().ok()?).ok()?;
        let (mount, rest) = location.path().split_once(JOBS_PATH)?;
        // The path of a proxy in front of the gateway applies only if we come through that proxy.
        let below_mount = self.url().path().strip_prefix(mount);
        let is_behind_proxy = below_mount.is_some_and(|rest| rest.starts_with('/'));
        let mount = if is_behind_proxy { mount } else { "" };
        let id = rest.split('/').nth(1)?;
        Some(JobPath(format!("{mount}{JOBS_PATH}/{id}")))
    }
}
