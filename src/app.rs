//! Wires the parts into a running gateway.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::{error, info, warn};

use crate::admin::{Admin, Reloads, Watched};
use crate::background::Background;
use crate::cluster::Shares;
use crate::config::{Config, ConfigError, StoreLocation};
use crate::front::{Front, QuotaSync, listener};
use crate::jobs::Jobs;
use crate::pack::merge;
use crate::pool::Pools;
use crate::store::{OpenError, Store};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}; set `{key}` to a free address")]
    Listen {
        key: &'static str,
        address: SocketAddr,
        source: io::Error,
    },
    #[error(transparent)]
    Store(#[from] OpenError),
}

/// A running gateway. Dropping it stops its listeners.
pub struct Gateway {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    config: ArcSwap<Config>,
    pools: Arc<Pools>,
    shares: Shares,
    quota_sync: QuotaSync,
    jobs: Jobs,
    front: Arc<Front>,
    reloads: Reloads,
    background: Background,
    draining: CancellationToken,
    /// What a drain waits for.
    work: TaskTracker,
    _stop: DropGuard,
}

impl Gateway {
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let config = Arc::new(config);
        let (callers, address) = listen("listen", config.listen)?;
        let (operators, admin_address) = listen("admin_listen", config.admin_listen)?;
        let (stop, work) = (CancellationToken::new(), TaskTracker::new());
        let draining = stop.child_token();

        let mut registry = Registry::with_prefix("dvgate");
        // On PostgreSQL, the shares remember what was spent.
        let restarted = matches!(&config.store, StoreLocation::Sqlite(file) if file.exists());
        let background = Background::default();
        let store = open_store(&config, address, &background).await?;
        let pools = Arc::new(Pools::start(
            &config.pools,
            store.clone(),
            merge::start,
            &mut registry,
        ));
        if restarted {
            pools.mind_predecessor();
        }
        let shares = Shares::start(pools.clone(), store.clone(), &background).await;
        let jobs = Jobs::start(
            store.clone(),
            pools.clone(),
            config.clone(),
            &mut registry,
            &background,
        )
        .await;
        let serial = pools.clone();
        background.spawn("serial slots", move || serial.clone().watch_serial_slots());
        let front = Arc::new(Front::new(
            config.clone(),
            &pools,
            jobs.clone(),
            &mut registry,
        ));
        let quota_sync = QuotaSync::start(front.clone(), store.clone(), &background).await;
        let (saving, watching) = (pools.operations.clone(), front.clone());
        background.spawn("saving operations", move || saving.clone().keep_saving());
        background.spawn("expiry warnings", move || warn_daily(watching.clone()));
        let reloads = Reloads::register(&mut registry);
        let watched = Watched {
            pools: pools.clone(),
            shares: shares.clone(),
            jobs: jobs.clone(),
            front: front.clone(),
            reloads: reloads.clone(),
            draining: draining.clone(),
        };

        let listeners = background.group();
        let serving = listener::serve(callers, front.clone(), draining.clone());
        listeners.spawn_vital("listener", work.track_future(serving));
        listeners.spawn_vital(
            "admin",
            Admin::new(registry, watched).serve(operators, stop.clone()),
        );
        let (stopped, tasks) = (stop.clone(), background.clone());
        tokio::spawn(async move {
            stopped.cancelled().await;
            tasks.stop().await;
            store.close().await;
        });
        info!(%address, %admin_address, tls = config.tls.is_some(), "listening");
        Ok(Self {
            address,
            admin_address,
            config: config.into(),
            pools,
            shares,
            quota_sync,
            jobs,
            front,
            reloads,
            background,
            draining,
            work,
            _stop: stop.drop_guard(),
        })
    }

    /// Applies a configuration that was read anew. After an error the old one stays in force.
    pub fn reload(&self, loaded: Result<Config, ConfigError>) {
        self.reloads.record(loaded.is_ok());
        let (old, mut config) = match loaded {
            Ok(config) => (self.config.load(), config),
            Err(error) => return error!(%error, "reload failed; the old settings stay in force"),
        };
        let fixed = |config: &Config| (config.listen, config.admin_listen, config.store.clone());
        if fixed(&old) != fixed(&config) {
            warn!("`listen`, `admin_listen` and `store` change only at a restart");
            (config.listen, config.admin_listen, config.store) = fixed(&old);
        }
        let config = Arc::new(config);
        self.pools.configure(&config.pools);
        // Before the listener, so that a job of a new caller is not taken for one of a removed caller.
        self.jobs.configure(config.clone());
        self.front.configure(config.clone(), &self.pools);
        warn_of_expiries(&config);
        self.config.store(config);
        info!("configuration reloaded");
    }

    /// Takes no more calls, and waits up to `drain_timeout` for those that it has accepted.
    pub async fn drain(&self) {
        info!("draining");
        self.draining.cancel();
        self.jobs.stop();
        self.shares.wind_down();
        self.work.close();
        let finished = async {
            self.work.wait().await;
            self.jobs.drain().await;
            self.pools.quiet().await;
        };
        match tokio::time::timeout(self.config.load_full().drain_timeout, finished).await {
            Ok(()) => info!("drained"),
            Err(_) => warn!("`drain_timeout` has passed with calls unfinished"),
        }
        tokio::join!(
            self.shares.give_back(),
            self.quota_sync.flush(),
            self.pools.operations.flush()
        );
        self.background.stop().await;
        self.jobs.store().close().await;
    }

    /// Resolves if a task that the gateway cannot work without has panicked.
    pub async fn failed(&self) {
        self.background.failed().await;
    }
}

async fn warn_daily(front: Arc<Front>) {
    loop {
        warn_of_expiries(&front.config());
        tokio::time::sleep(Duration::from_hours(24)).await;
    }
}

fn warn_of_expiries(config: &Config) {
    for warning in config.expiries().filter_map(|it| it.warning()) {
        warn!(warning, "a secret or certificate expires");
    }
}

async fn open_store(
    config: &Config,
    address: SocketAddr,
    background: &Background,
) -> Result<Store, OpenError> {
    // Containers set HOSTNAME, and in them the address alone tells no replica from another.
    let name = match std::env::var("HOSTNAME") {
        Ok(host) => format!("{host}:{}", address.port()),
        Err(_) => address.to_string(),
    };
    Store::open(&config.store, &name, background).await
}

fn listen(key: &'static str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = listener::bind(address).and_then(|listener| {
        let address = listener.local_addr()?;
        Ok((listener, address))
    });
    bound.map_err(|source| StartError::Listen {
        key,
        address,
        source,
    })
}
