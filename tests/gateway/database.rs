//! A fresh store for each test: a SQLite file, or a new database on the PostgreSQL server whose URL
//! is in `DVGATE_TEST_POSTGRES`.

use dvgate::config::{Secret, StoreLocation};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use tempfile::TempDir;
use url::Url;

const SERVER: &str = "DVGATE_TEST_POSTGRES";

pub struct Database {
    pub location: StoreLocation,
    /// The value of `store` in a configuration.
    pub setting: String,
    _folder: Option<TempDir>,
}

impl Database {
    pub async fn fresh() -> Self {
        match std::env::var_os(SERVER) {
            Some(_) => Self::postgres().await,
            None => Self::file(),
        }
    }

    pub fn file() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("my jobs?.db");
        Self {
            setting: path.display().to_string(),
            location: StoreLocation::Sqlite(path),
            _folder: Some(folder),
        }
    }

    /// Runs SQL from outside the gateway.
    pub async fn execute(&self, sql: &str) {
        let sql = AssertSqlSafe(sql.to_owned());
        match &self.location {
            StoreLocation::Postgres(url) => drop(
                PgConnection::connect(url.expose())
                    .await
                    .unwrap()
                    .execute(sql)
                    .await
                    .unwrap(),
            ),
            StoreLocation::Sqlite(path) => {
                let options = SqliteConnectOptions::new().filename(path);
                SqliteConnection::connect_with(&options)
                    .await
                    .unwrap()
                    .execute(sql)
                    .await
                    .unwrap();
            }
        }
    }

    /// Frees a killed replica's shares at once, which else takes ten seconds.
    pub async fn end_leases(&self) {
        if let StoreLocation::Postgres(_) = self.location {
            self.execute("DELETE FROM leases").await;
        }
    }

    pub async fn postgres() -> Self {
        let server = std::env::var(SERVER).expect("run by tests/postgres.sh");
        let name = format!("dvgate_test_{}", uuid::Uuid::new_v4().simple());
        let mut connection = PgConnection::connect(&server).await.unwrap();
        let create = AssertSqlSafe(format!("CREATE DATABASE {name}"));
        connection.execute(create).await.unwrap();
        let mut url = Url::parse(&server).unwrap();
        url.set_path(&name);
        Self {
            location: StoreLocation::Postgres(Secret::new(url.as_str())),
            setting: url.into(),
            _folder: None,
        }
    }
}
