//! The state that all connections share. No code holds two of its locks at once.

use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    entra::{Directory, SigningKeys},
    faults::Faults,
    limits::Limits,
    odata::Tables,
    settings::Settings,
    stats::{Log, Stats},
};

pub struct World {
    pub settings: ArcSwap<Settings>,
    pub directory: Mutex<Directory>,
    pub keys: Mutex<SigningKeys>,
    pub limits: Mutex<Limits>,
    pub faults: Mutex<Faults>,
    pub tables: Mutex<Tables>,
    pub database: Option<Semaphore>,
    pub jitter: Mutex<fastrand::Rng>,
    pub counts: Mutex<Stats>,
    pub requests: Mutex<Log>,
    pub legacy_calls: Mutex<Log>,
    started: Instant,
}

impl World {
    pub fn new(settings: Settings) -> Self {
        let slots = settings.database_slots;
        Self {
            directory: Mutex::default(),
            keys: Mutex::default(),
            limits: Mutex::new(Limits::new(settings.seed)),
            faults: Mutex::new(Faults::new(settings.seed)),
            tables: Mutex::default(),
            database: slots.map(|slots| Semaphore::new(slots.get().into())),
            jitter: Mutex::new(fastrand::Rng::with_seed(settings.seed)),
            counts: Mutex::default(),
            requests: Mutex::default(),
            legacy_calls: Mutex::default(),
            settings: ArcSwap::from_pointee(settings),
            started: Instant::now(),
        }
    }

    /// The time since the start. Unlike an `Instant`, it can saturate.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn issue_token(&self, client_id: &str, audience: &str) -> String {
        let lifetime = self.settings.load().token_lifetime;
        let mut directory = self.directory.lock();
        directory.issue(client_id, audience, self.now(), lifetime)
    }

    pub fn stats(&self) -> Stats {
        let rows = self.tables.lock().sizes();
        Stats {
            rows,
            ..self.counts.lock().clone()
        }
    }
}
