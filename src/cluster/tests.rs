use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::account::{Account, Load};
use super::claim::{EXECUTION_PARTS, Millis, Presence, REQUESTS, SLOTS, ShareClaim};
use super::divide::{Bid, divide};

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn bids() -> impl Strategy<Value = Vec<Bid>> {
    let bid = (
        prop_oneof![0..4u64, 0..200u64],
        any::<bool>(),
        prop::bool::weighted(0.2),
        0..5i64,
    );
    prop::collection::vec(bid, 1..7).prop_map(|bids| {
        let bid = |((want, busy, leaving, place), id)| Bid {
            id,
            want,
            busy,
            leaving,
            place,
        };
        bids.into_iter().zip(0..).map(bid).collect()
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_division_is_whole_fair_and_the_same_everywhere(
        limit in prop_oneof![0..6u64, 0..300u64],
        mut bids in bids(),
    ) {
        let mut dues = divide(limit, &bids);
        let total: u64 = dues.iter().sum();
        prop_assert!(total == limit || (total < limit && bids.iter().all(|bid| bid.leaving)));
        for (bid, &due) in bids.iter().zip(&dues) {
            prop_assert!(!bid.leaving || due <= bid.want);
            if bid.busy && due < bid.want {
                for (other, &theirs) in bids.iter().zip(&dues) {
                    prop_assert!(theirs <= other.want.min(due + 1), "{dues:?}");
                }
            }
        }
        bids.reverse();
        dues.reverse();
        prop_assert_eq!(divide(limit, &bids), dues);
    }
}

const TICK: Millis = 25;

#[derive(Default)]
struct Replica {
    account: Account,
    published: Option<ShareClaim>,
    presence: Presence,
    /// The concurrency that it believes in.
    slots: u64,
    callers: u64,
    /// When each call in flight ends.
    in_flight: Vec<Millis>,
    sent: VecDeque<Millis>,
    served: u64,
}

/// Replicas with strict schedulers, whose renewals come at random moments and sometimes fail.
struct Cluster {
    rng: fastrand::Rng,
    now: Millis,
    slots: u64,
    requests: u64,
    window: Millis,
    replicas: Vec<Replica>,
}

impl Cluster {
    fn new(seed: u64, slots: u64, requests: u64, window: Millis) -> Self {
        let mut cluster = Self {
            rng: fastrand::Rng::with_seed(seed),
            now: 1_000_000,
            slots,
            requests,
            window,
            replicas: Vec::new(),
        };
        (0..3).for_each(|_| cluster.join());
        cluster
    }

    fn join(&mut self) {
        self.replicas.push(Replica {
            account: Account::open(self.rng.u64(..), 1),
            slots: self.slots,
            ..Replica::default()
        });
    }

    fn run(&mut self, time: Millis) {
        for _ in 0..time / TICK {
            self.now += TICK;
            for index in 0..self.replicas.len() {
                self.send(index);
                if self.rng.bool() {
                    self.renew(index);
                    self.send(index);
                }
            }
            let total =
                |count: fn(&Replica) -> usize| self.replicas.iter().map(count).sum::<usize>();
            assert!(total(|it| it.in_flight.len()) as u64 <= self.slots);
            assert!(total(|it| it.sent.len()) as u64 <= self.requests);
        }
    }

    fn send(&mut self, index: usize) {
        let replica = &mut self.replicas[index];
        replica.in_flight.retain(|&end| self.now < end);
        replica.sent.retain(|&at| self.now < at + self.window);
        let share = replica.account.share;
        while (replica.in_flight.len() as u64) < replica.callers.min(share[SLOTS])
            && (replica.sent.len() as u64) < share[REQUESTS]
        {
            replica.in_flight.push(self.now + self.rng.i64(30..200));
            replica.sent.push_back(self.now);
            replica.served += 1;
        }
    }

    fn renew(&mut self, index: usize) {
        let others = self
            .replicas
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != index);
        let others: Vec<_> = others.filter_map(|(_, it)| it.published.clone()).collect();
        let replica = &mut self.replicas[index];
        if replica
            .published
            .as_ref()
            .is_some_and(|it| it.presence == Presence::Gone)
        {
            return;
        }
        let used = [replica.in_flight.len() as u64, replica.sent.len() as u64, 0];
        let waiting = replica.callers.saturating_sub(used[SLOTS]);
        let load = Load {
            limits: [replica.slots, self.requests, EXECUTION_PARTS],
            used,
            window: self.window,
            waiting,
            short_of: [
                false,
                waiting > 0 && used[REQUESTS] >= replica.account.share[REQUESTS],
                false,
            ],
            standby: true,
            ..Load::default()
        };
        let (others, locked) = (Vec::from_iter(&others), self.rng.u8(..5) > 0);
        let account = &mut replica.account;
        let mut plan = account.plan(self.now, &load, replica.presence, &others, locked);
        let frees = &mut plan.claim.stakes[REQUESTS].frees;
        frees.resize(17, 0);
        for at in &replica.sent {
            frees[((at + self.window - self.now) * 16 / self.window) as usize] += 1;
        }
        frees.pop();
        account.offer(plan);
        let (committed, acknowledged) = (self.rng.u8(..10) > 0, self.rng.u8(..10) > 0);
        if committed {
            replica.published = Some(account.claim.clone());
        }
        if committed && acknowledged {
            account.committed();
        }
    }

    fn load(&mut self, callers: [u64; 3]) {
        for (replica, callers) in self.replicas.iter_mut().zip(callers) {
            (replica.callers, replica.served) = (callers, 0);
        }
    }

    fn shares(&self, limit: usize) -> Vec<u64> {
        self.replicas
            .iter()
            .map(|it| it.account.share[limit])
            .collect()
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn no_order_of_events_passes_a_limit(
        seed: u64,
        slots in prop_oneof![1..4u64, 1..60u64],
        requests in prop_oneof![1..8u64, 1..600u64],
        events in prop::collection::vec((0..8u8, any::<prop::sample::Index>(), 0..80u64), 10),
    ) {
        let mut cluster = Cluster::new(seed, slots, requests, 2000);
        for (event, which, callers) in events {
            let replica = which.get_mut(&mut cluster.replicas);
            match event {
                0 => cluster.join(),
                1 if replica.presence == Presence::Serving => replica.presence = Presence::Leaving,
                2 => replica.presence = Presence::Gone,
                3 => replica.callers = 0,
                _ => replica.callers = callers,
            }
            cluster.run(750);
        }
    }

    #[test]
    fn tiny_limits_starve_nobody(seed: u64, slots in 1..3u64, requests in prop_oneof![1..6u64, Just(6000)]) {
        let mut cluster = Cluster::new(seed, slots, requests, 2000);
        cluster.load([20, 20, 1]);
        cluster.run(2000);
        cluster.load([20, 20, 1]);
        cluster.run(12_000);
        prop_assert!(cluster.replicas.iter().all(|it| it.served > 0));
    }
}

#[test]
fn shares_follow_the_load_and_idle_replicas_keep_a_reserve() {
    let mut cluster = Cluster::new(1, 52, 600, 6000);
    cluster.load([100; 3]);
    cluster.run(12_000);
    assert_eq!(cluster.shares(REQUESTS), [200; 3]);
    cluster.load([0, 100, 0]);
    cluster.run(2000);
    assert_eq!(cluster.shares(SLOTS), [1, 50, 1]);
    cluster.run(6000);
    assert_eq!(cluster.shares(REQUESTS), [6, 588, 6]);
}

#[test]
fn a_limit_that_one_replica_has_learned_binds_all() {
    let mut cluster = Cluster::new(2, 52, 6000, 6000);
    cluster.load([100; 3]);
    cluster.replicas[0].slots = 40;
    cluster.run(2000);
    assert_eq!(cluster.shares(SLOTS).iter().sum::<u64>(), 40);
}

#[test]
fn what_a_replica_spent_comes_free_with_its_window() {
    let mut cluster = Cluster::new(3, 52, 1000, 300_000);
    cluster.load([100, 0, 0]);
    cluster.run(5000);
    let spent = cluster.replicas[0].served;
    assert!(spent > 950, "{spent}");
    cluster.replicas[0].presence = Presence::Gone;
    cluster.load([0, 100, 0]);
    cluster.run(290_000);
    assert!(cluster.replicas[1].served <= 1000 - spent);
    cluster.run(20_000);
    assert!(cluster.replicas[1].served > 950);
}
