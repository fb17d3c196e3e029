//! One replica's dealings over one credential. No I/O and no clock.
//!
//! A share shrinks at once, and the claim then holds what is still in use. A share grows only into
//! what no claim holds, and only once the larger claim is committed. So the sum stays in the limit.

use super::claim::{
    Ceiling, EXECUTION, Millis, Presence, REQUESTS, SLOTS, ShareClaim, Stake, UNLIMITED,
};
use super::divide::divide;
use crate::pool::ShareKey;

/// Demand counts for this long after it was seen.
const MEMORY: Millis = 1000;
/// With too few units for all, a replica goes to the back of the line after holding one this long.
const TURN: Millis = 250;
/// A bench that ends this little later than a known one is the same one, read at another moment.
const SAME_BENCH: Millis = 100;

/// A credential as the scheduler sees it now.
#[derive(Clone, Debug, Default)]
pub(super) struct Load {
    pub limits: [u64; 3],
    pub used: [u64; 3],
    pub window: Millis,
    /// Its part of the pool's waiting calls.
    pub waiting: u64,
    /// The budgets that keep them waiting.
    pub short_of: [bool; 3],
    /// Whether it is one of those on which the replica keeps a slot while idle.
    pub standby: bool,
    pub benched_for: Millis,
    /// Whether a limit on execution time other than the ceiling keeps calls waiting.
    pub out_of_time: bool,
}

pub(super) struct SharePlan {
    pub claim: ShareClaim,
    pub share: [u64; 3],
    /// The end of another replica's bench, if that is news.
    pub bench: Option<Millis>,
}

/// How soon a plan should be published, least urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum News {
    None,
    /// It would matter if this replica died.
    Record,
    /// Other replicas should act on it.
    Announce,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    /// The last one that was offered to the store.
    pub claim: ShareClaim,
    /// What the scheduler may use.
    pub share: [u64; 3],
    /// What it may use once the claim is committed.
    offered: [u64; 3],
    /// Each want, and until when it stands.
    wants: [(u64, Millis); 3],
    requests_seen: u64,
    busy_until: Millis,
    waiting_since: Option<Millis>,
    served_since: Option<Millis>,
}

impl Account {
    pub fn open(id: u64, key: ShareKey) -> Self {
        let mut account = Self::default();
        (account.claim.id, account.claim.key) = (id, key);
        account
    }

    /// Notes the demand, and works out the claim to make beside `others`.
    pub fn plan(
        &mut self,
        now: Millis,
        load: &Load,
        presence: Presence,
        others: &[&ShareClaim],
        may_grow: bool,
    ) -> SharePlan {
        self.observe(now, load, presence);
        let own_bench = now + load.benched_for;
        let their_bench = others.iter().map(|it| it.benched_until).max();
        let mut claim = ShareClaim {
            at: now,
            window: load.window,
            presence,
            busy: now < self.busy_until,
            waiting_since: self.waiting_since,
            benched_until: own_bench * i64::from(load.benched_for > 0),
            stakes: Default::default(),
            ..self.claim
        };
        claim.ceiling = Ceiling::after(&claim, others, load.out_of_time);
        let mut share = [0; 3];
        for limit in [SLOTS, REQUESTS, EXECUTION] {
            let (want, used) = (self.wants[limit].0, load.used[limit]);
            let (due, free) = due_and_free(now, &claim, limit, load.limits[limit], want, others);
            let ceiling = if may_grow { due } else { self.share[limit] };
            share[limit] = due.min(free).min(ceiling);
            let held = share[limit].max(used);
            let percent = if claim.busy { 4 } else { 1 };
            let wave = match load.limits[SLOTS] {
                // Only a serial pool leaves its slots undivided.
                UNLIMITED => 1,
                _ => share[SLOTS],
            };
            let unpublished = load.limits[limit] * percent / 100 + wave;
            claim.stakes[limit] = Stake {
                limit: load.limits[limit],
                want,
                due,
                held,
                spent: held.min(used + unpublished),
                frees: Vec::new(),
            };
        }
        SharePlan {
            claim,
            share,
            bench: their_bench.filter(|&until| until > own_bench + SAME_BENCH),
        }
    }

