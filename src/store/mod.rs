//! Durable state, on SQLite or PostgreSQL behind one set of queries.
//!
//! Every process is a replica with a lease. All its writes go through [`Store::write`], which groups
//! them into synced transactions, and each transaction first renews the lease. A replica whose lease
//! ran out is removed and its jobs are freed, so that none of its later writes can touch them.

mod backup;
mod connect;
mod error;
mod group_commit;
mod handle;
mod jobs;
mod link;
mod open;
mod operations;
mod peers;
mod quota;
mod replica;
mod room;
mod running;
mod shares;
mod signal;
mod slot;
mod sql;
mod stored_as_text;
mod topic;
mod writer;

pub use self::backup::back_up;
pub use self::connect::OpenError;
pub use self::error::{Result, StoreError};
pub use self::handle::Store;
pub use self::jobs::accept::{Accepted, IdempotencyKey, NewJob};
pub use self::jobs::chunks::{INLINE_BYTES, Input, StoredBody};
pub use self::jobs::claim::{Claimed, Lane};
pub use self::jobs::items::{Item, StoredAnswer};
pub use self::jobs::needs::Adoption;
pub use self::jobs::overview::Backlog;
pub use self::jobs::row::{Claim, Counts, ItemState, Job, JobId, JobState, Kind, OnError};
pub use self::jobs::search::{Filter, Scope, StateFilter};
pub use self::jobs::steer::NoRetry;
pub use self::jobs::steps::{Recording, Step};
pub use self::jobs::ticket_key::{SecretCheck, TicketKey};
pub use self::jobs::usage::{ITEM_BYTES, JOB_BYTES};
pub use self::jobs::writer::JobWriter;
pub use self::quota::QuotaCount;
pub use self::shares::{Renewal, ShareRow, ShareRows};
pub use self::slot::{SlotHolder, SlotNames, SlotWatch};
pub use self::sql::{ReplicaId, millis};
pub use self::topic::Topic;
