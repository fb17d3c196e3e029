//! What a caller is told of a call that the pool did not send.

use std::time::Duration;

use super::failure::Failure;
use crate::config::PoolConfig;
use crate::schedule::{Denial, DenialReason};
use crate::wire::{Code, Problem};

/// What a caller is told to wait when the upstream has named no time.
pub const COME_BACK: Duration = Duration::from_secs(5);
const AFTER_PAUSE: Duration = Duration::from_secs(30);

pub fn refuse_if_paused(pool: &PoolConfig) -> Result<(), Failure> {
    if !pool.paused {
        return Ok(());
    }
    let problem =
        Code::Paused.because("the call was not executed: an operator has paused the pool");
    Err(Failure::NotExecuted(problem.retry_after(AFTER_PAUSE)))
}

pub fn unreachable(cause: &str) -> Failure {
    let message = format!("the call was not sent, because the upstream is unreachable: {cause}");
    Failure::NotExecuted(
        Code::UpstreamUnreachable
            .because(message)
            .retry_after(COME_BACK),
    )
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        let problem = match denial.reason {
            DenialReason::QueueFull => {
                Code::QueueFull.because("the call was not executed: the pool's queue is full")
            }
            DenialReason::QueueTimeout => Code::QueueTimeout
                .because("the call was not executed: no credential is free within max_wait"),
            DenialReason::NoCredential => Code::NoCredential.because(
                "the call was not executed: no credential of the pool works; the gateway's log says why",
            ),
        };
        problem.retry_after(denial.retry_after)
    }
}
