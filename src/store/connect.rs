//! Reaching the database: the private file and its lock, session settings, migrations.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, ConnectOptions, Executor, SqlSafeStr};

use super::sql::{Db, Dialect, Link};
use crate::config::StoreLocation;
use crate::wire::Disk;

/// In order. A migration that has been released is never edited.
const MIGRATIONS: &[(&str, &str)] = &[
    ("jobs", include_str!("migrations/0001_jobs.sql")),
    ("replicas", include_str!("migrations/0002_replicas.sql")),
    (
        "grants and order",
        include_str!("migrations/0003_grants_and_order.sql"),
    ),
];

const SQLITE_SESSION: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY;";
const PAGE_BYTES: u64 = 4096;
const LARGEST_LOG: u64 = 16 << 20;

/// The idle timeout frees the locks of a replica that was paused or cut off in mid-transaction.
/// Every query walks an index, and queues swell far faster than statistics follow: a plan chosen
/// for an empty table must still be right for a million rows.
const POSTGRES_SESSION: &str = "
    SET application_name = 'dvgate';
    SET default_transaction_isolation = 'read committed';
    SET synchronous_commit = on;
    SET idle_in_transaction_session_timeout = '3s';
    SET client_min_messages = warning;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET enable_sort = off;
    SET jit = off;";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the store {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "the store {} is in use by another dvgate; stop that one, or give replicas a PostgreSQL store",
        .0.display()
    )]
    InUse(PathBuf),
    #[error("the store's address is not a valid PostgreSQL URL")]
    Url,
}

pub(super) struct Connector {
    pub dialect: Dialect,
    /// Of a SQLite store.
    pub file: Option<PathBuf>,
    options: AnyConnectOptions,
    /// Keeps other processes off a SQLite file for as long as it is open.
    _lock: Option<File>,
}

impl Connector {
    pub fn new(location: &StoreLocation) -> Result<Self, OpenError> {
        sqlx::any::install_default_drivers();
        let (dialect, options, claimed) = match location {
            StoreLocation::Postgres(url) => {
                let options = url.expose().parse::<AnyConnectOptions>();
                (Dialect::Postgres, options, None)
            }
            StoreLocation::Sqlite(path) => {
                let (file, lock) = claim_file(path)?;
                let path = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
                let options = format!("sqlite:{path}").parse();
                (Dialect::Sqlite, options, Some((file, lock)))
            }
        };
        let options = options.map_err(|_| OpenError::Url)?;
        let (file, lock) = claimed.unzip();
        Ok(Self {
            dialect,
            file,
            options: options.disable_statement_logging(),
            _lock: lock,
        })
    }

    pub fn readers(&self) -> AnyPool {
        let dialect = self.dialect;
        AnyPoolOptions::new()
            .max_connections(4)
            .acquire_timeout(dialect.patience() / 2)
            .acquire_slow_threshold(Duration::MAX)
            .test_before_acquire(dialect == Dialect::Postgres)
            .after_connect(move |connection, _| Box::pin(set_up(connection, dialect)))
            .connect_lazy_with(self.options.clone())
    }

    pub async fn writer(&self, migrate: bool) -> sqlx::Result<Db> {
        let mut connection = self.options.connect().await?;
        set_up(&mut connection, self.dialect).await?;
        if let Some(file) = &self.file {
            size_log(&mut connection, Disk::of(file)?).await?;
        }
        if migrate {
            // On PostgreSQL the migrator takes a lock, so replicas may start together.
            let migrator = self.migrator();
            migrator.run_direct(None, &mut connection, false).await?;
        }
        Ok(Db {
            dialect: self.dialect,
            link: Link::Writer(Arc::new(connection.into())),
        })
    }

    fn migrator(&self) -> Migrator {
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
            let sql = AssertSqlSafe(self.dialect.spell_schema(sql)).into_sql_str();
            Migration::new(version, name.into(), MigrationType::Simple, sql, false)
        });
        Migrator::with_migrations(migrations.collect())
    }
}

async fn set_up(connection: &mut AnyConnection, dialect: Dialect) -> sqlx::Result<()> {
    let settings = match dialect {
        Dialect::Sqlite => SQLITE_SESSION,
        Dialect::Postgres => POSTGRES_SESSION,
    };
    connection.execute(settings).await.map(drop)
}

/// The log, and the copying of it into the file, must fit well into the disk's reserve.
async fn size_log(connection: &mut AnyConnection, disk: Disk) -> sqlx::Result<()> {
    let bytes = LARGEST_LOG.min(disk.reserve() / 8);
    let (pages, limit) = (bytes.div_ceil(PAGE_BYTES), 2 * bytes);
    let settings =
        format!("PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {limit};");
    connection.execute(AssertSqlSafe(settings)).await.map(drop)
}

/// Creates the file, whose mode SQLite copies to its `-wal` and `-shm`, and locks a sibling:
/// a lock on the file itself would get in the way of SQLite's own.
fn claim_file(path: &Path) -> Result<(PathBuf, File), OpenError> {
    let failed = |cause| OpenError::File {
        path: path.to_owned(),
        cause,
    };
    open_private(path).map_err(failed)?;
    let real = path.canonicalize().map_err(failed)?;
    let lock = open_private(&real.with_added_extension("lock")).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => Ok((real, lock)),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(path.to_owned())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.append(true).create(true).open(path)?;
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok(file)
}
