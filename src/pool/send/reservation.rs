//! What a call holds until the upstream is done with it.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use tracing::info;

use super::serial::Slot;
use crate::pool::credentials::credential::{Access, Credential, HeldToken};
use crate::pool::dispatcher::Permit;
use crate::pool::handle::Setup;
use crate::pool::upstream::Upstream;
use crate::schedule::{Feedback, Throttle};

pub struct Reservation {
    pub upstream: Arc<Upstream>,
    pub credential: Arc<Credential>,
    /// Freed before the permit, so that the next call finds it free.
    pub serial: Option<Box<Slot>>,
    pub permit: Permit,
}

impl Reservation {
    /// With the token to send. `None` if a reload or a refused token has overtaken the permit.
    pub fn open(
        setup: &Setup,
        permit: Permit,
        now: Instant,
    ) -> Option<(Self, Option<Arc<HeldToken>>)> {
        let credential = setup.credentials.get(&permit.credential)?;
        let token = match credential.access(now) {
            Access::Open => None,
            Access::Bearer(token) => Some(token),
            Access::Withdrawn => return None,
        };
        let reservation = Self {
            upstream: setup.upstream.clone(),
            credential: credential.clone(),
            serial: None,
            permit,
        };
        Some((reservation, token))
    }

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
    pub fn answered(&mut self, headers: &HeaderMap, throttle: Option<Throttle>) {
        let remaining = self.upstream.protocol.remaining(headers);
        let learned = self.permit.answered(Feedback {
            remaining_requests: remaining.requests.map(u64::from),
            remaining_execution: remaining.execution,
            parallelism_hint: remaining.parallelism,
            throttle: throttle.filter(|it| it.cause.is_about_user()),
        });
        if let Some(throttle) = throttle {
            self.credential.throttled(throttle);
        }
        if let Some(limit) = learned {
            let (pool, credential) = self.credential.names();
            info!(pool, credential, ?limit, "learned a lower limit");
        }
    }
}
