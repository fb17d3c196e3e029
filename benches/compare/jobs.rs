//! Durable jobs: tickets a second, what packing gains, and what a split costs as it grows.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dvgate::simulator::{Settings, Simulator};
use futures_util::future::try_join_all;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;
use url::Url;

use crate::support::gateway::{KEY, Launch};
use crate::support::process::{Cores, Server};
use crate::support::table::{heading, row};

const USERS: usize = 5;
const CALLERS: usize = 64;
const TICKETS_FOR: Duration = Duration::from_secs(8);
const NO_LIMIT: u64 = 100_000_000;

/// `postgres` is a server on which databases may be created.
pub async fn run(postgres: Option<&Url>) -> Result<()> {
    let mut stores = vec![(None, 1)];
    stores.extend(
        postgres
            .iter()
            .flat_map(|&server| (1..=3).map(move |replicas| (Some(server), replicas))),
    );
    let title = format!(
        "Tickets from {CALLERS} callers; the disk syncs in {:.0?}",
        sync_time()?
    );
    heading(
        &title,
        &[
            "Store",
            "Accepted/s",
            "p99",
            "Run to the end/s",
            "Gateway CPU a job",
        ],
    );
    for &(server, replicas) in &stores {
        tickets(Site::start(server, replicas, unlimited()).await?).await?;
    }

    let columns = [
        "Store",
        "Items",
        "Accepted in",
        "Items/s",
        "Gateway CPU an item",
        "Peak memory",
        "Slowest ticket beside it",
        "Restart",
    ];
    heading("Splits, with an upstream that takes no time", &columns);
    for &(server, _) in stores.iter().filter(|(_, replicas)| *replicas == 1) {
        for items in [100_000, 1_000_000] {
            scale(Site::start(server, 1, unlimited()).await?, items).await?;
        }
    }

    heading(
        "20,000 records while the request budget binds",
        &[
            "Requests a user in 6 s",
            "Sent as",
            "Time",
            "Requests",
            "429s",
        ],
    );
    for (requests, path, batch_size) in [
        (600, "accounts", Some(1)),
        (600, "accounts", None),
        (600, "accounts/Microsoft.Dynamics.CRM.CreateMultiple", None),
        (12, "accounts", None),
    ] {
        packing(requests, path, batch_size).await?;
    }
    Ok(())
}

fn unlimited() -> Settings {
    Settings {
        requests: NO_LIMIT,
        execution: Duration::from_secs(NO_LIMIT),
        // Replicas share the users' slots, which is measured elsewhere.
        concurrency: 1000,
        discard_rows: true,
        ..Settings::default()
    }
}

async fn tickets(site: Site) -> Result<()> {
    let began = Instant::now();
    let caller = async |number: usize| {
        let mut waits = Vec::new();
        while began.elapsed() < TICKETS_FOR {
            waits.push(site.ticket(number).await?);
        }
        anyhow::Ok(waits)
    };
    let mut waits = try_join_all((0..CALLERS).map(caller)).await?.concat();
    let accepting = began.elapsed();
    site.until_written(waits.len()).await?;
    waits.sort_unstable();
    row(&[
        site.name.clone(),
        format!("{:.0}", waits.len() as f64 / accepting.as_secs_f64()),
        format!("{:.1?}", waits[waits.len() * 99 / 100]),
        format!("{:.0}", waits.len() as f64 / began.elapsed().as_secs_f64()),
        format!("{:.0?}", site.cpu_time()? / waits.len() as u32),
    ]);
    site.close().await
}

