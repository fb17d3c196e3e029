//! What the driver and the scheduler both know of a credential.

use std::time::Instant;

/// Names a credential for the life of its scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CredentialId(pub(super) usize);

impl CredentialId {
    /// Counts from zero, in the order in which credentials were first added.
    pub fn index(self) -> usize {
        self.0
    }
}

/// Whether a credential has a token that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenState {
    Ready,
    /// A token is on its way, and calls may wait for it.
    Pending {
        not_before: Option<Instant>,
    },
    /// Set aside until a probe succeeds. Only jobs wait for it.
    Out {
        next_probe: Instant,
    },
}
