//! How the store fails.

use std::sync::Arc;
use std::time::Duration;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Nothing was written.
    #[error("the store cannot be reached: {0}")]
    Unreachable(Arc<str>),
    /// Nothing was written: the disk is full, say.
    #[error("the store refused: {0}")]
    Refused(Arc<str>),
    #[error("contact with the store was lost during a commit, which may have taken effect")]
    Uncertain,
    #[error(
        "the store was written by a newer version of dvgate than this one ({}); run that version, or restore a backup from before the upgrade",
        env!("CARGO_PKG_VERSION")
    )]
    TooNew,
}

impl StoreError {
    pub(super) fn timed_out() -> Self {
        Self::Unreachable("it did not answer in time".into())
    }

    pub(super) fn down() -> Self {
        Self::Unreachable("there is no connection".into())
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{ColumnDecode, Database, RowNotFound};
        match error {
            Database(_) | ColumnDecode { .. } | RowNotFound => {
                Self::Refused(error.to_string().into())
            }
            _ => Self::Unreachable(error.to_string().into()),
        }
    }
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = tokio::time::timeout(limit, work).await;
    result.unwrap_or_else(|_| Err(StoreError::timed_out()))
}
