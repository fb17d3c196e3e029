//! A caller, and how much of its rate and quota it has used.

use std::sync::Arc;
use std::time::SystemTime;

use axum::response::{IntoResponse, Response};
use governor::clock::{Clock, DefaultClock};
use governor::middleware::StateInformationMiddleware;
use governor::state::{InMemoryState, NotKeyed};

use super::quota::Quota;
use crate::config::{Allowance, CallerConfig};
use crate::wire::{Code, Problem, TempUse, names};

type Limiter =
    governor::RateLimiter<NotKeyed, InMemoryState, DefaultClock, StateInformationMiddleware>;

pub struct Caller {
    pub config: Arc<CallerConfig>,
    rate: Option<Arc<Limiter>>,
    pub quota: Arc<Quota>,
    pub temp_use: TempUse,
}

/// What a call took from its caller's quota.
pub struct Charge {
    cost: u64,
    at: SystemTime,
}

impl Caller {
    pub fn new(config: Arc<CallerConfig>, before: Option<&Self>) -> Self {
        Self {
            rate: match before.filter(|before| before.config.rate == config.rate) {
                Some(before) => before.rate.clone(),
                None => config.rate.and_then(limiter).map(Arc::new),
            },
            quota: before
                .map(|before| before.quota.clone())
                .unwrap_or_default(),
            temp_use: before
                .map(|before| before.temp_use.clone())
                .unwrap_or_default(),
            config,
        }
    }

    /// Counts a call against the rate, runs it, and tells the caller what it has left.
    pub async fn meter<F>(&self, call: impl FnOnce() -> F) -> Response
    where
        F: Future<Output = Result<Response, Problem>>,
    {
        let admitted = self.rate.as_deref().map(admit).transpose();
        let (rate_left, answered) = match admitted {
            Ok(left) => (left, call().await),
            Err(refusal) => (Some(0), Err(refusal)),
        };
        let mut response = answered.unwrap_or_else(Problem::into_response);
        let headers = response.headers_mut();
        if let Some(left) = rate_left {
            headers.insert(&names::RATE_REMAINING, left.into());
        }
        if let Some(limit) = self.config.quota {
            let left = self.quota.remaining(limit, SystemTime::now());
            headers.insert(&names::QUOTA_REMAINING, left.into());
        }
        response
    }

    /// Counts `cost` operations against the quota, if there is one: all of them or none.
    pub fn charge(&self, cost: u64) -> Result<Option<Charge>, Problem> {
        let charged = self.config.quota.map(|limit| {
            let at = SystemTime::now();
            self.quota
                .charge(limit, cost, at)
                .map(|()| Charge { cost, at })
        });
        charged.transpose()
    }

    /// For a call that executed nothing.
    pub fn refund(&self, charge: Option<Charge>) {
        if let (Some(limit), Some(Charge { cost, at })) = (self.config.quota, charge) {
            self.quota.refund(limit, cost, at);
        }
    }
}

/// Returns how many more calls the rate would admit at once.
fn admit(rate: &Limiter) -> Result<u32, Problem> {
    match rate.check() {
        Ok(state) => Ok(state.remaining_burst_capacity()),
        Err(not_until) => Err(Code::CallerLimit
            .because("the caller is over its rate")
            .retry_after(not_until.wait_time_from(rate.clock().now()))),
    }
}

fn limiter(rate: Allowance) -> Option<Limiter> {
    let quota = governor::Quota::with_period(rate.per / rate.requests.get())?;
    Some(governor::RateLimiter::direct(quota.allow_burst(rate.requests)).with_middleware())
}
