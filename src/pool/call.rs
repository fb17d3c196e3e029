//! A request that is ready for a pool.

use std::sync::Arc;

use http::{HeaderMap, Method};

use crate::schedule::{Affinity, Priority};
use crate::wire::{Payload, Target};

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub target: Target,
    /// As the upstream is to see them, but for the token and the pool's own headers.
    pub headers: HeaderMap,
    pub body: Payload,
    pub caller: Arc<str>,
    pub priority: Priority,
    /// Chooses the preferred credential. Without one, the call's own number does.
    pub affinity: Option<Affinity>,
    pub repeat: Repeat,
    pub patience: Patience,
    /// Where links in the answer point: the gateway as the caller knows it, with the pool's prefix.
    pub public_base: Arc<str>,
}

/// Whether a call that may have been executed can be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Repeat {
    Safe,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// A caller is waiting, so `max_wait` and `max_queue` apply.
    Direct,
    /// It waits for as long as it takes.
    Job,
}

/// The upstream's answer. Its body may still be on its way.
pub type StreamedAnswer = axum::response::Response;
