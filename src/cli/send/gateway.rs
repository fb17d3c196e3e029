//! A client of the gateway's job interface.
//!
//! The key goes only to the origin that the user typed. The links in answers can name another (the
//! gateway's `public_url`), so job URLs are built here and never followed.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, ensure};
use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::config::Trust;
use crate::dataverse::{Fault, retry_after};
use crate::wire::{http_client, names};

const JOBS: &str = "/_dvgate/jobs/";
/// How long a gateway may be away or busy before the run stops.
const PATIENCE: Duration = Duration::from_mins(5);
const TIMEOUT: Duration = Duration::from_mins(4);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub struct Status {
    pub state: String,
    pub total: u64,
    pub failed: u64,
    pub unknown: u64,
    pub skipped: u64,
    pub pending: u64,
}

#[derive(Deserialize)]
pub struct Item {
    pub index: usize,
    pub status: Option<u16>,
    #[serde(default)]
    pub body: serde_json::Value,
}

#[derive(Deserialize)]
struct Page {
    value: Vec<Item>,
    next: Option<Url>,
}

/// A call that ended without the answer it was made for.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub struct CallError {
    /// No attempt can have been accepted.
    pub had_no_effect: bool,
    is_not_found: bool,
    cause: anyhow::Error,
}

pub struct GatewayClient {
    client: Client,
    url: Url,
    method: Method,
    headers: HeaderMap,
    authorization: HeaderValue,
}

