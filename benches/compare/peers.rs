//! What people put in front of Dataverse today, each given ready-made tokens.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use dvgate::simulator::Simulator;

use crate::support::gateway::{Launch, client_id};
use crate::support::nginx::nginx_proxy;
use crate::support::process::{Cores, Server, free_address};

pub const REQUESTS: u64 = 600;
pub const WINDOW: f64 = 6.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Hash,
    PacedHash,
    Haproxy,
    Dvgate,
}

impl Contender {
    pub const ALL: [Self; 4] = [Self::Hash, Self::PacedHash, Self::Haproxy, Self::Dvgate];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hash => "nginx, random user",
            Self::PacedHash => "nginx, limit_req",
            Self::Haproxy => "HAProxy, 52 each",
            Self::Dvgate => "dvgate",
        }
    }

    /// `pool` holds further lines of dvgate's pool.
    pub async fn start(
        self,
        simulator: &Simulator,
        users: usize,
        pool: &str,
        folder: &Path,
    ) -> Result<Server> {
        let tokens = || {
            (0..users)
                .map(|user| simulator.token(&client_id(user)))
                .collect::<Vec<_>>()
        };
        match self {
            Self::Hash => hashing_nginx(simulator.address(), &tokens(), "").await,
            Self::PacedHash => {
                hashing_nginx(
                    simulator.address(),
                    &tokens(),
                    "limit_req zone=users burst=10000;",
                )
                .await
            }
            Self::Haproxy => queueing_haproxy(simulator.address(), &tokens()).await,
            Self::Dvgate => {
                let top = format!("store = '{}'", folder.join("dvgate.db").display());
                let upstream = simulator.url();
                let launch = Launch {
                    top: &top,
                    pool,
                    ..Launch::new(Cores::ANY, &upstream, users)
                };
                launch.start().await
            }
        }
    }
}

async fn hashing_nginx(upstream: SocketAddr, tokens: &[String], pacing: &str) -> Result<Server> {
    let part = 100 / tokens.len();
    let parts: String = (1..tokens.len())
        .map(|user| format!("{part}% {user};"))
        .collect();
    let table: String = tokens
        .iter()
        .enumerate()
        .map(|(user, token)| format!("{user} '{token}';"))
        .collect();
    // At the full rate, jitter draws 429s.
    let rate = (0.97 * REQUESTS as f64 / WINDOW).round();
    let http = format!(
        "split_clients $request_id $user {{ {parts} * 0; }}
        map $user $token {{ {table} }}
        limit_req_zone $user zone=users:1m rate={rate}r/s;"
    );
    let location = format!("proxy_set_header Authorization 'Bearer $token'; {pacing}");
    nginx_proxy(Cores::ANY, upstream, &http, &location).await
}

/// One thread, with `rules` added to the section that takes the calls.
pub async fn haproxy(cores: Cores, rules: &str) -> Result<Server> {
    let address = free_address()?;
    let config = format!(
        "global
            nbthread 1
            maxconn 9900
        defaults
            mode http
            http-reuse always
            timeout connect 10s
            timeout client 90s
            timeout server 90s
            timeout queue 90s
        listen callers
            bind {address}
            {rules}\n"
    );
    let mut command = cores.command("haproxy");
    command.args(["-db", "-f", "config"]);
    Server::start(command, &config, address).await
}

/// HAProxy cannot set a header per server, so each user is a listener of its own behind the queue.
async fn queueing_haproxy(upstream: SocketAddr, tokens: &[String]) -> Result<Server> {
    let server = |user| format!("server user{user} unix@user{user}.sock maxconn 52\n");
    let listener = |(user, token)| {
        format!(
            "listen user{user}
                bind unix@user{user}.sock
                http-request set-header Host {upstream}
                http-request set-header Authorization 'Bearer {token}'
                server service {upstream}\n"
        )
    };
    let servers: String = (0..tokens.len()).map(server).collect();
    let listeners: String = tokens.iter().enumerate().map(listener).collect();
    let rules = format!(
        "balance leastconn
        http-request set-priority-class int(1) if {{ req.hdr(dvgate-priority) bulk }}
        {servers}{listeners}"
    );
    haproxy(Cores::ANY, &rules).await
}
