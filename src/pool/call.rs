//! A request that is ready for a pool.

use std::sync::Arc;

use http::{HeaderMap, Method};

use crate::dataverse::Operation;
use crate::dataverse::soap::Envelope;
use crate::schedule::{Affinity, Priority};
use crate::wire::{Payload, Repeat, Target};

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub target: Target,
    /// As the upstream is to see them, but for the token and the pool's own headers.
    pub headers: HeaderMap,
    pub body: Payload,
    /// What was found in the body, if this is a SOAP call.
    pub envelope: Option<Arc<Envelope>>,
    pub caller: Arc<str>,
    pub priority: Priority,
    /// Its caller has no `priority` in the configuration.
    pub unmarked: bool,
    /// How many parts or rows it carries, as far as that is known.
    pub operations: usize,
    /// Chooses the preferred credential. Without one, the call's own number does.
    pub affinity: Option<Affinity>,
    pub repeat: Repeat,
    pub operation: Operation,
    pub patience: Patience,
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
