//! A fresh store for each test: a SQLite file, or a new database on the PostgreSQL server whose URL
//! is in `DVGATE_TEST_POSTGRES`.

use dvgate::config::{Secret, StoreLocation};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;
use url::Url;

pub struct Database {
    pub location: StoreLocation,
    /// The value of `store` in a configuration.
    pub setting: String,
    _folder: Option<TempDir>,
}

impl Database {
    pub async fn fresh() -> Self {
        Self::postgres().await.unwrap_or_else(Self::file)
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

    /// Frees a killed replica's shares at once, which else takes ten seconds.
    pub async fn end_leases(&self) {
        if let StoreLocation::Postgres(_) = self.location {
            let mut connection = PgConnection::connect(&self.setting).await.unwrap();
            connection.execute("DELETE FROM leases").await.unwrap();
        }
    }

    pub async fn postgres() -> Option<Self> {
        let server = std::env::var("DVGATE_TEST_POSTGRES").ok()?;
        let name = format!("dvgate_test_{}", uuid::Uuid::new_v4().simple());
        let mut connection = PgConnection::connect(&server).await.unwrap();
        let create = AssertSqlSafe(format!("CREATE DATABASE {name}"));
        connection.execute(create).await.unwrap();
        let mut url = Url::parse(&server).unwrap();
        url.set_path(&name);
        Some(Self {
            location: StoreLocation::Postgres(Secret::new(url.as_str())),
            setting: url.into(),
            _folder: None,
        })
    }
}
