//! Takes jobs from the queue, and runs them.

pub mod claim_loop;
pub mod handle;
pub mod holds;
pub mod retries;
pub mod single;
