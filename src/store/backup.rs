//! Copies of the store. A copy holds a table `is_backup`, so that it is known for one when it is restored.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};
use tracing::warn;

use super::error::Result;
use super::sql::{Db, Dialect};

/// Of the advisory lock; "dvbackup" in ASCII.
const LOCK: i64 = 0x6476_6261_636b_7570;
/// In a SQLite file's header: the byte that is 1 if the file is used without a write-ahead log.
const WRITE_VERSION: usize = 18;

/// Writes a SQLite store, as it stands at one moment, into the empty file `copy`. It takes no lock
/// and changes nothing, so a gateway of any version may be running on it.
pub async fn back_up(store: &Path, copy: &Path) -> sqlx::Result<()> {
    let options = |path| {
        SqliteConnectOptions::new()
            .filename(path)
            .disable_statement_logging()
    };
    let mut source = options(store).connect().await?;
    source.execute("SELECT 1 FROM jobs LIMIT 1").await?;
    let vacuum =
        sqlx::query("VACUUM INTO CAST(? AS TEXT)").bind(copy.as_os_str().as_encoded_bytes());
    vacuum.execute(&mut source).await?;
    source.close().await?;

    let mut copy = options(copy).connect().await?;
    copy.execute("CREATE TABLE IF NOT EXISTS is_backup (mark BIGINT)")
        .await?;
    copy.close().await
}

/// A copy is written without a log. One that lies beside it belongs to the store that it has
/// replaced, and SQLite would play that store's last changes into it.
pub(super) fn remove_foreign_log(store: &Path) -> io::Result<()> {
    let mut header = Vec::new();
    File::open(store)?
        .take(WRITE_VERSION as u64 + 1)
        .read_to_end(&mut header)?;
    if header.get(WRITE_VERSION) == Some(&1) {
        for suffix in ["-wal", "-shm"] {
            let mut path = store.as_os_str().to_owned();
            path.push(suffix);
            match std::fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Makes a copy fit to be the store. Any write that has not succeeded in it may have run, or been
/// retried, since it was made, and so becomes unknown.
pub(super) async fn restore(db: &Db) -> Result<()> {
    db.sql(db.dialect.begin()).run().await?;
    db.lock(LOCK).await?;
    // Another replica may have been first.
    let jobs = match is_copy(db).await? {
        true => Some(doubt_writes(db).await?),
        false => None,
    };
    db.sql("COMMIT").run().await?;
    if let Some(jobs) = jobs {
        warn!(
            jobs,
            "the store is a restored backup: writes that had not succeeded in it are unknown, \
             and later jobs and idempotency keys are not in it"
        );
    }
    Ok(())
}

pub(super) async fn is_copy(db: &Db) -> Result<bool> {
    let sql = match db.dialect {
        Dialect::Sqlite => "SELECT 1 FROM sqlite_schema WHERE name = 'is_backup'",
        Dialect::Postgres => {
            "SELECT 1 FROM pg_class WHERE relname = 'is_backup' AND pg_table_is_visible(oid)"
        }
    };
    Ok(db.sql(sql).optional::<()>().await?.is_some())
}

/// Returns the number of jobs that it has ended.
async fn doubt_writes(db: &Db) -> Result<u64> {
    // An idempotent write counts too: sent again now, it could put old data over new.
    let sql = r#"
        UPDATE jobs SET phase = 'finished', finished = NOW_MS, owner = NULL, halt = 'restored',
            sending = 0, failed = 0, skipped = 0, unknown = total - succeeded,
            last_error = 'the store was restored from a backup, and the write may have run since that was made'
        WHERE phase NOT IN ('draft', 'discarded') AND succeeded < total
            AND COALESCE(needs, '') NOT LIKE '%"writes":false%'"#;
    let jobs = db.sql(sql).run().await?;
    for sql in [
        "DELETE FROM items WHERE state <> 'succeeded' AND job IN (SELECT seq FROM jobs WHERE halt = 'restored')",
        // Only writes have records, so none is left in line.
        "UPDATE job_records SET unfinished = 0 WHERE unfinished = 1",
        "INSERT INTO unreported SELECT seq, unknown FROM jobs WHERE halt = 'restored' ON CONFLICT DO NOTHING",
        "DROP TABLE is_backup",
    ] {
        db.sql(sql).run().await?;
    }
    Ok(jobs)
}
