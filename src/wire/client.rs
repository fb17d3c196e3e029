//! The HTTP client for the few calls that do not go through a pool.

use std::error::Error;
use std::time::Duration;

use url::Url;

use crate::config::{Trust, is_loopback};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

const TIMEOUT: Duration = Duration::from_secs(20);

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A client for a few calls to `url`: it follows no redirect, and gives up in time.
pub fn http_client(trust: &Trust, url: &Url) -> reqwest::Result<reqwest::Client> {
    let builder = client_builder(trust);
    if is_loopback(url) {
        builder.no_proxy()
    } else {
        builder
    }
    .build()
}

pub fn client_builder(trust: &Trust) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(trust.client_config())
        .user_agent(concat!("dvgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
}

/// Reads a small answer. One that goes on past 1 MiB is cut off there.
pub async fn read_answer(mut answer: reqwest::Response) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = answer.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The innermost error, which is the one that says what happened.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
