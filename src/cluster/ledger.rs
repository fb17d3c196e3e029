//! This replica's accounts, and what it last read of the others'.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::account::{Account, News, SharePlan};
use super::claim::{
    EXECUTION, EXECUTION_PARTS, Millis, Presence, REQUESTS, SLOTS, ShareClaim, UNLIMITED,
};
use super::meter::Meter;
use super::{ReplicaStatus, ShareStatus};
use crate::pool::{Pool, Pools, ShareKey};
use crate::store::{Renewal, ShareRow, ShareRows, millis};

pub(super) struct Ledger {
    pub holder: i64,
    pub presence: Presence,
    /// A pool that a reload dropped stays here until it has finished its calls.
    books: Vec<Book>,
    /// The claims of credentials that this replica no longer uses.
    retired: Vec<ShareClaim>,
    board: Board,
    /// The living replicas, by holder: their names and the ids of their claims.
    replicas: Vec<(i64, String, Vec<u64>)>,
    /// The database's time at a moment of ours.
    clock: (Millis, Instant),
}

struct Book {
    pool: Weak<Pool>,
    accounts: HashMap<ShareKey, Account>,
}

/// Every claim, this replica's included: two of its pools can have the same user.
#[derive(Default)]
struct Board(HashMap<ShareKey, Vec<ShareClaim>>);

impl Board {
    fn post(&mut self, claim: ShareClaim) {
        let claims = self.0.entry(claim.key).or_default();
        claims.retain(|it| it.id != claim.id);
        claims.push(claim);
    }

    fn on(&self, key: ShareKey) -> impl Iterator<Item = &ShareClaim> {
        self.0.get(&key).into_iter().flatten()
    }

