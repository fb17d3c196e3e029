//! Takes jobs from the queue, and runs them.

mod answers;
pub mod claim_loop;
pub mod handle;
pub mod holds;
mod last_error;
mod outage;
pub mod retries;
pub mod single;
#[cfg(test)]
mod tests;
