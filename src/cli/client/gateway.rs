//! Calls to the gateway, repeated while it is away or busy.
//!
//! The key goes only to the origin that the user typed. The links in answers can name another (the
//! gateway's `public_url`), so they are rebuilt on that origin and never followed.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, ensure};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Client, RequestBuilder};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::reason::Reason;
use crate::config::Trust;
use crate::dataverse::retry_after;
use crate::wire::{http_client, names, read_answer};

/// How long a gateway may be away before a call fails.
const PATIENCE: Duration = Duration::from_mins(5);
/// The service's own `Retry-After` can be well over its window of five minutes.
const PATIENCE_WHEN_THROTTLED: Duration = Duration::from_mins(30);
const TIMEOUT: Duration = Duration::from_mins(4);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// A longer wait is explained.
const SILENT_WAIT: Duration = Duration::from_secs(3);
/// A 500 is mostly about the request itself, so waiting seldom helps.
const TRIES_AFTER_500: u32 = 3;

/// A call that ended without the answer it was made for.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub struct CallError {
    /// No attempt can have been accepted.
    pub had_no_effect: bool,
    pub status: Option<StatusCode>,
    /// The gateway itself refused, and not the service or a proxy.
    pub is_from_gateway: bool,
    cause: anyhow::Error,
}

impl CallError {
    pub fn new(cause: impl Into<anyhow::Error>) -> Self {
        Self {
            had_no_effect: false,
            status: None,
            is_from_gateway: false,
            cause: cause.into(),
        }
    }

    /// Whether the service does not offer what was asked, and would say so again.
    pub fn is_unsupported(&self) -> bool {
        let status = self.status.map(|status| status.as_u16());
        matches!(status, Some(400 | 403 | 404 | 405 | 501))
    }
}

pub struct Answer<B> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: B,
}

impl Answer<Vec<u8>> {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        serde_json::from_slice(&self.body)
            .context("the answer is not in the expected form; is the URL the gateway's?")
            .map_err(CallError::new)
    }
}

pub struct GatewayClient {
    client: Client,
    url: Url,
    authorization: HeaderValue,
    /// A proxy in front may need its own key on every call.
    for_proxy: HeaderMap,
    /// Until then, a failed connection means a wrong address and is not waited out.
    has_answered: AtomicBool,
    /// One explanation serves all the calls that wait together.
    has_explained_wait: AtomicBool,
    repeats: bool,
}

