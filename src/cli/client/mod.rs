//! A client of a running gateway: its jobs, and the Web API behind it.

mod gateway;
mod headers;
mod jobs;
mod metadata;
mod reason;
mod tally;
mod web_api;

pub use self::gateway::{CallError, GatewayClient};
pub use self::headers::{describe_call, parse_headers};
pub use self::jobs::{JobPath, POLLS, Status};
pub use self::metadata::{Attribute, Metadata, Relationship, Table};
pub use self::reason::{Reason, printable};
pub use self::tally::Tally;
pub use self::web_api::WebApiUrl;
