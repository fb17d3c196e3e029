//! The Web API's meaning: in-memory tables without a schema, where any entity set exists.

mod batch;
mod bulk;
mod files;
mod filter;
mod metadata;
mod multipart;
mod path;
mod query;
mod records;
mod references;
mod tables;
mod transaction;

pub use self::transaction::{FAILING_VALUE, Session, Work};
pub use self::{batch::Batch, tables::Tables};
