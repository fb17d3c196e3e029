//! What a call holds until the upstream is done with it.

use std::sync::Arc;

use http::HeaderMap;
use tracing::{info, warn};

use super::credential::Credential;
use super::dispatcher::Permit;
use super::serial::Slot;
use super::upstream::Upstream;
use crate::dataverse::{self, Cause, Remaining};
use crate::schedule::{Exceeded, Feedback, Throttle};

pub(super) struct Lease {
    pub upstream: Arc<Upstream>,
    pub credential: Arc<Credential>,
    /// Freed before the permit, so that the next call finds it free.
    pub serial: Option<Box<Slot>>,
    pub permit: Permit,
}

impl Lease {
    /// Whether the call may leave now. From then on it counts as sent.
    pub async fn depart(&mut self) -> bool {
        if let Some(slot) = &mut self.serial
            && !Box::pin(slot.depart()).await
        {
            return false;
        }
        self.permit.spend();
        true
    }

    /// The upstream is known not to be working on the call. Without this, a serial slot stays taken.
    pub fn settle(&mut self) {
        if let Some(slot) = &mut self.serial {
            slot.answered();
        }
    }

    /// Tells the scheduler what the head of the answer says about the credential.
    pub fn answered(&mut self, headers: &HeaderMap, throttle: Option<dataverse::Throttle>) {
        let remaining = match self.upstream.is_dataverse() {
            true => Remaining::read(headers),
            false => Remaining::default(),
        };
        let learned = self.permit.answered(Feedback {
            remaining_requests: remaining.requests.map(u64::from),
            remaining_execution: remaining.execution,
            throttle: throttle.and_then(about_user),
        });
        if let Some(throttle) = throttle {
            self.record(throttle);
        }
        if let Some(limit) = learned {
            let (pool, credential) = self.names();
            info!(pool, credential, ?limit, "learned a lower limit");
        }
    }

    /// A part of a `$batch` met a limit, though the batch as a whole did not.
    pub fn throttled_inside(&self, throttle: dataverse::Throttle) {
        self.permit.bench(throttle.retry_after);
        self.record(throttle);
    }

    fn record(&self, dataverse::Throttle { cause, retry_after }: dataverse::Throttle) {
        self.credential.metrics.throttled(cause);
        let (pool, credential) = self.names();
        let (limit, seconds) = (cause.label(), retry_after.as_secs());
        match cause.is_about_user() {
            true => warn!(
                pool,
                credential, limit, seconds, "throttled: credential benched"
            ),
            false => info!(pool, seconds, "throttled by the environment"),
        }
    }

    fn names(&self) -> (&str, &str) {
        (&self.upstream.config.name, &self.credential.identity.name)
    }
}

fn about_user(throttle: dataverse::Throttle) -> Option<Throttle> {
    let exceeded = match throttle.cause {
        Cause::Requests { limit, window } => Exceeded::Requests {
            limit: limit.map(u64::from),
            window,
        },
        Cause::ExecutionTime { limit, window } => Exceeded::Execution { limit, window },
        Cause::Concurrency { limit } => Exceeded::Concurrency { limit },
        Cause::User => Exceeded::Unknown,
        Cause::Environment => return None,
    };
    Some(Throttle {
        exceeded,
        retry_after: throttle.retry_after,
    })
}