    pub fn news(&self, SharePlan { claim, .. }: &SharePlan, others: &[&ShareClaim]) -> News {
        let of_limit = |limit: usize| {
            let (old, new) = (&self.claim.stakes[limit], &claim.stakes[limit]);
            let exceeds = |more: u64, less: u64| more >= less + new.step();
            let asks = new.is_tight() && new.due > new.held && exceeds(new.due, old.due);
            let awaited =
                |it: &&ShareClaim| it.presence != Presence::Gone && it.stakes[limit].is_tight();
            let gives = exceeds(old.held, new.held) && others.iter().any(awaited);
            let takes = new.is_tight() && exceeds(new.held, old.held);
            let spends = limit != SLOTS && exceeds(new.spent, old.spent);
            if asks || gives || new.limit != old.limit {
                News::Announce
            } else if takes || spends {
                News::Record
            } else {
                News::None
            }
        };
        let benched = claim.benched_until > self.claim.benched_until + SAME_BENCH;
        let ran_out = claim.ceiling.is_some() && self.claim.ceiling.is_none();
        if benched || ran_out || claim.presence != self.claim.presence {
            return News::Announce;
        }
        (0..3).map(of_limit).fold(News::None, News::max)
    }

    /// Takes the plan's losses. The scheduler must follow before it starts another call.
    pub fn offer(&mut self, plan: SharePlan) {
        self.share = std::array::from_fn(|limit| self.share[limit].min(plan.share[limit]));
        (self.claim, self.offered) = (plan.claim, plan.share);
    }

    /// Takes its gains.
    pub fn committed(&mut self) {
        self.share = self.offered;
    }

    fn observe(&mut self, now: Millis, load: &Load, presence: Presence) {
        let calls = load.used[SLOTS] + load.waiting;
        if calls > 0 || load.used[REQUESTS] > self.requests_seen {
            self.busy_until = now + MEMORY;
        }
        self.requests_seen = load.used[REQUESTS];

        for (limit, (want, until)) in self.wants.iter_mut().enumerate() {
            let needed = load.used[limit] + load.waiting.min(load.limits[limit] / 100 + 1);
            let needed = if limit == SLOTS { calls } else { needed };
            let reserve = match limit {
                SLOTS => 1,
                _ => load.limits[limit].div_ceil(100),
            };
            let fresh = match presence {
                Presence::Gone => 0,
                // The budget that is missing cannot be seen, so the bid doubles until it is enough.
                _ if load.short_of[limit] => 2 * needed.max(self.claim.stakes[limit].want),
                Presence::Leaving => needed,
                Presence::Serving if now < self.busy_until => needed + needed / 4 + reserve,
                Presence::Serving if limit == SLOTS => load.standby.into(),
                Presence::Serving => needed + reserve,
            };
            let fresh = fresh.min(load.limits[limit]);
            if fresh >= *want || now >= *until || presence != Presence::Serving {
                (*want, *until) = (fresh, now + MEMORY);
            }
        }

        let served = load.waiting > 0 && !self.share.contains(&0);
        self.served_since = served.then(|| self.served_since.unwrap_or(now));
        if self
            .served_since
            .take_if(|since| now - *since >= TURN)
            .is_some()
        {
            self.waiting_since = None;
        }
        self.waiting_since = (load.waiting > 0).then(|| self.waiting_since.unwrap_or(now));
    }
}

/// What `claim` is due of one limit, and how much of that limit no other claim holds.
fn due_and_free(
    now: Millis,
    claim: &ShareClaim,
    limit: usize,
    mut whole: u64,
    want: u64,
    others: &[&ShareClaim],
) -> (u64, u64) {
    let (mut bids, mut held, mut abandoned) = (vec![claim.bid(want)], 0, 0);
    for other in others {
        // Windows differ while only one replica has learned of a shorter one.
        let in_our_window = |amount: u64| match limit {
            REQUESTS => (amount as f64 * claim.window as f64 / other.window.max(1) as f64) as u64,
            _ => amount,
        };
        let in_our_window = |amount| in_our_window(amount).min(u32::MAX.into());
        let theirs = in_our_window(other.held(limit, now));
        held += theirs;
        if other.presence == Presence::Gone {
            abandoned += theirs;
        } else {
            whole = whole.min(in_our_window(other.stakes[limit].limit).max(1));
            bids.push(other.bid(in_our_window(other.stakes[limit].want)));
        }
    }
    let due = divide(whole.saturating_sub(abandoned), &bids)[0];
    (due, whole.saturating_sub(held))
}
