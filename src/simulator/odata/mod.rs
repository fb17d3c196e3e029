//! The Web API's meaning: in-memory tables with hardly a schema, where any entity set exists.

mod batch;
mod bulk;
mod changes;
mod definitions;
mod files;
mod filter;
mod ids;
mod metadata;
mod multipart;
mod path;
mod query;
mod records;
mod references;
mod schema;
mod tables;
mod transaction;

pub use self::transaction::{FAILING_VALUE, Session, Work};
pub use self::{batch::Batch, path::set_name, tables::Tables};