impl GatewayClient {
    pub fn new(
        url: Url,
        method: Method,
        mut headers: HeaderMap,
        key: &str,
    ) -> anyhow::Result<Self> {
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must start with https:// or http://"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the key goes in DVGATE_KEY, not in the URL"
        );
        ensure!(url.fragment().is_none(), "write the URL's `#` as %23");
        let mut authorization = HeaderValue::try_from(format!("Bearer {key}"))
            .context("DVGATE_KEY holds a control character")?;
        authorization.set_sensitive(true);
        headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        Ok(Self {
            client: http_client(&Trust::default(), &url)?,
            url,
            method,
            headers,
            authorization,
        })
    }

    /// All that decides what a record does, apart from the record.
    pub fn describe_call(&self) -> Vec<u8> {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes()].concat());
        let mut lines: Vec<_> = headers
            .chain([format!("{} {}", self.method, self.url).into_bytes()])
            .collect();
        lines.sort();
        lines.join(&b'\n')
    }

    /// Returns the job's path on the gateway. Only a gateway that `has_answered` is waited for.
    pub async fn submit(
        &self,
        records: &[&[u8]],
        key: &str,
        has_answered: bool,
    ) -> Result<String, CallError> {
        let body = bytes::Bytes::from(array_of(records));
        let request = || {
            let request = self
                .client
                .request(self.method.clone(), self.url.clone())
                .headers(self.headers.clone());
            request
                .header(&names::SPLIT_ON, "*")
                .header(&names::IDEMPOTENCY_KEY, key)
                .body(body.clone())
        };
        let (headers, _) = self.call(request, has_answered).await?;
        self.job_path(&headers).ok_or_else(|| CallError {
            had_no_effect: false,
            is_not_found: false,
            cause: anyhow!("the answer is not a ticket; is the URL the gateway's?"),
        })
    }

    /// `None` if the gateway has no such job.
    pub async fn status(&self, job: &str) -> anyhow::Result<Option<Status>> {
        match self.get(job, None).await {
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|error: &CallError| error.is_not_found) =>
            {
                Ok(None)
            }
            status => status.map(Some),
        }
    }

    /// Calls `each` with the job's items that are in `state`.
    pub async fn items(
        &self,
        job: &str,
        state: &str,
        mut each: impl FnMut(Item),
    ) -> anyhow::Result<()> {
        let mut query = Some(format!("state={state}"));
        while query.is_some() {
            let page: Page = self.get(&format!("{job}/items"), query.as_deref()).await?;
            page.value.into_iter().for_each(&mut each);
            query = page.next.and_then(|next| next.query().map(str::to_owned));
        }
        Ok(())
    }

    fn job_path(&self, ticket: &HeaderMap) -> Option<String> {
        let location = self.url.join(ticket.get(LOCATION)?.to_str().ok()?).ok()?;
        let (mount, rest) = location.path().split_once(JOBS)?;
        // The path of a proxy in front of the gateway applies only if we come through that proxy.
        let is_behind_proxy = self
            .url
            .path()
            .strip_prefix(mount)
            .is_some_and(|rest| rest.starts_with('/'));
        Some(format!(
            "{}{JOBS}{}",
            if is_behind_proxy { mount } else { "" },
            rest.split('/').next()?
        ))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str, query: Option<&str>) -> anyhow::Result<T> {
        let mut url = self.url.clone();
        url.set_path(path);
        url.set_query(query);
        // A proxy in front may need its own key on these calls too.
        let for_proxy = self
            .headers
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("ocp-apim-"));
        let for_proxy: HeaderMap = for_proxy
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let (_, body) = self
            .call(
                || self.client.get(url.clone()).headers(for_proxy.clone()),
                true,
            )
            .await?;
        serde_json::from_slice(&body)
            .with_context(|| format!("the answer from {path} is not the gateway's"))
    }

    /// Repeats a call, which must be safe to repeat, while the gateway is away or busy.
    async fn call(
        &self,
        request: impl Fn() -> RequestBuilder,
        has_answered: bool,
    ) -> Result<(HeaderMap, bytes::Bytes), CallError> {
        let started = Instant::now();
        let mut had_no_effect = true;
        loop {
            let attempt = async {
                let answer = request()
                    .header(AUTHORIZATION, self.authorization.clone())
                    .timeout(TIMEOUT)
                    .send()
                    .await?;
                reqwest::Result::Ok((
                    answer.status(),
                    answer.headers().clone(),
                    answer.bytes().await?,
                ))
            };
            let mut is_not_found = false;
            let (cause, pause) = match attempt.await {
                Ok((status, headers, body)) if status.is_success() => return Ok((headers, body)),
                Ok((status, headers, body)) => {
                    // 424 is the gateway's word for a job that it may or may not have stored.
                    let is_in_doubt =
                        status.is_server_error() || status == StatusCode::FAILED_DEPENDENCY;
                    let is_transient = is_in_doubt || matches!(status.as_u16(), 408 | 429);
                    had_no_effect &= !is_in_doubt;
                    is_not_found =
                        status == StatusCode::NOT_FOUND && headers.contains_key(&names::ERROR);
                    let pause = is_transient.then(|| retry_after(&headers, SystemTime::now()));
                    (
                        anyhow!("the gateway answered {}", describe(status, &body)),
                        pause,
                    )
                }
                Err(error) => {
                    had_no_effect &= error.is_connect();
                    let is_worth_waiting = has_answered || !had_no_effect;
                    (
                        error.without_url().into(),
                        is_worth_waiting.then_some(RECONNECT_PAUSE),
                    )
                }
            };
            let Some(pause) = pause.filter(|&pause| started.elapsed() + pause < PATIENCE) else {
                return Err(CallError {
                    had_no_effect,
                    is_not_found,
                    cause,
                });
            };
            tokio::time::sleep(pause).await;
        }
    }
}

/// An error answer on one line, with nothing in it that a terminal would obey.
pub fn describe(status: impl std::fmt::Display, body: &[u8]) -> String {
    let message = Fault::read(body).message;
    let message: String = message
        .chars()
        .take(300)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    if message.is_empty() {
        status.to_string()
    } else {
        format!("{status}: {message}")
    }
}

/// A JSON array, made with one copy.
fn array_of(records: &[&[u8]]) -> Vec<u8> {
    let commas = records.iter().flat_map(|&record| [&b","[..], record]);
    let pieces: Vec<&[u8]> = [&b"["[..]]
        .into_iter()
        .chain(commas.skip(1))
        .chain([&b"]"[..]])
        .collect();
    pieces.concat()
}