async fn scale(mut site: Site, items: usize) -> Result<()> {
    let call = site.split("accounts", items);
    let (began, mut waits) = (Instant::now(), Vec::new());
    let split = async {
        let location = accept(call).await?;
        let accepted = began.elapsed();
        site.until_succeeded(&location).await.map(|()| accepted)
    };
    let beside = async {
        loop {
            waits.push(site.ticket(0).await?);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let accepted = tokio::select! { ended = split => ended?, failed = beside => return failed };
    let (took, cpu, memory) = (
        began.elapsed(),
        site.cpu_time()?,
        site.replicas[0].peak_memory_mib()?,
    );
    ensure!(site.simulator.stats().total.writes >= items as u64);

    site.replicas.clear();
    let restarting = Instant::now();
    site.add_replica().await?;
    site.ticket(0).await?;
    row(&[
        site.name.clone(),
        items.to_string(),
        format!("{accepted:.1?}"),
        format!("{:.0}", items as f64 / took.as_secs_f64()),
        format!("{:.1?}", cpu / items as u32),
        format!("{memory:.0} MiB"),
        format!("{:.0?}", waits.iter().max().context("no ticket")?),
        format!("{:.0?}", restarting.elapsed()),
    ]);
    site.close().await
}

async fn packing(requests: u64, path: &str, batch_size: Option<u32>) -> Result<()> {
    const RECORDS: usize = 20_000;
    let settings = Settings {
        requests,
        window: Duration::from_secs(6),
        latency: Duration::from_millis(10),
        part_latency: Duration::from_millis(2),
        row_latency: Duration::from_micros(500),
        concurrency: 52,
        ..unlimited()
    };
    let site = Site::start(None, 1, settings).await?;
    let mut call = site.split(path, RECORDS);
    if let Some(size) = batch_size {
        call = call.header("Dvgate-Batch-Size", size);
    }
    let began = Instant::now();
    site.until_succeeded(&accept(call).await?).await?;
    let took = began.elapsed();
    site.until_written(RECORDS).await?;
    let seen = site.simulator.stats().total;
    let form = match (batch_size, path.rsplit_once('.')) {
        (Some(_), _) => "one call a record",
        (None, Some((_, message))) => message,
        (None, None) => "`$batch`",
    };
    row(&[
        requests.to_string(),
        form.into(),
        format!("{took:.1?}"),
        seen.requests.to_string(),
        seen.throttled.total().to_string(),
    ]);
    site.close().await
}

/// Gateways on a fresh store, and their simulator.
struct Site {
    name: String,
    simulator: Simulator,
    replicas: Vec<Server>,
    client: Client,
    top: String,
    pool: String,
    database: Option<(PgConnection, String)>,
    _folder: TempDir,
}

impl Site {
    async fn start(postgres: Option<&Url>, replicas: usize, settings: Settings) -> Result<Self> {
        let folder = TempDir::new()?;
        let (mut name, mut database) = ("SQLite".to_owned(), None);
        let mut store = folder.path().join("jobs.db").display().to_string();
        if let Some(server) = postgres {
            let fresh = format!("dvgate_bench_{}", fastrand::u32(..));
            let mut connection = PgConnection::connect(server.as_str()).await?;
            connection
                .execute(AssertSqlSafe(format!("CREATE DATABASE {fresh}")))
                .await?;
            let mut url = server.clone();
            url.set_path(&fresh);
            (name, store, database) = (
                format!("PostgreSQL × {replicas}"),
                url.into(),
                Some((connection, fresh)),
            );
        }
        let mut site = Self {
            name,
            top: format!("store = '{store}'"),
            pool: format!(
                "requests = {}\nwindow = '{}s'",
                settings.requests,
                settings.window.as_secs()
            ),
            simulator: Simulator::start(settings).await?,
            replicas: Vec::new(),
            client: Client::builder().no_proxy().build()?,
            database,
            _folder: folder,
        };
        for _ in 0..replicas {
            site.add_replica().await?;
        }
        Ok(site)
    }

    /// Returns once the replica answers.
    async fn add_replica(&mut self) -> Result<()> {
        let upstream = self.simulator.url();
        let launch = Launch {
            top: &self.top,
            pool: &self.pool,
            ..Launch::new(Cores::ANY, &upstream, USERS)
        };
        let replica = launch.start().await?;
        let first = self
            .client
            .get(format!("{}/api/data/v9.2/WhoAmI", replica.url()));
        first.bearer_auth(KEY).send().await?.error_for_status()?;
        self.replicas.push(replica);
        Ok(())
    }

    fn post(&self, caller: usize, path: &str) -> RequestBuilder {
        let replica = &self.replicas[caller % self.replicas.len()];
        self.client
            .post(format!("{}/api/data/v9.2/{path}", replica.url()))
            .bearer_auth(KEY)
    }

    /// Returns how long the ticket took to come.
    async fn ticket(&self, caller: usize) -> Result<Duration> {
        let began = Instant::now();
        let call = self.post(caller, "accounts").header("Dvgate-Async", "true");
        accept(call.json(&record(caller))).await?;
        Ok(began.elapsed())
    }

    fn split(&self, path: &str, items: usize) -> RequestBuilder {
        let lines: String = (0..items)
            .map(|number| format!("{}\n", record(number)))
            .collect();
        self.post(0, path)
            .header("Dvgate-Split-On", "*")
            .body(lines)
    }

    async fn until_succeeded(&self, location: &str) -> Result<()> {
        loop {
            let answer = self.client.get(location).send().await?;
            match answer.status().as_u16() {
                200 => return Ok(()),
                202 => tokio::time::sleep(Duration::from_millis(20)).await,
                _ => anyhow::bail!("the split failed: {}", answer.text().await?),
            }
        }
    }

    async fn until_written(&self, rows: usize) -> Result<()> {
        let (began, written) = (Instant::now(), || self.simulator.stats().total.writes);
        while written() < rows as u64 && began.elapsed() < Duration::from_secs(120) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        ensure!(
            written() == rows as u64,
            "{} rows were written, not {rows}",
            written()
        );
        Ok(())
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.replicas.iter().map(Server::cpu_time).sum()
    }

    async fn close(self) -> Result<()> {
        drop(self.replicas);
        if let Some((mut connection, name)) = self.database {
            connection
                .execute(AssertSqlSafe(format!("DROP DATABASE {name} WITH (FORCE)")))
                .await?;
        }
        Ok(())
    }
}

fn record(number: usize) -> Value {
    json!({
        "@odata.type": "Microsoft.Dynamics.CRM.account",
        "name": format!("Contoso {number}"),
        "telephone1": "+44 20 7946 0000",
        "description": "A record of about the size that a short import line has.",
    })
}

/// Returns the ticket's `Location`.
async fn accept(call: RequestBuilder) -> Result<String> {
    let answer = call.send().await?;
    let (status, location) = (answer.status(), answer.headers().get("location").cloned());
    let body = answer.text().await?;
    ensure!(status == 202, "{status}: {body}");
    Ok(location.context("no Location")?.to_str()?.to_owned())
}

/// The median time to append a page to a file and sync it.
fn sync_time() -> Result<Duration> {
    let (mut file, mut times) = (tempfile::tempfile()?, Vec::new());
    for _ in 0..201 {
        let began = Instant::now();
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
        times.push(began.elapsed());
    }
    times.sort_unstable();
    Ok(times[100])
}
