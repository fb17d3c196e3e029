//! The whole file, and its top-level keys.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::address::BaseUrl;
use super::caller::CallerConfig;
use super::document::{DAY, Document, Field, Mistake, Table};
use super::expiry::Expiry;
use super::pool::PoolConfig;
use super::sources::{Sources, Unreadable};
use super::store::StoreLocation;
use super::{caller, pool, tls};

#[derive(Debug, Clone)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub public_url: Option<BaseUrl>,
    pub store: StoreLocation,
    pub job_retention: Duration,
    pub drain_timeout: Duration,
    pub access_log: bool,
    /// Offers HTTP/2 and HTTP/1.1.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    tls_expires: Option<Timestamp>,
    /// In the order of the file; never empty.
    pub pools: Vec<Arc<PoolConfig>>,
    /// In the order of the file; never empty.
    pub callers: Vec<Arc<CallerConfig>>,
    pub sources: Sources,
}

/// Why a configuration was refused, and how to mend it. Holds no secret.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub message: String,
    /// The files read up to the error: a change to one of them may cure it.
    pub sources: Sources,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        write!(f, ": {}", self.message)
    }
}

impl Config {
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        load(path.as_ref(), Self::read).map(Self::with_sources)
    }

    /// Only `store`, so that the other secrets need not be at hand.
    pub fn load_store(path: &Path) -> Result<StoreLocation, ConfigError> {
        load(path, StoreLocation::read).map(|(store, _)| store)
    }

    /// Reads `text` as if it were the file at `path`, where its relative paths start.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        resolve(text, path.as_ref(), Sources::default(), Self::read).map(Self::with_sources)
    }

    /// Of all secrets and certificates whose end is known.
    pub fn expiries(&self) -> impl Iterator<Item = Expiry> {
        let credentials = self.pools.iter().flat_map(|pool| {
            pool.credentials.iter().filter_map(|it| {
                let of = Some((pool.name.clone(), it.name.clone()));
                it.expires.map(|at| Expiry { of, at })
            })
        });
        credentials.chain(self.tls_expires.map(|at| Expiry { of: None, at }))
    }

    fn with_sources((config, sources): (Self, Sources)) -> Self {
        Self { sources, ..config }
    }

    fn read(top: &Table) -> Result<Self, Mistake> {
        let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let listen = top.read("listen", Field::socket)?.unwrap_or(local(8080));
        let admin_listen = top
            .read("admin_listen", Field::socket)?
            .unwrap_or(local(9090));
        if listen == admin_listen && listen.port() != 0 {
            let message = "`listen` and `admin_listen` are the same; give each its own port";
            return Err(top.fault_at("admin_listen", message));
        }
        let pools = pool::read_all(top)?;
        let (tls, tls_expires) = top.read("tls", tls::read_server)?.unzip();
        Ok(Self {
            listen,
            admin_listen,
            public_url: top.read("public_url", Field::base_url)?,
            store: StoreLocation::read(top)?,
            job_retention: top
                .read("job_retention", |field| field.duration(DAY * 3660))?
                .unwrap_or(DAY * 7),
            drain_timeout: top
                .read("drain_timeout", |field| field.pause(DAY))?
                .unwrap_or(Duration::from_mins(2)),
            access_log: top.flag("access_log")?,
            tls,
            tls_expires: tls_expires.flatten(),
            callers: caller::read_all(top, &pools)?,
            pools,
            sources: Sources::default(),
        })
    }
}

type Reader<T> = fn(&Table) -> Result<T, Mistake>;

fn load<T>(path: &Path, read: Reader<T>) -> Result<(T, Sources), ConfigError> {
    let mut sources = Sources::default();
    match sources.read(path) {
        Ok(text) => resolve(&text, path, sources, read),
        Err(cause) => Err(ConfigError {
            path: path.into(),
            line: None,
            message: match cause {
                Unreadable::Missing => {
                    format!("{cause}; write one with `dvgate init`, or name it with --config")
                }
                _ => cause.to_string(),
            },
            sources,
        }),
    }
}

fn resolve<T>(
    text: &str,
    path: &Path,
    sources: Sources,
    read: Reader<T>,
) -> Result<(T, Sources), ConfigError> {
    let document = Document::new(text, path, sources);
    let found = document.read(KEYS, read);
    let sources = document.into_sources();
    match found {
        Ok(found) => Ok((found, sources)),
        Err(fault) => Err(ConfigError {
            path: path.into(),
            line: Some(fault.line),
            message: fault.message,
            sources,
        }),
    }
}

const KEYS: &[&str] = &[
    "listen",
    "admin_listen",
    "public_url",
    "store",
    "job_retention",
    "drain_timeout",
    "access_log",
    "tls",
    "pool",
    "caller",
];
