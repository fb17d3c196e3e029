//! The connections that statements run on. Values and rows have one form for both databases.
//!
//! sqlx's `Any` connections would do this too, but they take no options beyond a URL.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AssertSqlSafe, Connection, Database, Either, Executor, Pool, Postgres, Sqlite};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::error::{Result, StoreError};

pub(super) struct Statement {
    pub sql: String,
    pub values: AnyArguments,
}

#[derive(Default)]
pub(super) struct Output {
    pub rows: Vec<AnyRow>,
    pub changed: u64,
}

pub(super) trait Link: Send + Sync {
    /// `patience` is for readers. The writer times whole transactions.
    fn run(&self, statement: Statement, patience: Duration) -> BoxFuture<'_, Result<Output>>;
    fn close(self: Arc<Self>) -> BoxFuture<'static, ()>;
}

/// The pool of readers.
impl<D: Driver> Link for Pool<D> {
    fn run(&self, statement: Statement, patience: Duration) -> BoxFuture<'_, Result<Output>> {
        Box::pin(async move {
            let mut connection = self.acquire().await?;
            let Ok(output) = timeout(patience, D::run(&mut connection, statement)).await else {
                // Back in the pool it would hold its place until TCP gives up.
                drop(connection.detach());
                return Err(StoreError::timed_out());
            };
            Ok(output?)
        })
    }

    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move { Pool::close(&self).await })
    }
}

/// The writer's connection.
impl<C: Connection + 'static> Link for Mutex<C>
where
    C::Database: Driver<Connection = C>,
{
    fn run(&self, statement: Statement, _: Duration) -> BoxFuture<'_, Result<Output>> {
        Box::pin(async move { Ok(C::Database::run(&mut *self.lock().await, statement).await?) })
    }

    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if let Some(connection) = Arc::into_inner(self) {
                let _ = connection.into_inner().close().await;
            }
        })
    }
}

pub(super) trait Driver: Database {
    fn run(
        on: &mut Self::Connection,
        statement: Statement,
    ) -> impl Future<Output = sqlx::Result<Output>> + Send;
}

/// Shorter than the bounds that a generic function would need.
macro_rules! drivers {
    ($($database:ty),+) => {$(
        impl Driver for $database {
            async fn run(on: &mut Self::Connection, statement: Statement) -> sqlx::Result<Output> {
                let values: Self::Arguments = statement.values.convert_into().map_err(sqlx::Error::Encode)?;
                let query = sqlx::query_with::<Self, _>(AssertSqlSafe(statement.sql), values);
                let (mut results, mut output) = (on.fetch_many(query), Output::default());
                while let Some(result) = results.try_next().await? {
                    match result {
                        Either::Left(done) => output.changed += done.rows_affected(),
                        Either::Right(row) => output.rows.push(AnyRow::try_from(&row)?),
                    }
                }
                Ok(output)
            }
        }
    )+};
}

drivers!(Sqlite, Postgres);
