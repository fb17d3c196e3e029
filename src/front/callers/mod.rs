//! What each caller has used of its rate and its quota.

pub mod caller;
pub mod quota;
