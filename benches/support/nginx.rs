//! nginx, as a peer or as an upstream.

use std::net::SocketAddr;

use anyhow::Result;

use super::process::{Cores, Server, free_address};

/// One process that serves `address`, with `http` and `server` added to those blocks.
pub async fn nginx(cores: Cores, address: SocketAddr, http: &str, server: &str) -> Result<Server> {
    start("", cores, address, http, server).await
}

async fn start(
    listen: &str,
    cores: Cores,
    address: SocketAddr,
    http: &str,
    server: &str,
) -> Result<Server> {
    let config = format!(
        "daemon off; master_process off; pid nginx.pid;
        events {{ worker_connections 4096; }}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            {http}
            server {{ listen {address} backlog=4096 {listen}; {server} }}
        }}"
    );
    let mut command = cores.command("nginx");
    command.args(["-p", ".", "-c", "config", "-e", "stderr"]);
    Server::start(command, &config, address).await
}

/// Forwards everything to `upstream` over kept-alive connections.
pub async fn nginx_proxy(
    cores: Cores,
    upstream: SocketAddr,
    http: &str,
    location: &str,
) -> Result<Server> {
    nginx_proxy_with("", cores, upstream, http, location).await
}

/// `listen` holds further parameters of that directive.
pub async fn nginx_proxy_with(
    listen: &str,
    cores: Cores,
    upstream: SocketAddr,
    http: &str,
    location: &str,
) -> Result<Server> {
    let http = format!(
        "upstream service {{ server {upstream}; keepalive 512; keepalive_requests 1000000000; }} {http}"
    );
    let server = format!(
        "location / {{
            proxy_pass http://service;
            proxy_http_version 1.1;
            proxy_set_header Connection '';
            proxy_set_header Host {upstream};
            {location}
        }}"
    );
    start(listen, cores, free_address()?, &http, &server).await
}
