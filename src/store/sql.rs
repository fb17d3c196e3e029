//! One way to run a statement on either database.
//!
//! Statements are written for PostgreSQL, with `?` for a parameter and `NOW_MS` for the database's
//! clock in Unix milliseconds. Columns are `BIGINT`, `TEXT` or `BYTEA`. `= ANY (ARRAY(…))` stands
//! where PostgreSQL must run a subquery just once and probe an index with its result.

use std::fmt;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, Arguments, Encode, FromRow, Type};

use super::error::Result;
use super::link::{Link, Output, Statement};
use super::topic::Topic;

/// Longer lists are cut into powers of two, so that a few prepared statements serve every length.
const MOST_ROWS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    pub(super) fn spell(self, sql: &str) -> String {
        match self {
            // Row locks mean nothing to SQLite, which has one writer.
            Self::Sqlite => sql
                .replace("NOW_MS", "CAST(unixepoch('subsec') * 1000 AS BIGINT)")
                .replace("= ANY (ARRAY", "IN (SELECT * FROM ")
                .replace("FOR UPDATE", "")
                .replace("SKIP LOCKED", ""),
            Self::Postgres => {
                let now = "CAST(date_part('epoch', clock_timestamp()) * 1000 AS BIGINT)";
                let sql = sql.replace("NOW_MS", now);
                let mut pieces = sql.split('?');
                let mut spelled = pieces.next().unwrap_or_default().to_owned();
                for (piece, number) in pieces.zip(1..) {
                    let _ = write!(spelled, "${number}{piece}");
                }
                spelled
            }
        }
    }

    pub(super) fn spell_schema(self, sql: &str) -> String {
        match self {
            Self::Sqlite => sql
                .replace("BYTEA", "BLOB")
                .replace("gen_random_uuid()", "hex(randomblob(16))")
                .replace(
                    "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
                    "INTEGER PRIMARY KEY AUTOINCREMENT",
                ),
            Self::Postgres => sql.to_owned(),
        }
    }

    pub(super) fn begin(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgres => "BEGIN",
        }
    }

    /// How long a read or a transaction may take before the database counts as unreachable.
    pub(super) fn patience(self) -> Duration {
        Duration::from_secs(match self {
            Self::Sqlite => 60,
            Self::Postgres => 4,
        })
    }
}

/// Where statements run: the pool of readers, or the writer's connection.
#[derive(Clone)]
pub struct Db {
    pub(super) dialect: Dialect,
    pub(super) link: Arc<dyn Link>,
}

impl Db {
    pub fn sql(&self, sql: impl AsRef<str>) -> Query<'_> {
        Query {
            db: self,
            sql: self.dialect.spell(sql.as_ref()),
            values: Values::default(),
        }
    }

    /// Runs `sql` with the word `ROWS` replaced by one `(?, …)` for each of `rows`.
    pub async fn sql_rows<R: Sync, T: Row>(
        &self,
        sql: &str,
        mut rows: &[R],
        bind: impl Fn(Values, &R) -> Values + Send,
    ) -> Result<Vec<T>> {
        let mut returned = Vec::new();
        while let Some(power) = rows.len().checked_ilog2() {
            let (now, later) = rows.split_at(MOST_ROWS.min(1 << power));
            let values = now.iter().fold(Values::default(), &bind);
            let tuple = format!("({})", vec!["?"; values.0.len() / now.len()].join(","));
            let mut query =
                self.sql(sql.replace("ROWS", &vec![tuple.as_str(); now.len()].join(",")));
            query.values = values;
            returned.extend(query.all().await?);
            rows = later;
        }
        Ok(returned)
    }

    /// Keeps other replicas from taking the same lock until the open transaction ends.
    pub(super) async fn lock(&self, key: i64) -> Result<()> {
        if self.dialect == Dialect::Postgres {
            self.sql("SELECT 1 FROM pg_advisory_xact_lock(?)")
                .bind(key)
                .run()
                .await?;
        }
        Ok(())
    }

    pub(super) async fn close(self) {
        self.link.close().await;
    }
}

/// The transaction that a write runs in, which it shares with the other writes of its group.
#[derive(Clone)]
pub struct Tx {
    pub(super) db: Db,
    pub(super) replica: ReplicaId,
    pub(super) topics: Arc<parking_lot::Mutex<Vec<Topic>>>,
}

impl Tx {
    /// This process. Nobody can take its work over while the transaction is open.
    pub fn replica(&self) -> ReplicaId {
        self.replica
    }

    /// Wakes the subscribers of `topic`, on every replica, once the transaction has committed.
    pub fn signal(&self, topic: Topic) {
        let mut topics = self.topics.lock();
        if !topics.contains(&topic) {
            topics.push(topic);
        }
    }
}

impl std::ops::Deref for Tx {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

/// What a result row can be read as: a tuple, `()` or a struct that derives `FromRow`.
pub trait Row: for<'r> FromRow<'r, AnyRow> + Send + Unpin {}
impl<T: for<'r> FromRow<'r, AnyRow> + Send + Unpin> Row for T {}

#[derive(Default)]
pub struct Values(AnyArguments);

impl Values {
    pub fn bind<'v>(mut self, value: impl Encode<'v, Any> + Type<Any>) -> Self {
        // The `Any` driver only copies the value here, which cannot fail.
        let _ = self.0.add(value);
        self
    }
}

#[must_use]
pub struct Query<'db> {
    db: &'db Db,
    sql: String,
    values: Values,
}

impl Query<'_> {
    pub fn bind<'v>(mut self, value: impl Encode<'v, Any> + Type<Any>) -> Self {
        self.values = self.values.bind(value);
        self
    }

    async fn output(self) -> Result<Output> {
        let statement = Statement {
            sql: self.sql,
            values: self.values.0,
        };
        self.db
            .link
            .run(statement, self.db.dialect.patience())
            .await
    }

    /// Returns the number of rows changed.
    pub async fn run(self) -> Result<u64> {
        Ok(self.output().await?.changed)
    }

    pub async fn all<T: Row>(self) -> Result<Vec<T>> {
        let rows = self.output().await?.rows;
        rows.into_iter().map(|row| Ok(T::from_row(&row)?)).collect()
    }

    pub async fn optional<T: Row>(self) -> Result<Option<T>> {
        Ok(self.all().await?.pop())
    }

    pub async fn one<T: Row>(self) -> Result<T> {
        let row = self.optional().await?;
        Ok(row.ok_or(sqlx::Error::RowNotFound)?)
    }
}

/// A duration as the database counts it, short enough to be added to its clock.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(1 << 60) as i64
}

/// One life of a process in the store. A process that was taken for dead gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ReplicaId(pub i64);

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
