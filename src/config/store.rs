//! `store`: where jobs are kept.

use std::net::IpAddr;
use std::path::PathBuf;

use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::document::{Mistake, Table};
use super::secret::Secret;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StoreLocation {
    Sqlite(PathBuf),
    Postgres(Secret),
}

impl StoreLocation {
    pub(super) fn read(top: &Table) -> Result<Self, Mistake> {
        let Some(field) = top.get("store") else {
            return Ok(Self::Sqlite(top.document().locate("dvgate.db")));
        };
        let place = field.secret()?;
        match place.expose().split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(verified_by_default(place))),
            // A connection string taken for a path would put its password in a file name.
            None if !place.expose().to_lowercase().contains("password=") => {
                Ok(Self::Sqlite(field.document().locate(place.expose())))
            }
            _ => Err(field.must_be("the path of a SQLite file, or a postgres:// URL")),
        }
    }
}

/// PostgreSQL's own default takes any certificate, or none, so whoever is in between could read
/// the password and every job.
fn verified_by_default(place: Secret) -> Secret {
    let (Ok(mut url), Ok(options)) = (
        Url::parse(place.expose()),
        place.expose().parse::<PgConnectOptions>(),
    ) else {
        return place;
    };
    let host = options.get_host().trim_matches(['[', ']']);
    let is_local = options.get_socket().is_some()
        || host.starts_with('/')
        || host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback());
    let has_mode = url
        .query_pairs()
        .any(|(name, _)| name == "sslmode" || name == "ssl-mode")
        || std::env::var_os("PGSSLMODE").is_some();
    if is_local || has_mode {
        return place;
    }
    url.query_pairs_mut().append_pair("sslmode", "verify-full");
    Secret::new(url.as_str())
}
