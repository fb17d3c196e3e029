//! `store`: where jobs are kept.

use std::path::PathBuf;

use super::document::{Field, Mistake};
use super::secret::Secret;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StoreLocation {
    Sqlite(PathBuf),
    Postgres(Secret),
}

impl StoreLocation {
    pub(super) fn read(field: &Field) -> Result<Self, Mistake> {
        let place = field.secret()?;
        match place.expose().split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(place)),
            // A connection string taken for a path would put its password in a file name.
            None if !place.expose().to_lowercase().contains("password=") => {
                Ok(Self::Sqlite(field.document().locate(place.expose())))
            }
            _ => Err(field.must_be("the path of a SQLite file, or a postgres:// URL")),
        }
    }
}
