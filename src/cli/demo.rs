//! `dvgate demo`: the same burst with one user and through a pool, on the simulator.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use http::StatusCode;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use uuid::Uuid;

use crate::app::Gateway;
use crate::config::Config;
use crate::simulator::{LATENCY_HEADER, Settings, Simulator};

const USERS: usize = 5;
const CALLS: usize = 240;
const CALL_TAKES: &str = "500ms";
const QUERY: &str = "/api/data/v9.2/accounts?$select=name&$top=3";

/// Show a burst failing with one user and passing through a pool; needs no account or file
#[derive(clap::Args)]
pub struct Args {
    /// Exit after the comparison, instead of serving on
    #[arg(long)]
    once: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let simulator = Simulator::start(Settings::default()).await?;
    let names = ["Contoso", "Fabrikam", "Northwind"];
    simulator.seed("accounts", names.map(|name| json!({ "name": name })));
    let (folder, key) = (tempfile::tempdir()?, Uuid::new_v4().simple().to_string());
    let gateway = Gateway::start(config(&simulator, &key, folder.path())?).await?;
    let url = format!("http://{}", gateway.address);

    println!("A simulated Dataverse, which allows each user 52 calls at once,");
    println!("gets {CALLS} calls of {CALL_TAKES} at the same moment.\n");
    let alone = Burst::send(&simulator, &simulator.url(), &simulator.token("alone")).await?;
    println!("  One user, directly:     {alone}");
    let pooled = Burst::send(&simulator, &url, &key).await?;
    println!("  {USERS} users behind dvgate:  {pooled}\n");

    println!("Status page: http://{}/", gateway.admin_address);
    println!("curl -H 'Authorization: Bearer {key}' '{url}{QUERY}'");
    if !args.once {
        println!("\nServing. Press Ctrl-C to stop.");
        tokio::select! {
            _ = terminate.recv() => {}
            interrupted = tokio::signal::ctrl_c() => interrupted?,
        }
    }
    gateway.drain().await;
    Ok(ExitCode::SUCCESS)
}

fn config(simulator: &Simulator, key: &str, folder: &Path) -> anyhow::Result<Config> {
    let port_or_any = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_or(0, |_| port);
    let (port, admin_port) = (port_or_any(8080), port_or_any(9090));
    let (url, token_url) = (simulator.url(), simulator.token_url());
    let credential = |n| format!("{{ client_id = 'app{n}', client_secret = 'simulated' }},");
    let credentials: String = (1..=USERS).map(credential).collect();
    let toml = format!(
        "listen = '127.0.0.1:{port}'
        admin_listen = '127.0.0.1:{admin_port}'
        pool = [{{ name = 'crm', url = '{url}', token_url = '{token_url}', credential = [{credentials}] }}]
        caller = [{{ name = 'demo', key = '{key}' }}]"
    );
    Ok(Config::parse(&toml, folder.join("dvgate.toml"))?)
}

struct Burst {
    succeeded: usize,
    /// As the service counts them, so that the gateway cannot hide any by replaying.
    throttled: u64,
    took: Duration,
}

impl Burst {
    async fn send(simulator: &Simulator, origin: &str, bearer: &str) -> reqwest::Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let throttled = || simulator.stats().total.throttled.total();
        let (before, started) = (throttled(), Instant::now());
        let call = |_| {
            let request = client.get(format!("{origin}{QUERY}")).bearer_auth(bearer);
            request.header(LATENCY_HEADER, CALL_TAKES).send()
        };
        let answers = try_join_all((0..CALLS).map(call)).await?;
        Ok(Self {
            succeeded: answers
                .iter()
                .filter(|answer| answer.status() == StatusCode::OK)
                .count(),
            throttled: throttled() - before,
            took: started.elapsed(),
        })
    }
}

impl fmt::Display for Burst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:>3} succeeded, {:>3} failed, {:>3} answered 429, in {} ms",
            self.succeeded,
            CALLS - self.succeeded,
            self.throttled,
            self.took.as_millis()
        )
    }
}
