//! Reaching the database: the private file and its lock, session settings, migrations.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};
use sqlx::pool::PoolOptions;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Database, Executor, Postgres, SqlSafeStr, Sqlite,
    SqliteConnection,
};
use tokio::sync::Mutex;

use super::backup;
use super::error::{Result, StoreError, within};
use super::link::Link;
use super::sql::{Db, Dialect};
use crate::config::StoreLocation;
use crate::os::open_private;
use crate::wire::Disk;

/// In order. A migration that has been released is never edited.
const MIGRATIONS: &[(&str, &str)] = &[
    ("jobs", include_str!("migrations/0001_jobs.sql")),
    ("replicas", include_str!("migrations/0002_replicas.sql")),
    (
        "grants and order",
        include_str!("migrations/0003_grants_and_order.sql"),
    ),
    ("operators", include_str!("migrations/0004_operators.sql")),
];

/// For a migration or a restore, which may have to rewrite every job.
const LONGEST_PREPARATION: Duration = Duration::from_mins(10);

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
    #[error("{}", StoreError::TooNew)]
    TooNew,
}

enum Options {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions),
}

pub(super) struct Connector {
    pub dialect: Dialect,
    /// Of a SQLite store.
    pub file: Option<PathBuf>,
    options: Options,
    /// Keeps other processes off a SQLite file for as long as it is open.
    _lock: Option<File>,
}

impl Connector {
    pub fn new(location: &StoreLocation) -> Result<Self, OpenError> {
        let (dialect, options, claimed) = match location {
            StoreLocation::Postgres(url) => {
                let options: PgConnectOptions = url.expose().parse().map_err(|_| OpenError::Url)?;
                // PgBouncer refuses a connection that sets it, and no column is a float.
                let options = options.extra_float_digits(None).disable_statement_logging();
                (Dialect::Postgres, Options::Postgres(options), None)
            }
            StoreLocation::Sqlite(path) => {
                let (file, lock) = claim_file(path)?;
                let options = SqliteConnectOptions::new()
                    .filename(&file)
                    .disable_statement_logging();
                (
                    Dialect::Sqlite,
                    Options::Sqlite(options),
                    Some((file, lock)),
                )
            }
        };
        let (file, lock) = claimed.unzip();
        Ok(Self {
            dialect,
            file,
            options,
            _lock: lock,
        })
    }

    pub fn readers(&self) -> Db {
        let link: Arc<dyn Link> = match &self.options {
            Options::Sqlite(options) => Arc::new(
                self.pool::<Sqlite>()
                    .after_connect(|it, _| {
                        Box::pin(async { it.execute(SQLITE_SESSION).await.map(drop) })
                    })
                    .connect_lazy_with(options.clone()),
            ),
            Options::Postgres(options) => Arc::new(
                self.pool::<Postgres>()
                    .after_connect(|it, _| {
                        Box::pin(async { it.execute(POSTGRES_SESSION).await.map(drop) })
                    })
                    .connect_lazy_with(options.clone()),
            ),
        };
        Db {
            dialect: self.dialect,
            link,
        }
    }

    fn pool<D: Database>(&self) -> PoolOptions<D> {
        PoolOptions::new()
            .max_connections(4)
            .acquire_timeout(self.dialect.patience() / 2)
            .acquire_slow_threshold(Duration::MAX)
            .test_before_acquire(self.dialect == Dialect::Postgres)
    }

    /// `None` for SQLite, which has no other replica to hear from.
    pub fn subscriber(&self) -> Option<Subscriber> {
        match &self.options {
            Options::Postgres(options) => Some(Subscriber(options.clone())),
            Options::Sqlite(_) => None,
        }
    }

    pub async fn writer(&self, migrate: bool) -> Result<Db> {
        let patience = self.dialect.patience();
        let link: Arc<dyn Link> = match &self.options {
            Options::Sqlite(options) => {
                let mut connection = options.connect().await?;
                connection.execute(SQLITE_SESSION).await?;
                size_log(&mut connection, options.get_filename()).await?;
                Arc::new(self.migrated(connection, migrate).await?)
            }
            Options::Postgres(options) => {
                let connecting = within(patience, async {
                    let mut connection = options.connect().await?;
                    connection.execute(POSTGRES_SESSION).await?;
                    Ok(connection)
                });
                Arc::new(self.migrated(connecting.await?, migrate).await?)
            }
        };
        let db = Db {
            dialect: self.dialect,
            link,
        };
        if within(patience, backup::is_copy(&db)).await? {
            within(LONGEST_PREPARATION, backup::restore(&db)).await?;
        }
        Ok(db)
    }

    async fn migrated<C: Migrate>(&self, mut connection: C, migrate: bool) -> Result<Mutex<C>> {
        if migrate {
            let migrator = self.migrator();
            // On PostgreSQL the migrator takes a lock, so replicas may start together.
            let migrating = async {
                let migrated = migrator.run_direct(None, &mut connection, false).await;
                migrated.map_err(|error| match error {
                    MigrateError::VersionMissing(_) => StoreError::TooNew,
                    other => sqlx::Error::from(other).into(),
                })
            };
            within(LONGEST_PREPARATION, migrating).await?;
        }
        Ok(connection.into())
    }

    fn migrator(&self) -> Migrator {
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
            let sql = AssertSqlSafe(self.dialect.spell_schema(sql)).into_sql_str();
            Migration::new(version, name.into(), MigrationType::Simple, sql, false)
        });
        Migrator::with_migrations(migrations.collect())
    }
}

/// Opens connections that hear the other replicas' signals.
#[derive(Clone)]
pub(super) struct Subscriber(PgConnectOptions);

impl Subscriber {
    pub async fn listen(&self, channel: &str) -> sqlx::Result<PgListener> {
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .connect_lazy_with(self.0.clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(channel).await.map(|()| listener)
    }
}

/// The log, and the copying of it into the file, must fit well into the disk's reserve.
async fn size_log(connection: &mut SqliteConnection, store: &Path) -> sqlx::Result<()> {
    let bytes = LARGEST_LOG.min(Disk::of(store)?.reserve() / 8);
    let (pages, limit) = (bytes.div_ceil(PAGE_BYTES), 2 * bytes);
    let settings =
        format!("PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {limit};");
    connection.execute(AssertSqlSafe(settings)).await.map(drop)
}

/// Creates the file and locks a sibling: a lock on the file itself would get in the way of SQLite's own.
fn claim_file(path: &Path) -> Result<(PathBuf, File), OpenError> {
    let failed = |cause| OpenError::File {
        path: path.to_owned(),
        cause,
    };
    open_private(path).map_err(failed)?;
    let real = path.canonicalize().map_err(failed)?;
    let lock = open_private(&real.with_added_extension("lock")).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => backup::remove_foreign_log(&real)
            .and_then(|()| create_logs(&real))
            .map(|()| (real, lock))
            .map_err(failed),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(path.to_owned())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// On Unix, SQLite gives these the rights of the store. On Windows they would get the folder's.
fn create_logs(store: &Path) -> io::Result<()> {
    for suffix in ["-wal", "-shm"].into_iter().filter(|_| cfg!(windows)) {
        let mut path = store.as_os_str().to_owned();
        path.push(suffix);
        open_private(path.as_ref())?;
    }
    Ok(())
}
