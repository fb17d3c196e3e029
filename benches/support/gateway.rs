//! The real `dvgate serve`, in front of one Dataverse pool.

use std::net::SocketAddr;

use anyhow::Result;

use super::process::{Cores, Server, free_address};

/// The key of the one caller.
pub const KEY: &str = "the-key-of-the-benchmarks-caller";

pub fn client_id(user: usize) -> String {
    format!("00000000-0000-4000-8000-{user:012}")
}

/// How to start it.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub cores: Cores,
    pub upstream: &'a str,
    pub users: usize,
    /// Further top-level keys.
    pub top: &'a str,
    /// Further lines of the pool's table.
    pub pool: &'a str,
    pub admin: Option<SocketAddr>,
}

impl<'a> Launch<'a> {
    pub fn new(cores: Cores, upstream: &'a str, users: usize) -> Self {
        Self {
            cores,
            upstream,
            users,
            top: "",
            pool: "",
            admin: None,
        }
    }

    pub async fn start(self) -> Result<Server> {
        let Self {
            upstream,
            top,
            pool,
            ..
        } = self;
        let (address, admin) = (free_address()?, self.admin.map_or_else(free_address, Ok)?);
        let credential = |user| {
            let id = client_id(user);
            format!("[[pool.credential]]\nclient_id = '{id}'\nclient_secret = 'secret'\n")
        };
        let credentials: String = (0..self.users).map(credential).collect();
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
            {pool}
            {credentials}"
        );
        let mut command = self.cores.command(env!("CARGO_BIN_EXE_dvgate"));
        command.args(["serve", "--config", "config"]);
        Server::start(command, &config, address).await
    }
}
