//! A caller's quota: so many operations in each period of the clock.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Allowance;
use crate::store::{QuotaCount, millis};
use crate::wire::{Code, Problem};

/// Counts are saved at once when the unsaved ones are more than what is left divided by this.
const URGENT: u64 = 32;
/// Once this replica serves a caller, others are presumed to for this long after their count rose.
const CONTESTED_FOR: Duration = Duration::from_millis(100);

/// What a caller has used. Periods count from 1970 in UTC, so `"1d"` renews at midnight and every
/// replica agrees on when. A charge is decided from memory, and reaches the store afterwards.
#[derive(Debug)]
pub struct Quota {
    /// Tells this process's rows in the store from the others.
    counter: i64,
    usage: Mutex<Usage>,
    urgent: OnceLock<Arc<Notify>>,
}

#[derive(Debug, Default)]
struct Usage {
    period_end: Duration,
    here: u64,
    /// What the store has of `here`.
    saved: u64,
    /// On other replicas, and before a restart.
    elsewhere: u64,
    /// Until when how many replicas are drawing on what is left.
    contested: Option<(Instant, u64)>,
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            counter: fastrand::i64(..),
            usage: Mutex::default(),
            urgent: OnceLock::new(),
        }
    }
}

impl Usage {
    fn remaining(&self, limit: Allowance) -> u64 {
        u64::from(limit.requests.get()).saturating_sub(self.here + self.elsewhere)
    }

    fn unsaved(&self) -> u64 {
        self.here.abs_diff(self.saved)
    }

    /// Replicas cannot see each other's unsaved counts, so each keeps its own to an even part.
    fn is_ahead_of_others(&self, cost: u64, remaining: u64) -> bool {
        let ahead = self.here.saturating_sub(self.saved);
        self.contested.is_some_and(|(until, replicas)| {
            ahead > 0
                && ahead + cost > (remaining + ahead).div_ceil(replicas)
                && Instant::now() < until
        })
    }
}

impl Quota {
    /// Takes all of `cost` or none of it.
    pub fn charge(&self, limit: Allowance, cost: u64, now: SystemTime) -> Result<(), Problem> {
        self.with_usage(limit, now, |usage, renews_in| {
            let remaining = usage.remaining(limit);
            if cost > remaining {
                let message = format!(
                    "this call counts {cost}, and {remaining} are left of the caller's quota of {} per {}",
                    limit.requests,
                    humantime::format_duration(limit.per),
                );
                return Err(Code::QuotaSpent.because(message).retry_after(renews_in));
            }
            if usage.is_ahead_of_others(cost, remaining) {
                let message = "the last of the caller's quota is being spent on several replicas";
                return Err(Code::CallerLimit.because(message).retry_after(Duration::from_secs(1)));
            }
            usage.here += cost;
            if usage.unsaved() * URGENT > remaining {
                self.save_soon();
            }
            Ok(())
        })
    }

    /// Returns the charge for a call that executed nothing.
    pub fn refund(&self, limit: Allowance, cost: u64, charged_at: SystemTime) {
        let mut usage = self.usage.lock();
        if usage.period_end == period_end(limit, since_epoch(charged_at)) {
            usage.here = usage.here.saturating_sub(cost);
        }
    }

    pub fn remaining(&self, limit: Allowance, now: SystemTime) -> u64 {
        self.with_usage(limit, now, |usage, _| usage.remaining(limit))
    }

    /// `urgent` is notified whenever the count should not wait for its turn to be saved.
    pub fn report_to(&self, urgent: &Arc<Notify>) {
        self.urgent.get_or_init(|| urgent.clone());
    }

    pub fn unsaved(&self, caller: &str) -> Option<QuotaCount> {
        let usage = self.usage.lock();
        (usage.unsaved() > 0).then(|| QuotaCount {
            period_end: millis(usage.period_end),
            caller: caller.into(),
            counter: self.counter,
            used: usage.here.cast_signed(),
        })
    }

    pub fn saved(&self, count: &QuotaCount) {
        let mut usage = self.usage.lock();
        if millis(usage.period_end) == count.period_end {
            usage.saved = count.used.unsigned_abs();
        }
    }

    /// Takes in the caller's counts from the store, which `replicas` share.
    pub fn learn(&self, limit: Allowance, now: SystemTime, counts: &[QuotaCount], replicas: u64) {
        self.with_usage(limit, now, |usage, _| {
            let is_elsewhere = |it: &&QuotaCount| {
                it.period_end == millis(usage.period_end) && it.counter != self.counter
            };
            let elsewhere = counts
                .iter()
                .filter(is_elsewhere)
                .map(|it| it.used.unsigned_abs())
                .sum();
            if elsewhere > usage.elsewhere && usage.here > 0 && replicas > 1 {
                usage.contested = Some((Instant::now() + CONTESTED_FOR, replicas));
            }
            usage.elsewhere = elsewhere;
        });
    }

    fn save_soon(&self) {
        if let Some(urgent) = self.urgent.get() {
            urgent.notify_one();
        }
    }

    fn with_usage<T>(
        &self,
        limit: Allowance,
        now: SystemTime,
        update: impl FnOnce(&mut Usage, Duration) -> T,
    ) -> T {
        let mut usage = self.usage.lock();
        // Calls read the clock before they get here, so `now` can be just behind a renewal.
        let now = since_epoch(now);
        let late = usage.period_end == period_end(limit, now) + limit.per;
        if usage.period_end != period_end(limit, now) && !late {
            *usage = Usage {
                period_end: period_end(limit, now),
                ..Usage::default()
            };
        }
        let renews_in = usage.period_end - now;
        update(&mut usage, renews_in)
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

    #[test]
    fn a_contested_remainder_is_split_until_the_counts_are_saved() {
        let (here, there) = (Quota::default(), Quota::default());
        there.charge(DAILY, 2, at_hour(1)).unwrap();
        here.learn(DAILY, at_hour(1), &[there.unsaved("a").unwrap()], 2);
        here.usage.lock().contested = Some((Instant::now() + Duration::from_hours(1), 2));
        let spend = || {
            (0..10)
                .take_while(|_| here.charge(DAILY, 1, at_hour(1)).is_ok())
                .count()
        };
        for part in [4, 2, 1, 1] {
            assert_eq!(spend(), part);
            here.saved(&here.unsaved("a").unwrap());
        }
        assert_eq!(spend(), 0);
    }
}