impl GatewayClient {
    /// `url` is any on the gateway, and the key is in `DVGATE_KEY`.
    pub fn new(url: &Url, headers: &HeaderMap) -> anyhow::Result<Self> {
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must start with https:// or http://"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the key goes in DVGATE_KEY, not in the URL"
        );
        ensure!(url.fragment().is_none(), "write the URL's `#` as %23");
        let key = std::env::var("DVGATE_KEY").unwrap_or_default();
        ensure!(
            !key.trim().is_empty(),
            "set DVGATE_KEY to the key of a [[caller]] in the gateway's configuration"
        );
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", key.trim()))
            .context("DVGATE_KEY holds a control character")?;
        authorization.set_sensitive(true);
        let for_proxy = headers
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("ocp-apim-"))
            .map(|(name, value)| (name.clone(), value.clone()));
        Ok(Self {
            client: http_client(&Trust::default(), url)?,
            url: url.clone(),
            authorization,
            for_proxy: for_proxy.collect(),
            has_answered: AtomicBool::new(false),
            has_explained_wait: AtomicBool::new(false),
            repeats: true,
        })
    }

    /// Each call is then made once.
    pub fn without_repeats(self) -> Self {
        Self {
            repeats: false,
            ..self
        }
    }

    /// For an address that an earlier run has reached.
    pub fn wait_if_away(&self) {
        self.has_answered.store(true, Relaxed);
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// `target` is a path and query.
    pub fn request(&self, method: Method, target: &str) -> RequestBuilder {
        let (path, query) = target.split_once('?').unzip();
        let mut url = self.url.clone();
        url.set_path(path.unwrap_or(target));
        url.set_query(query);
        let request = self.client.request(method, url).timeout(TIMEOUT);
        request
            .headers(self.for_proxy.clone())
            .header(AUTHORIZATION, self.authorization.clone())
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<T, CallError> {
        self.call(request, || Ok(Vec::new())).await?.json()
    }

    /// The call must be safe to repeat. Each attempt writes its answer to a `new_body`.
    pub async fn call<B: Write>(
        &self,
        request: impl Fn() -> RequestBuilder,
        new_body: impl Fn() -> io::Result<B>,
    ) -> Result<Answer<B>, CallError> {
        self.call_until(&CancellationToken::new(), request, new_body)
            .await
    }

    /// After `give_up`, a call that has only been refused is not repeated.
    pub(super) async fn call_until<B: Write>(
        &self,
        give_up: &CancellationToken,
        request: impl Fn() -> RequestBuilder,
        new_body: impl Fn() -> io::Result<B>,
    ) -> Result<Answer<B>, CallError> {
        let started = Instant::now();
        let (mut had_no_effect, mut internal_errors) = (true, 0);
        loop {
            let body = new_body().map_err(CallError::new)?;
            let Setback { mut error, pause } = match self.attempt(request(), body).await {
                Ok(answer) => {
                    self.has_explained_wait.store(false, Relaxed);
                    return Ok(answer);
                }
                Err(setback) => setback,
            };
            had_no_effect &= error.had_no_effect;
            error.had_no_effect = had_no_effect;
            internal_errors += u32::from(error.status == Some(StatusCode::INTERNAL_SERVER_ERROR));
            let patience = match error.status {
                Some(StatusCode::TOO_MANY_REQUESTS) => PATIENCE_WHEN_THROTTLED,
                _ => PATIENCE,
            };
            let is_worth_waiting = |pause: &Duration| {
                self.repeats
                    && started.elapsed() + *pause < patience
                    && internal_errors < TRIES_AFTER_500
            };
            let Some(pause) = pause.filter(is_worth_waiting) else {
                return Err(error);
            };
            if started.elapsed() + pause > SILENT_WAIT
                && !self.has_explained_wait.swap(true, Relaxed)
            {
                eprintln!("Waiting to try again: {error}");
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = give_up.cancelled(), if had_no_effect => return Err(error),
            }
        }
    }

    async fn attempt<B: Write>(
        &self,
        request: RequestBuilder,
        mut body: B,
    ) -> Result<Answer<B>, Setback> {
        let broken = |error: reqwest::Error| {
            let had_no_effect = error.is_connect();
            self.has_answered.fetch_or(!had_no_effect, Relaxed);
            Setback {
                pause: self.has_answered.load(Relaxed).then_some(RECONNECT_PAUSE),
                error: CallError {
                    had_no_effect,
                    ..CallError::new(error.without_url())
                },
            }
        };
        let mut answer = request.send().await.map_err(broken)?;
        self.has_answered.store(true, Relaxed);
        let (status, headers) = (answer.status(), answer.headers().clone());
        if !status.is_success() {
            let body = read_answer(answer).await.map_err(broken)?;
            return Err(Setback::of_answer(status, &headers, &body));
        }
        while let Some(chunk) = answer.chunk().await.map_err(broken)? {
            body.write_all(&chunk).map_err(|error| Setback {
                error: CallError::new(error),
                pause: None,
            })?;
        }
        Ok(Answer {
            status,
            headers,
            body,
        })
    }
}

/// One attempt's failure.
struct Setback {
    error: CallError,
    /// `None` if another attempt would fail alike.
    pause: Option<Duration>,
}

impl Setback {
    fn of_answer(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        // 424 is the gateway's word for a job that it may or may not have stored.
        let is_in_doubt = status.is_server_error() || status == StatusCode::FAILED_DEPENDENCY;
        let is_transient = matches!(status.as_u16(), 408 | 424 | 429 | 500 | 502..);
        let reason = Reason::of_answer(status.as_u16(), body);
        Self {
            error: CallError {
                had_no_effect: !is_in_doubt,
                status: Some(status),
                is_from_gateway: headers.contains_key(&names::ERROR),
                cause: anyhow!("the gateway answered {reason}"),
            },
            pause: is_transient.then(|| retry_after(headers, SystemTime::now())),
        }
    }
}
