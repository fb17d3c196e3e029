//! A simulator, and a gateway's store, which both outlive the gateway's restart.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dvgate::simulator::{Settings, Simulator};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::load::BOTH;
use crate::support::gateway::{KEY, Launch};
use crate::support::process::{Server, free_address};

pub const USERS: usize = 5;
const NO_LIMIT: u64 = 100_000_000;

pub struct Site {
    pub simulator: Simulator,
    users: usize,
    admin: SocketAddr,
    pub client: Client,
    pub folder: TempDir,
}

impl Site {
    pub async fn new(users: usize) -> Result<Self> {
        let settings = Settings {
            requests: NO_LIMIT,
            execution: Duration::from_secs(NO_LIMIT),
            // The calls of a gateway that crashed still hold their slots.
            concurrency: 1000,
            discard_rows: true,
            ..Settings::default()
        };
        Ok(Self {
            simulator: Simulator::start(settings).await?,
            users,
            admin: free_address()?,
            client: Client::builder().no_proxy().build()?,
            folder: TempDir::new()?,
        })
    }

    pub async fn serve(&self) -> Result<Server> {
        let top = format!("store = '{}/jobs.db'", self.folder.path().display());
        let (upstream, pool) = (self.simulator.url(), format!("requests = {NO_LIMIT}"));
        let launch = Launch {
            top: &top,
            pool: &pool,
            admin: Some(self.admin),
            ..Launch::new(BOTH, &upstream, self.users)
        };
        launch.start().await
    }

    pub fn admin(&self, path: &str) -> String {
        format!("http://{}/{path}", self.admin)
    }

    /// Returns the job's path.
    pub async fn job(&self, call: RequestBuilder) -> Result<String> {
        let ticket: Value = call.bearer_auth(KEY).send().await?.json().await?;
        let id = ticket["id"].as_str().with_context(|| ticket.to_string())?;
        Ok(format!("/_dvgate/jobs/{id}"))
    }

    pub async fn until(&self, url: &str, wanted: &str) -> Result<()> {
        let began = Instant::now();
        loop {
            let answer = self.client.get(url).bearer_auth(KEY).send().await?;
            let text = answer.text().await?;
            if text.contains(wanted) {
                return Ok(());
            }
            ensure!(began.elapsed().as_secs() < 60, "no {wanted} in {text}");
            sleep(began.elapsed() / 20).await;
        }
    }
}
