//! A stand-in for Dataverse and Entra that shares no logic with the gateway.
//!
//! One address serves the Web API under `/api/data/`, SOAP under `/XRMServices/`, Entra under
//! `/{tenant}/`, a legacy API under `/legacy/` and the statistics at `/_simulator/stats`.
//!
//! ```
//! use dvgate::simulator::{Fault, Settings, Simulator};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let simulator = Simulator::start(Settings { concurrency: 4, ..Settings::default() }).await?;
//! simulator.inject(Fault::DropAfterExecuting.times(1).on_writes());
//!
//! let create = reqwest::Client::new()
//!     .post(format!("{}/api/data/v9.2/accounts", simulator.url()))
//!     .bearer_auth(simulator.token("app1"))
//!     .json(&serde_json::json!({ "name": "Contoso" }));
//! assert!(create.send().await.is_err());
//! assert_eq!(simulator.rows("accounts")[0]["name"], "Contoso");
//! # Ok(())
//! # }
//! ```

mod entra;
mod faults;
mod legacy;
mod limits;
mod message;
mod odata;
mod pause;
mod server;
mod service;
mod settings;
mod soap;
mod stats;
mod world;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

pub use self::settings::DEFAULT_TENANT;
pub(crate) use self::settings::parse_share;
use self::world::World;
pub use self::{
    entra::{Application, Federation, IDENTITY_HEADER, SYSTEM_IDENTITY, Standing},
    faults::{Fault, Rule, TokenFault},
    limits::Limit,
    odata::FAILING_VALUE,
    settings::{LATENCY_HEADER, Lockout, Preset, Settings},
    stats::{Counts, LegacyCounts, Received, Stats, Throttles},
};

/// A running simulator. Dropping it closes its listener and its connections.
pub struct Simulator {
    world: Arc<World>,
    address: SocketAddr,
    _stop: DropGuard,
}

/// Starting, and where things are.
impl Simulator {
    /// Starts on a free loopback port.
    pub async fn start(settings: Settings) -> io::Result<Self> {
        Self::start_on((Ipv4Addr::LOCALHOST, 0).into(), settings).await
    }

    pub async fn start_on(address: SocketAddr, settings: Settings) -> io::Result<Self> {
        let listener = server::listen(address)?;
        let address = listener.local_addr()?;
        let world = Arc::new(World::new(settings));
        let stop = CancellationToken::new();
        tokio::spawn(server::run(listener, world.clone(), stop.clone()));
        Ok(Self {
            world,
            address,
            _stop: stop.drop_guard(),
        })
    }

    /// Changes the settings for the calls that arrive from now on.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::clone(&self.world.settings.load());
        change(&mut settings);
        self.world.settings.store(Arc::new(settings));
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The environment's URL, which is also Entra's, without a final slash.
    pub fn url(&self) -> String {
        let public_url = self.world.settings.load().public_url.clone();
        public_url.unwrap_or_else(|| format!("http://{}", self.address))
    }

    pub fn tenant_id(&self) -> String {
        let tenant_id = self.world.settings.load().tenant_id.clone();
        tenant_id.unwrap_or_else(|| DEFAULT_TENANT.to_owned())
    }

    pub fn token_url(&self) -> String {
        format!("{}/{}/oauth2/v2.0/token", self.url(), self.tenant_id())
    }

    /// The base of an API that takes any call without a token and notices when two overlap.
    pub fn legacy_url(&self) -> String {
        format!("{}/legacy", self.url())
    }

    /// The value for `IDENTITY_ENDPOINT`, to go with [`IDENTITY_HEADER`].
    pub fn identity_endpoint(&self) -> String {
        format!("{}/_simulator/identity", self.url())
    }
}

/// Applications and their tokens.
impl Simulator {
    /// Registers an application, or replaces the one with its client id.
    pub fn register(&self, application: Application) {
        self.world.directory.lock().register(application);
    }

    /// A token for calling the environment directly. It does not count as a token request.
    pub fn token(&self, client_id: &str) -> String {
        self.world.issue_token(client_id, &self.url())
    }

    /// Makes the environment answer 401 to every token issued so far.
    pub fn revoke_tokens(&self) {
        self.world.directory.lock().revoke_tokens();
    }

    /// The claims of the v2.0 token that an application gets for `audience`.
    pub fn claims(&self, client_id: &str, audience: &str) -> Value {
        let lifetime = self.world.settings.load().token_lifetime;
        let tenant = self.tenant_id();
        let authority = entra::Authority::new(&self.url(), &tenant, entra::Version::V2);
        authority.claims(client_id, audience, lifetime)
    }

    /// An RS256 token of any claims, signed with the tenant's newest key.
    pub fn sign(&self, claims: &Value) -> String {
        self.world.keys.lock().sign(claims)
    }

    /// Signs with a new key from now on. The previous key stays published until the next rotation.
    pub fn rotate_keys(&self) {
        self.world.keys.lock().rotate();
    }
}

/// Data.
impl Simulator {
    /// Adds rows to an entity set such as `accounts`, and returns their ids.
    pub fn seed(&self, set: &str, rows: impl IntoIterator<Item = Value>) -> Vec<Uuid> {
        let mut tables = self.world.tables.lock();
        rows.into_iter().map(|row| tables.seed(set, row)).collect()
    }

    /// The rows of an entity set, oldest first.
    pub fn rows(&self, set: &str) -> Vec<Value> {
        let tables = self.world.tables.lock();
        let rows = tables.scan(set, 0);
        rows.map(|(_, row)| row.fields.clone().into()).collect()
    }

    /// The content of a file column.
    pub fn file(&self, set: &str, id: Uuid, column: &str) -> Option<Bytes> {
        let tables = self.world.tables.lock();
        Some(tables.get(set, id)?.files.get(column)?.content.clone())
    }
}

/// Faults, and what the simulator saw.
impl Simulator {
    /// Adds a rule; a bare [`Fault`] happens once. The oldest rule that fits a call applies.
    pub fn inject(&self, rule: impl Into<Rule>) {
        self.world.faults.lock().add(rule.into());
    }

    /// Fails the next `times` token requests. For an outage pass `u64::MAX`, and clear it later.
    pub fn fail_tokens(&self, fault: TokenFault, times: u64) {
        self.world.faults.lock().fail_tokens(fault, times);
    }

    pub fn clear_faults(&self) {
        self.world.faults.lock().clear();
    }

    /// Spends a user's budgets on the first web server, as another program would.
    pub fn spend(&self, user: &str, requests: u64, execution: Duration) {
        let mut limits = self.world.limits.lock();
        limits.spend(user, requests, execution, self.world.now());
    }

    pub fn stats(&self) -> Stats {
        self.world.stats()
    }

    /// The last [`Settings::log`] requests to the Web API in order of arrival, refused ones included.
    pub fn requests(&self) -> Vec<Received> {
        self.world.requests.lock().to_vec()
    }

    /// The last 10,000 calls that the legacy API ran, in the order in which it started them.
    pub fn legacy_calls(&self) -> Vec<Received> {
        self.world.legacy_calls.lock().to_vec()
    }
}
