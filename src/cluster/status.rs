//! Who holds what, for operators.

use std::sync::Arc;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct ReplicaStatus {
    pub name: String,
    /// Whether it is the one that answers.
    pub this: bool,
    pub shares: Vec<ShareStatus>,
}

/// What a replica holds of one credential, or of a whole http pool. `None` where nothing is divided.
#[derive(Clone, Debug, Serialize)]
pub struct ShareStatus {
    pub pool: Arc<str>,
    pub credential: Arc<str>,
    pub slots: Option<u64>,
    pub requests: Option<u64>,
    /// From 0 to 1.
    pub execution: f64,
}
