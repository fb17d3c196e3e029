//! Reads a pool's load from its scheduler, and gives the scheduler its shares.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::account::{Account, Load};
use super::claim::{Ceiling, EXECUTION, EXECUTION_PARTS, REQUESTS, SLOTS, ShareClaim, UNLIMITED};
use crate::config::PoolKind;
use crate::pool::{Pool, ShareKey, Waiter};
use crate::schedule::{
    Constraint, CredentialId, CredentialSnapshot, Scheduler, Share, Snapshot, TokenState,
};
use crate::store::millis;

/// An idle replica keeps one slot for this many of the pool's.
const SLOTS_PER_STANDBY: usize = 50;

/// The credentials that live on one lease: one Dataverse user, or all those of an http pool.
pub(super) struct Meter {
    pub key: ShareKey,
    pub load: Load,
    members: Vec<CredentialSnapshot>,
    configured_slots: u64,
    pool_wide: bool,
}

impl Meter {
    pub fn read(pool: &Pool, snapshot: Snapshot) -> Vec<Self> {
        let setup = pool.setup.load();
        let config = &setup.upstream.config;
        let mut groups = BTreeMap::<ShareKey, Vec<_>>::new();
        for credential in snapshot.credentials {
            if let Some(&key) = setup.share_keys.0.get(&credential.id) {
                groups.entry(key).or_default().push(credential);
            }
        }
        let can_serve = |members: &[CredentialSnapshot]| {
            let fit = |it: &CredentialSnapshot| {
                it.token_state == TokenState::Ready && it.benched_for.is_none()
            };
            members.iter().any(fit)
        };
        let serving = groups.values().filter(|it| can_serve(it)).count();
        let waiting = snapshot
            .waiting
            .iter()
            .sum::<usize>()
            .div_ceil(serving.max(1));
        let mut standbys = 0..(pool.capacity() / SLOTS_PER_STANDBY).max(1);
        let meter = |(key, members): (ShareKey, Vec<_>)| {
            let serves = can_serve(&members);
            let mut load = load_of(&members, if serves { waiting as u64 } else { 0 });
            load.standby = serves && standbys.next().is_some();
            if config.is_serial() {
                load.limits[SLOTS] = UNLIMITED;
            }
            Self {
                key,
                load,
                members,
                configured_slots: config.concurrency.into(),
                pool_wide: config.kind == PoolKind::Http,
            }
        };
        groups.into_iter().map(meter).collect()
    }

    pub fn member(&self) -> Option<CredentialId> {
        self.members.first().map(|it| it.id)
    }

    pub fn allow(&self, pool: &Pool, scheduler: &mut Scheduler<Waiter>, account: &Account) {
        let (mut parts, limits) = (account.share, self.load.limits);
        let ceiling = account.claim.ceiling.map(Ceiling::seconds);
        if ceiling.is_some() && account.claim.latency == 0.0 && parts != limits {
            // Execution time is short, and one call has to show what a call costs.
            parts[SLOTS] = parts[SLOTS].min(1);
        }
        let share = Share {
            // The scheduler scales this down by a limit that it has learned.
            slots: (parts[SLOTS] * self.configured_slots).div_ceil(limits[SLOTS].max(1)) as u32,
            requests: (parts[REQUESTS] as f64 / limits[REQUESTS] as f64).min(1.0),
            // At zero, the whole budget could no longer be told from the replica's part of it.
            execution: (parts[EXECUTION] as f64 / EXECUTION_PARTS as f64).max(1e-6),
            ceiling,
        };
        for member in &self.members {
            scheduler.set_share(
                member.id,
                if parts == limits { Share::WHOLE } else { share },
            );
        }
        if self.pool_wide {
            pool.shared_slots.store(share.slots, Relaxed);
            scheduler.reconfigure(pool.settings());
        }
    }

    pub fn bench(&self, scheduler: &mut Scheduler<Waiter>, until: Instant) {
        for member in &self.members {
            scheduler.bench(member.id, until);
        }
    }

    /// Tells in the claim when its spending comes free. Of several credentials it counts the most
    /// that any has spent, which is known to be free only at the window's end.
    pub fn date(&self, scheduler: &mut Scheduler<Waiter>, now: Instant, claim: &mut ShareClaim) {
        let [member] = &self.members[..] else { return };
        let expiries = scheduler.expiries(now, member.id);
        claim.latency = expiries[1].iter().sum();
        let budgets = [(REQUESTS, member.requests), (EXECUTION, member.execution)];
        for ((limit, usage), frees) in budgets.into_iter().zip(expiries) {
            if usage.whole.is_some() && usage.used > 0.0 {
                let unit = self.load.used[limit] as f64 / usage.used;
                claim.stakes[limit].frees = frees.map(|amount| (amount * unit) as u64).into();
            }
        }
    }
}

fn load_of(members: &[CredentialSnapshot], waiting: u64) -> Load {
    let mut load = Load {
        limits: [UNLIMITED, UNLIMITED, EXECUTION_PARTS],
        waiting,
        benched_for: i64::MAX,
        ..Load::default()
    };
    for member in members {
        let Load { limits, used, .. } = &mut load;
        limits[SLOTS] = limits[SLOTS].min(member.concurrency.into());
        used[SLOTS] += u64::from(member.in_flight);
        limits[REQUESTS] =
            limits[REQUESTS].min(member.requests.whole.map_or(UNLIMITED, |it| it as u64));
        used[REQUESTS] = used[REQUESTS].max(member.requests.used.round() as u64);
        let part = member
            .execution
            .whole
            .map_or(0.0, |whole| member.execution.used / whole);
        used[EXECUTION] =
            used[EXECUTION].max((part.min(1.0) * EXECUTION_PARTS as f64).ceil() as u64);
        load.window = millis(member.window).min(1 << 40);
        load.benched_for = load.benched_for.min(member.benched_for.map_or(0, millis));
        if waiting > 0 {
            let ceiling = member.share.ceiling.unwrap_or(f64::INFINITY);
            let below_ceiling = member
                .execution
                .whole
                .is_some_and(|it| it < 0.999 * ceiling);
            load.out_of_time |= below_ceiling && member.constraint == Some(Constraint::Execution);
            load.short_of[REQUESTS] |= member.constraint == Some(Constraint::Requests);
            // A 429 is read against this share, so it follows the load before there is a limit too.
            load.short_of[EXECUTION] |= member.constraint == Some(Constraint::Execution)
                || member.execution.whole.is_none();
        }
    }
    load
}
