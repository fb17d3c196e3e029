//! What a call asks of the scheduler, and what it gets.

use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::bulk::BulkCall;
use super::clock::Seconds;
use super::credential_id::CredentialId;
use super::lane::Lane;
use super::log::Mark;
use super::priority::Priority;

/// The first 64 bits of a SHA-256 digest. Calls with the same one prefer the same credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Affinity(u64);

impl Affinity {
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        let digest: [u8; 32] = Sha256::digest(key).into();
        Self(u64::from_be_bytes(std::array::from_fn(|i| digest[i])))
    }

    /// For a call without a key. Multiplying by the golden ratio spreads numbers in a row evenly.
    pub fn of_number(number: u64) -> Self {
        Self(number.wrapping_mul(0x9E37_79B9_7F4A_7C15))
    }

    /// The rendezvous weight of a call on a credential. Both digests are uniform already, so a
    /// folded multiplication mixes them well enough and nothing is hashed per credential.
    pub(super) fn weight(self, credential: Self) -> u64 {
        let product = u128::from(self.0 ^ credential.0) * u128::from(credential.0 | 1 << 63 | 1);
        (product >> 64) as u64 ^ product as u64
    }
}

/// A position in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(pub(super) u64);

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub affinity: Affinity,
    pub caller: &'a str,
    pub priority: Priority,
    /// Its caller has no priority of its own, and so comes under the bulk window if it loads data.
    pub unmarked: bool,
    /// How many parts or rows it carries; 1 if that is not known.
    pub operations: usize,
    /// `None` for a job, which is never refused and does not count against `max_queue`.
    pub deadline: Option<Instant>,
    /// The place that the call already has, if any. No two waiting calls may have the same.
    pub place: Option<Place>,
    /// The call was admitted before, so a full queue does not turn it away.
    pub replay: bool,
    /// Worth finding out only while [`Scheduler::may_merge`](super::Scheduler::may_merge).
    pub mergeable: Option<Mergeable>,
}

/// A call that would mean the same as a part of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Mergeable {
    /// Only calls with the same value, of one caller and one priority, may share a batch.
    pub group: u64,
    pub shape: Shape,
    /// The size of its request.
    pub bytes: usize,
}

/// Stands for calls that differ only in their keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape(pub u64);

/// A request that goes at the pace of merging, even if it finds no company.
#[derive(Clone, Copy, Debug)]
pub(super) struct MergedRequest {
    pub first: QueueKey,
    pub mergeable: Mergeable,
    pub calls: u32,
    pub at: Seconds,
}

#[derive(Debug)]
#[must_use]
pub enum Admission {
    Granted(Grant),
    Queued(QueueKey),
    Refused(Denial),
}

/// One slot of one credential. It must go back through `release` or `give_back`.
#[derive(Debug)]
#[must_use]
pub struct Grant {
    pub(super) credential: CredentialId,
    pub(super) place: Place,
    pub(super) priority: Priority,
    /// `None` once the call has been entered in the budgets.
    pub(super) departure: Option<Departure>,
    /// Present while the bulk window counts the call.
    pub(super) bulk: Option<BulkCall>,
    /// Present if its caller is unmarked.
    pub(super) unmarked: Option<Lane>,
    pub(super) merged: Option<MergedRequest>,
    /// Whether the upstream answered it, other than with a 429.
    pub(super) served: bool,
}

impl Grant {
    pub fn credential(&self) -> CredentialId {
        self.credential
    }

    /// The place to ask for when replaying this call.
    pub fn place(&self) -> Place {
        self.place
    }
}

/// How things stood when a call was granted, which is what its answer has to be read against.
#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    pub at: Seconds,
    pub usual_latency: Seconds,
    pub requests: Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denial {
    pub reason: DenialReason,
    /// Time until a credential can be free, and at least a second.
    pub retry_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenialReason {
    QueueFull,
    QueueTimeout,
    NoCredential,
}

/// Names a waiting call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueKey {
    pub(super) priority: Priority,
    pub(super) lane: Lane,
    pub(super) place: Place,
}
