//! A gateway in front of a simulator, both in this process.

use std::net::{Ipv4Addr, TcpListener};

use tempfile::TempDir;
use uuid::Uuid;

use crate::app::Gateway;
use crate::config::Config;
use crate::simulator::{Settings, Simulator};

pub struct Site {
    pub simulator: Simulator,
    pub gateway: Gateway,
    pub key: String,
    _folder: TempDir,
}

#[derive(Default)]
pub struct Plan {
    pub users: usize,
    /// Further lines of the pool's table.
    pub pool: String,
    /// For callers and for the admin pages. Any other is taken if one is in use.
    pub ports: [u16; 2],
}

impl Site {
    pub async fn start(settings: Settings, plan: Plan) -> anyhow::Result<Self> {
        let simulator = Simulator::start(settings).await?;
        let (folder, key) = (tempfile::tempdir()?, Uuid::new_v4().simple().to_string());
        let port_or_any = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_or(0, |_| port);
        let [port, admin_port] = plan.ports.map(port_or_any);
        let (url, token_url, pool) = (simulator.url(), simulator.token_url(), plan.pool);
        let credential = |n| format!("{{ client_id = 'app{n}', client_secret = 'simulated' }},");
        let credentials: String = (1..=plan.users).map(credential).collect();
        let toml = format!(
            "listen = '127.0.0.1:{port}'
            admin_listen = '127.0.0.1:{admin_port}'
            caller = [{{ name = 'demo', key = '{key}' }}]
            [[pool]]
            name = 'crm'
            url = '{url}'
            token_url = '{token_url}'
            credential = [{credentials}]
            {pool}"
        );
        let config = Config::parse(&toml, folder.path().join("dvgate.toml"))?;
        Ok(Self {
            simulator,
            gateway: Gateway::start(config).await?,
            key,
            _folder: folder,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.gateway.address)
    }
}

pub fn client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
}
