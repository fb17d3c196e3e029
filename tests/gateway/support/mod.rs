//! What the tests stand on: gateways, in this process or as the real binary, and upstreams.

mod client;
mod command;
mod mock;
mod plan;
mod process;

use std::io::Read;
use std::ops::Deref;
use std::time::{Duration, Instant};

use dvgate::app::Gateway;
use dvgate::config::Config;
use dvgate::simulator::{Settings, Simulator};
use flate2::Compression;
use flate2::read::GzEncoder;
use tempfile::TempDir;

pub use self::client::{Client, batch, batch_body, code_of, header};
pub use self::command::{dvgate, outcome, project_file};
pub use self::mock::{Mock, multipart, odata_error, reply};
pub use self::plan::{KEY, Plan};
pub use self::process::Process;

/// A gateway in this process, and a simulator that plays Entra and, by default, Dataverse.
pub struct Rig {
    pub simulator: Simulator,
    pub gateway: Gateway,
    pub folder: TempDir,
    client: Client,
}

impl Rig {
    pub async fn start(settings: Settings, plan: Plan) -> Self {
        Self::on(Simulator::start(settings).await.unwrap(), plan).await
    }

    /// For a simulator that is prepared before the gateway first asks it for tokens.
    pub async fn on(simulator: Simulator, plan: Plan) -> Self {
        let folder = TempDir::new().unwrap();
        let config = Config::parse(&plan.toml(&simulator), folder.path().join("dvgate.toml"));
        let gateway = Gateway::start(config.unwrap()).await.unwrap();
        Self {
            client: Client::new(gateway.address, gateway.admin_address),
            simulator,
            gateway,
            folder,
        }
    }

    /// Waits for every credential's first token, so that calls spread by their hash alone.
    pub async fn warm(self) -> Self {
        let awaiting = ["dvgate_credential_state", r#"state="awaiting_token""#];
        until("all tokens", async || self.metric(&awaiting).await == 0.0).await;
        self
    }

    pub fn reload(&self, plan: &Plan) {
        let path = self.folder.path().join("dvgate.toml");
        self.gateway
            .reload(Ok(Config::parse(&plan.toml(&self.simulator), path).unwrap()));
    }
}

impl Deref for Rig {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Settings under which [`Simulator::requests`] tells what arrived.
pub fn logged() -> Settings {
    Settings {
        log: 10_000,
        ..Settings::default()
    }
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Waits for something that must happen. The limit is only there to end a failing test.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "waited in vain for {what}"
        );
        tokio::time::sleep(ms(20)).await;
    }
}

pub fn gzip(plain: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    let mut encoder = GzEncoder::new(plain.as_ref(), Compression::fast());
    encoder.read_to_end(&mut encoded).unwrap();
    encoded
}
