//! What a call costs the proxy. It runs on core 0; wrk and a canned upstream share core 1.

use anyhow::{Context, Result, ensure};

use crate::peers::haproxy;
use crate::support::gateway::{KEY, Launch};
use crate::support::nginx::{nginx, nginx_proxy};
use crate::support::process::{Cores, Server, free_address};
use crate::support::table;

const PROXY: Cores = Cores(Some("0"));
const BOTH: Cores = Cores(Some("0,1"));
const LOAD: Cores = Cores(Some("1"));
const PATH: &str = "/api/data/v9.2/accounts?$top=5";
const CONNECTIONS: usize = 64;
/// wrk opens all before it sends a key on any, and dvgate keeps about 4,000 such connections.
const CROWD: usize = CONNECTIONS + 3_000;
/// The proxies take turns, so that a slow moment of the machine hits them alike.
const ROUNDS: usize = 7;
const SECONDS: u64 = 3;

struct Entrant {
    name: &'static str,
    server: Server,
    connections: usize,
    rounds: Vec<Round>,
}

#[derive(Clone, Copy)]
struct Round {
    per_second: f64,
    cpu_micros: f64,
}

impl Entrant {
    fn new(name: &'static str, server: Server) -> Self {
        Self {
            name,
            server,
            connections: CONNECTIONS,
            rounds: Vec::new(),
        }
    }

    fn measure(&self, seconds: u64) -> Result<Round> {
        let cpu_before = self.server.cpu_time()?;
        let output = LOAD
            .command("wrk")
            .args(["--threads=1", "--timeout=60s"])
            .arg(format!("--connections={}", self.connections))
            .arg(format!("--duration={seconds}s"))
            .arg(format!("--header=Authorization: Bearer {KEY}"))
            .arg(self.server.url() + PATH)
            .output()
            .context("cannot run wrk")?;
        let cpu = self.server.cpu_time()? - cpu_before;
        let report = String::from_utf8([output.stdout, output.stderr].concat())?;
        let failed = report.contains("Non-2xx") || report.contains("Socket errors");
        ensure!(
            output.status.success() && !failed,
            "calls through {} failed:\n{report}",
            self.name
        );
        let calls = report
            .lines()
            .find_map(|line| Some(line.split_once(" requests in ")?.0));
        let per_second = report
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:"));
        let number = |text: Option<&str>| {
            text.and_then(|text| text.trim().parse::<f64>().ok())
                .context("no figure from wrk")
        };
        Ok(Round {
            per_second: number(per_second)?,
            cpu_micros: cpu.as_secs_f64() * 1e6 / number(calls)?,
        })
    }

    fn median(&self) -> Round {
        let mut rounds = self.rounds.clone();
        rounds.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        rounds[rounds.len() / 2]
    }
}

/// Answers with a 1 KB page that holds two links and both budget headers, and hands out tokens.
async fn upstream() -> Result<Server> {
    let address = free_address()?;
    let row = |index| {
        serde_json::json!({
            "@odata.etag": format!("W/{index}"),
            "accountid": format!("00000000-0000-4000-8000-{index:012}"),
            "name": "Contoso Pharmaceuticals (sample)",
            "telephone1": "555-0156",
            "revenue": 60_000,
        })
    };
    let page = serde_json::json!({
        "@odata.context": format!("http://{address}/api/data/v9.2/${{dollar}}metadata#accounts"),
        "value": (0..5).map(row).collect::<Vec<_>>(),
        "@odata.nextLink": format!("http://{address}/api/data/v9.2/accounts?${{dollar}}skiptoken=5"),
    });
    let server = format!(
        r#"default_type application/json;
        location /tenant/ {{ return 200 '{{"token_type":"Bearer","expires_in":3599,"access_token":"token"}}'; }}
        location /api/ {{
            add_header x-ms-ratelimit-burst-remaining-xrm-requests 5999;
            add_header x-ms-ratelimit-time-remaining-xrm-requests 1,200.00;
            return 200 '{page}';
        }}"#
    );
    // nginx has no escape for a dollar sign.
    nginx(LOAD, address, "geo $dollar { default '$'; }", &server).await
}

async fn ensure_links_are_rewritten(gateway: &Server) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let page = client
        .get(gateway.url() + PATH)
        .bearer_auth(KEY)
        .send()
        .await?
        .text()
        .await?;
    ensure!(
        page.matches(&gateway.url()).count() == 2,
        "links were not rewritten: {page}"
    );
    Ok(())
}

pub async fn run() -> Result<()> {
    let upstream = upstream().await?;
    let gateway = async |cores, users, settings| {
        let settings = format!("requests = 1_000_000_000\n{settings}");
        let url = upstream.url();
        let launch = Launch {
            pool: &settings,
            ..Launch::new(cores, &url, users)
        };
        let server = launch.start().await?;
        ensure_links_are_rewritten(&server).await?;
        anyhow::Ok(server)
    };
    let queueing = format!("concurrency = {CONNECTIONS}\nmax_queue = 20_000");
    let mut entrants = [
        Entrant::new(
            "nginx, plain proxy",
            nginx_proxy(PROXY, upstream.address, "", "").await?,
        ),
        Entrant::new(
            "HAProxy, plain proxy",
            haproxy(PROXY, &format!("server service {}", upstream.address)).await?,
        ),
        Entrant::new("dvgate", gateway(PROXY, 5, "").await?),
        Entrant::new("dvgate, 100 credentials", gateway(PROXY, 100, "").await?),
        Entrant {
            connections: CROWD,
            ..Entrant::new(
                "dvgate, 3,000 calls waiting",
                gateway(PROXY, 1, &queueing).await?,
            )
        },
        Entrant {
            connections: CROWD,
            ..Entrant::new(
                "HAProxy, 3,000 calls waiting",
                haproxy(
                    PROXY,
                    &format!("server service {} maxconn {CONNECTIONS}", upstream.address),
                )
                .await?,
            )
        },
        Entrant::new(
            "dvgate, also on the load's core",
            gateway(BOTH, 5, "").await?,
        ),
    ];
    for entrant in &entrants {
        entrant.measure(1).context("warming up")?;
    }
    for _ in 0..ROUNDS {
        for entrant in &mut entrants {
            let round = entrant.measure(SECONDS)?;
            entrant.rounds.push(round);
        }
    }

    let title = "Overhead: one core, 64 connections, a 1 KB answer";
    table::heading(
        title,
        &[
            "",
            "Calls a second",
            "Against nginx",
            "CPU a call",
            "Peak memory",
        ],
    );
    let baseline = entrants[0].median().per_second;
    for entrant in &entrants {
        let Round {
            per_second,
            cpu_micros,
        } = entrant.median();
        table::row(&[
            entrant.name.to_owned(),
            format!("{per_second:.0}"),
            format!("{:.2}", per_second / baseline),
            format!("{cpu_micros:.1} µs"),
            format!("{:.0} MiB", entrant.server.peak_memory_mib()?),
        ]);
    }
    Ok(())
}