    fn plan(
        &self,
        account: &mut Account,
        meter: &Meter,
        now: Millis,
        presence: Presence,
        may_grow: bool,
    ) -> (SharePlan, News) {
        let others: Vec<_> = self
            .on(meter.key)
            .filter(|it| it.id != account.claim.id)
            .collect();
        let mut load = meter.load.clone();
        // A lower estimate of the execution budget makes the same use a larger part of it. That must
        // not raise this claim at the cost of other replicas.
        load.used[EXECUTION] = load.used[EXECUTION].min(account.claim.stakes[EXECUTION].held);
        let plan = account.plan(now, &load, presence, &others, may_grow);
        let news = account.news(&plan, &others);
        (plan, news)
    }
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            holder: fastrand::i64(..),
            presence: Presence::Serving,
            books: Vec::new(),
            retired: Vec::new(),
            board: Board::default(),
            replicas: Vec::new(),
            clock: (0, Instant::now()),
        }
    }

    /// Whether a renewal now would change anything that matters.
    pub fn has_news(&mut self, pools: &Pools) -> bool {
        self.follow(pools);
        let (now, mut news) = (self.now(), News::None);
        for book in &mut self.books {
            let Some(pool) = book.pool.upgrade() else {
                continue;
            };
            for meter in read(&pool) {
                news = news.max(match book.accounts.get_mut(&meter.key) {
                    Some(account) => self.board.plan(account, &meter, now, self.presence, true).1,
                    None => News::Announce,
                });
            }
        }
        news > News::None
    }

    /// Gives up what is due to others, and claims what is due to this replica and free.
    pub fn propose(&mut self, pools: &Pools, rows: ShareRows) -> Renewal {
        self.follow(pools);
        self.clock = (rows.now, Instant::now());
        let may_grow = self.take_in(rows.all) && rows.exclusive;
        let (now, mut news) = (rows.now, News::None);
        for book in &mut self.books {
            let mut old = std::mem::take(&mut book.accounts);
            if let Some(pool) = book.pool.upgrade() {
                // One step, so that no call starts between reading the use and lowering the share.
                pool.dispatcher.update(|scheduler, instant| {
                    for meter in Meter::read(&pool, scheduler.snapshot(instant)) {
                        let open = || Account::open(fastrand::u64(..), meter.key);
                        let mut account = old.remove(&meter.key).unwrap_or_else(open);
                        let (mut plan, its_news) =
                            self.board
                                .plan(&mut account, &meter, now, self.presence, may_grow);
                        news = news.max(its_news);
                        let bench = plan
                            .bench
                            .map(|until| Duration::from_millis(until.abs_diff(now)));
                        if let Some(until) = bench.and_then(|rest| instant.checked_add(rest)) {
                            meter.bench(scheduler, until);
                        }
                        meter.date(scheduler, instant, &mut plan.claim);
                        self.board.post(plan.claim.clone());
                        account.offer(plan);
                        meter.allow(&pool, scheduler, &account);
                        book.accounts.insert(meter.key, account);
                    }
                });
            }
            self.retired
                .extend(old.into_values().map(|it| gone(it.claim)));
        }
        self.books.retain(|book| book.pool.strong_count() > 0);
        self.retired.retain(|claim| now < claim.ends());
        let claims: Vec<_> = self.claims().collect();
        Renewal {
            claims: serde_json::to_vec(&claims).expect("claims are plain numbers"),
            kept_until: claims.iter().map(|it| it.ends()).fold(now, Millis::max),
            announce: news == News::Announce,
        }
    }

    /// The last proposal is committed, so the shares may grow.
    pub fn confirm(&mut self) {
        for book in &mut self.books {
            let Some(pool) = book.pool.upgrade() else {
                continue;
            };
            pool.dispatcher.update(|scheduler, now| {
                for meter in Meter::read(&pool, scheduler.snapshot(now)) {
                    if let Some(account) = book.accounts.get_mut(&meter.key) {
                        account.committed();
                        meter.allow(&pool, scheduler, account);
                    }
                }
            });
        }
    }

    pub fn status(&self, pools: &Pools) -> Vec<ReplicaStatus> {
        let own: Vec<_> = self.claims().map(|claim| claim.id).collect();
        let mut shares = HashMap::new();
        for pool in pools.all() {
            let (meters, setup) = (read(&pool), pool.setup.load_full());
            for meter in meters {
                let Some(credential) = meter.member().and_then(|id| setup.credentials.get(&id))
                else {
                    continue;
                };
                for claim in self
                    .board
                    .on(meter.key)
                    .filter(|it| it.presence != Presence::Gone)
                {
                    let held = |limit: usize| {
                        let stake = &claim.stakes[limit];
                        (stake.limit < UNLIMITED).then_some(stake.held)
                    };
                    let share = ShareStatus {
                        pool: setup.upstream.config.name.clone(),
                        credential: credential.identity.name.clone(),
                        slots: held(SLOTS),
                        requests: held(REQUESTS),
                        execution: claim.stakes[EXECUTION].held as f64 / EXECUTION_PARTS as f64,
                    };
                    shares.entry(claim.id).or_insert(share);
                }
            }
        }
        let describe = |(holder, name, claims): &(i64, String, Vec<u64>)| {
            let this = *holder == self.holder;
            let claims = if this { &own } else { claims };
            let mut shares: Vec<_> = claims.iter().filter_map(|id| shares.remove(id)).collect();
            shares.sort_by(|a, b| (&a.pool, &a.credential).cmp(&(&b.pool, &b.credential)));
            ReplicaStatus {
                name: name.clone(),
                this,
                shares,
            }
        };
        let mut replicas: Vec<_> = self.replicas.iter().map(describe).collect();
        replicas.sort_by(|a, b| a.name.cmp(&b.name));
        replicas
    }

    fn now(&self) -> Millis {
        self.clock.0 + millis(self.clock.1.elapsed())
    }

    fn claims(&self) -> impl Iterator<Item = &ShareClaim> {
        let accounts = self.books.iter().flat_map(|book| book.accounts.values());
        accounts.map(|it| &it.claim).chain(&self.retired)
    }

    fn follow(&mut self, pools: &Pools) {
        for pool in pools.all().iter().map(Arc::downgrade) {
            if !self.books.iter().any(|book| book.pool.ptr_eq(&pool)) {
                let accounts = HashMap::new();
                self.books.push(Book { pool, accounts });
            }
        }
    }

    /// Returns whether every living replica's claims could be read.
    fn take_in(&mut self, rows: Vec<ShareRow>) -> bool {
        let (mut board, mut understood) = (Board::default(), true);
        self.claims().for_each(|claim| board.post(claim.clone()));
        self.replicas.clear();
        for row in rows {
            let claims = match row.holder == self.holder {
                true => Ok(Vec::new()),
                false => serde_json::from_slice::<Vec<ShareClaim>>(&row.claims),
            };
            let alive = row.name.is_some();
            understood &= claims.is_ok() || !alive;
            let claims = claims.unwrap_or_default();
            let ids = claims.iter().map(|claim| claim.id).collect();
            self.replicas
                .extend(row.name.map(|name| (row.holder, name, ids)));
            for claim in claims {
                board.post(if alive { claim } else { gone(claim) });
            }
        }
        self.board = board;
        understood
    }
}

fn read(pool: &Pool) -> Vec<Meter> {
    Meter::read(
        pool,
        pool.dispatcher
            .update(|scheduler, now| scheduler.snapshot(now)),
    )
}

fn gone(claim: ShareClaim) -> ShareClaim {
    ShareClaim {
        presence: Presence::Gone,
        ..claim
    }
}
