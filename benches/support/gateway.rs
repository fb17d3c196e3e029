//! The real `dvgate serve`, in front of one Dataverse pool.

use std::net::SocketAddr;

use anyhow::Result;

use super::process::{Cores, Server, free_address};

/// The key of the one caller.
pub const KEY: &str = "the-key-of-the-benchmarks-caller";

pub fn client_id(user: usize) -> String {
    format!("00000000-0000-4000-8000-{user:012}")
}

/// `settings` are further lines of the pool's table.
pub async fn dvgate(cores: Cores, upstream: &str, users: usize, settings: &str) -> Result<Server> {
    dvgate_with("", cores, upstream, users, settings).await
}

/// `top` holds further top-level keys.
pub async fn dvgate_with(
    top: &str,
    cores: Cores,
    upstream: &str,
    users: usize,
    settings: &str,
) -> Result<Server> {
    dvgate_at(free_address()?, top, cores, upstream, users, settings).await
}

/// With its admin port on `admin`.
pub async fn dvgate_at(
    admin: SocketAddr,
    top: &str,
    cores: Cores,
    upstream: &str,
    users: usize,
    settings: &str,
) -> Result<Server> {
    let address = free_address()?;
    let credential = |user| {
        format!(
            "[[pool.credential]]\nclient_id = '{}'\nclient_secret = 'secret'\n",
            client_id(user)
        )
    };
    let credentials: String = (0..users).map(credential).collect();
    let config = format!(
        "listen = '{address}'
        admin_listen = '{admin}'
        {top}
        [[caller]]
        name = 'bench'
        key = '{KEY}'
        [[pool]]
        name = 'crm'
        url = '{upstream}'
        token_url = '{upstream}/tenant/oauth2/v2.0/token'
        {settings}
        {credentials}"
    );
    let mut command = cores.command(env!("CARGO_BIN_EXE_dvgate"));
    command.args(["serve", "--config", "config"]);
    Server::start(command, &config, address).await
}
