//! A caller's quota: so many operations in each period of the clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::config::Allowance;
use crate::pool::{Code, Problem};

/// What a caller has used. Periods count from 1970 in UTC, so `"1d"` renews at midnight and every
/// replica agrees on when.
#[derive(Debug, Default)]
pub struct Quota(Mutex<Usage>);

#[derive(Debug, Default)]
struct Usage {
    period_end: Duration,
    used: u64,
}

impl Quota {
    /// Takes all of `cost` or none of it.
    pub fn charge(&self, limit: Allowance, cost: u64, now: SystemTime) -> Result<(), Problem> {
        self.with_usage(limit, now, |used, renews_in| {
            let remaining = u64::from(limit.requests.get()).saturating_sub(*used);
            if cost > remaining {
                let message = format!(
                    "this call counts {cost}, and {remaining} are left of the caller's quota of {} per {}",
                    limit.requests,
                    humantime::format_duration(limit.per),
                );
                return Err(Code::CallerLimit.because(message).retry_after(renews_in));
            }
            *used += cost;
            Ok(())
        })
    }

    /// Returns the charge for a call that executed nothing.
    pub fn refund(&self, limit: Allowance, cost: u64, charged_at: SystemTime) {
        let mut usage = self.0.lock();
        if usage.period_end == period_end(limit, since_epoch(charged_at)) {
            usage.used = usage.used.saturating_sub(cost);
        }
    }

    pub fn remaining(&self, limit: Allowance, now: SystemTime) -> u64 {
        let used = self.with_usage(limit, now, |used, _| *used);
        u64::from(limit.requests.get()).saturating_sub(used)
    }

    fn with_usage<T>(
        &self,
        limit: Allowance,
        now: SystemTime,
        update: impl FnOnce(&mut u64, Duration) -> T,
    ) -> T {
        let now = since_epoch(now);
        let mut usage = self.0.lock();
        if now >= usage.period_end {
            usage.used = 0;
        }
        // Also follows a period that a reload changed, or a clock that was set back.
        usage.period_end = period_end(limit, now);
        let renews_in = usage.period_end - now;
        update(&mut usage.used, renews_in)
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn period_end(limit: Allowance, now: Duration) -> Duration {
    let elapsed = Duration::from_nanos_u128(now.as_nanos() % limit.per.as_nanos());
    now - elapsed + limit.per
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAILY: Allowance = Allowance {
        requests: std::num::NonZeroU32::new(10).unwrap(),
        per: Duration::from_hours(24),
    };

    fn at_hour(hour: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_hours(24 * 20_000 + hour)
    }

    #[test]
    fn a_charge_that_does_not_fit_takes_nothing_and_names_the_renewal() {
        let quota = Quota::default();
        quota.charge(DAILY, 7, at_hour(9)).unwrap();
        let refusal = quota.charge(DAILY, 4, at_hour(18)).unwrap_err();
        assert_eq!(refusal.retry_after, Some(Duration::from_hours(6)));
        assert_eq!(quota.remaining(DAILY, at_hour(23)), 3);
        assert_eq!(quota.remaining(DAILY, at_hour(24)), 10);
    }

    #[test]
    fn a_refund_does_not_cross_into_the_next_period() {
        let quota = Quota::default();
        quota.charge(DAILY, 7, at_hour(23)).unwrap();
        quota.charge(DAILY, 5, at_hour(25)).unwrap();
        quota.refund(DAILY, 7, at_hour(23));
        quota.refund(DAILY, 1, at_hour(25));
        assert_eq!(quota.remaining(DAILY, at_hour(26)), 6);
    }
}
