//! The routes below `/_dvgate/jobs` that the command uses.

use std::str::FromStr;

use anyhow::{Context, ensure};
use futures_util::{Stream, TryStreamExt, stream};
use http::{HeaderMap, Method};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use url::Url;

use crate::cli::client::{GatewayClient, JobPath};
use crate::wire::names::JOBS_PATH;

/// A job's id, or its start.
#[derive(Clone, Debug, Deserialize)]
pub struct Id(String);

impl Id {
    const SHORT: usize = 8;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        self.0.get(..Self::SHORT).unwrap_or(&self.0)
    }
}

impl FromStr for Id {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let id = text.trim();
        ensure!(
            id.len() >= Self::SHORT && id.chars().all(|it| it.is_ascii_hexdigit() || it == '-'),
            "give a job's id, or at least its first {} digits",
            Self::SHORT
        );
        Ok(Self(id.into()))
    }
}

#[derive(clap::Args)]
#[group(id = "filters")]
pub struct Filters {
    /// Only jobs in this state; `unknown` is for those with a write that may have run
    #[arg(long, value_parser = ["waiting", "running", "succeeded", "failed", "cancelled", "unknown"])]
    state: Option<String>,
    /// Only this pool's jobs
    #[arg(long)]
    pool: Option<String>,
    /// Only this caller's jobs
    #[arg(long)]
    caller: Option<String>,
}

impl Filters {
    pub fn query(&self) -> String {
        let all = [
            ("state", &self.state),
            ("pool", &self.pool),
            ("caller", &self.caller),
        ];
        let given = all
            .into_iter()
            .filter_map(|(key, value)| Some((key, value.as_ref()?)));
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish()
    }
}

#[derive(Deserialize)]
pub struct Job {
    pub id: Id,
    pub state: String,
    pub kind: String,
    pub pool: String,
    pub caller: String,
    pub method: Option<String>,
    pub url: Option<String>,
    pub label: Option<String>,
    pub created: String,
    pub finished: Option<String>,
    pub attempts: u64,
    pub last_error: Option<String>,
    pub held: Option<String>,
    #[serde(default)]
    pub releasable: bool,
    pub total: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub unknown: u64,
    pub skipped: u64,
    pub pending: u64,
}

/// A job's status as the gateway wrote it.
pub type Document = Box<RawValue>;

impl Job {
    pub fn read(document: &Document) -> anyhow::Result<Self> {
        serde_json::from_str(document.get())
            .context("the gateway's answer is not a job of this version")
    }
}

pub struct JobsApi {
    pub client: GatewayClient,
    /// Below the path of any proxy in front.
    root: String,
}

impl JobsApi {
    pub fn new(url: &Url) -> anyhow::Result<Self> {
        let client = GatewayClient::new(url, &HeaderMap::new())
            .context("cannot use DVGATE_URL and DVGATE_KEY")?;
        Ok(Self {
            // Somebody is waiting at a terminal, and a retry must not be asked for twice.
            client: client.without_repeats(),
            root: format!("{}{JOBS_PATH}", url.path().trim_end_matches('/')),
        })
    }

    pub fn path(&self, id: &Id) -> JobPath {
        JobPath::new(&self.root, &id.0)
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        id: &Id,
        below: &str,
    ) -> anyhow::Result<T> {
        let target = format!("{}/{}{below}", self.root, id.0);
        Ok(self
            .client
            .json(|| self.client.request(method.clone(), &target))
            .await?)
    }

    /// Newest first.
    pub fn list(&self, filters: &Filters) -> impl Stream<Item = anyhow::Result<Document>> {
        #[derive(Deserialize)]
        struct Page {
            value: Vec<Document>,
            next: Option<Url>,
        }
        let pages = stream::try_unfold(Some(filters.query()), async |query| {
            let Some(query) = query else {
                return anyhow::Ok(None);
            };
            let target = format!("{}?{query}", self.root);
            let page: Page = self
                .client
                .json(|| self.client.request(Method::GET, &target))
                .await?;
            let next = page.next.and_then(|next| next.query().map(String::from));
            Ok(Some((stream::iter(page.value.into_iter().map(Ok)), next)))
        });
        pages.try_flatten()
    }
}
