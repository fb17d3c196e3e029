//! What the scheduler needs to know of a call in order to merge it.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use http::{HeaderMap, Method};

use crate::config::PoolConfig;
use crate::dataverse::pack::batch_target;
use crate::dataverse::{Operation, Privilege, mergeable};
use crate::pool::call::Call;
use crate::records::key::{self, RecordKey};
use crate::records::template::UrlDialect;
use crate::schedule::{Mergeable, Shape};

const LARGEST_BODY: usize = 64 << 10;

/// Secret, so that nobody can make the calls of two impersonated users fall into one group.
static HASHES: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Who sends a call through the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sender {
    Caller,
    /// It records the call between its turn and its sending, which a caller must not wait for.
    Ticket,
    /// It packs its own calls, or has been asked not to.
    Split,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Description {
    pub mergeable: Option<Mergeable>,
    /// The record that it writes, whether it can be merged or not.
    pub record: Option<RecordKey>,
}

pub fn describe(call: &Call, sender: Sender, pool: &PoolConfig) -> Description {
    if sender == Sender::Split || call.operation != Operation::Record {
        return Description::default();
    }
    let (method, target) = (&call.method, call.target.as_str());
    let body = call.body.in_memory().filter(|it| it.len() <= LARGEST_BODY);
    let body = body
        .map(|it| &it[..])
        .or(call.body.is_empty().then_some(&[]));
    let is_read = method == Method::GET;
    let record = || key::of_write(UrlDialect::OData, method, target, body.unwrap_or_default());
    let fits = |body: &&[u8]| {
        mergeable::means_the_same(method, target, &call.headers, !body.is_empty())
            && !(pool.headers.iter()).any(|(name, value)| mergeable::rules_out(name, value))
    };
    Description {
        record: if is_read { None } else { record() },
        mergeable: body.filter(fits).map(|body| Mergeable {
            group: HASHES.hash_one((sender, is_read, batch_target(target), users(&call.headers))),
            shape: shape(call),
            bytes: target.len() + body.len(),
        }),
    }
}

fn users(headers: &HeaderMap) -> Vec<impl Hash> {
    headers
        .iter()
        .filter(|(name, _)| Privilege::names_a_user(name))
        .collect()
}

fn shape(call: &Call) -> Shape {
    let mut hasher = HASHES.build_hasher();
    (&call.method, call.headers.get("prefer")).hash(&mut hasher);
    mergeable::hash_shape(call.target.as_str(), &mut hasher);
    Shape(hasher.finish())
}
