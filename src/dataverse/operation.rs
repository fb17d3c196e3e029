//! What kind of work a call is, as far as that decides what an error says about it.

use super::target;
use super::target::is_batch;
use super::text::is_one_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Operation {
    /// A read, or a write of one record, which the database rolls back whole.
    Record,
    /// It may have effects that no rollback undoes.
    Action,
    /// `CreateMultiple` and its kin. On an elastic table some rows can succeed and others fail.
    Bulk,
    /// A caller's own `$batch` or `ExecuteMultiple`, of which some parts can succeed and others fail.
    Batch,
    /// A caller's own `$batch` of one change set, or one request, that only writes records.
    AtomicBatch,
    /// A `$batch` that the gateway has made of many calls.
    Packed,
}

impl Operation {
    /// Only the body can show that a batch is atomic.
    pub fn of(method: &[u8], target: &[u8]) -> Self {
        if !is_one_of(method, &["POST"]) {
            return Self::Record;
        }
        let path = target::decoded_path(target);
        let (parent, name) = target::last_segments(&path);
        let bare_name = name.rsplit(|&byte| byte == b'.').next().unwrap_or(name);
        let bulk = [
            "CreateMultiple",
            "UpdateMultiple",
            "UpsertMultiple",
            "DeleteMultiple",
        ];
        let is_relationship = name == b"$ref" || (parent.ends_with(b")") && is_plain(name));
        if is_batch(target) {
            Self::Batch
        } else if is_one_of(bare_name.strip_suffix(b"()").unwrap_or(bare_name), &bulk) {
            Self::Bulk
        } else if Self::is_table(name) || is_relationship {
            Self::Record
        } else {
            Self::Action
        }
    }

    /// Entity sets are plurals in lower case. An action that is bound has a namespace.
    pub(super) fn is_table(name: &[u8]) -> bool {
        is_plain(name) && (name.ends_with(b"s") || name.ends_with(b"set"))
    }

    pub fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::AtomicBatch | Self::Packed)
    }
}

fn is_plain(name: &[u8]) -> bool {
    (name.iter()).all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}
