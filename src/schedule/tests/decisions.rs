//! Single decisions: who goes, who waits, who is refused.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::scenario::settings;
use crate::schedule::*;

/// A scheduler whose waiters are numbers, on a clock that the test moves.
struct Pool {
    scheduler: Scheduler<u32>,
    users: Vec<CredentialId>,
    now: Instant,
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Pool {
    fn new(users: usize, settings: Settings) -> Self {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(now, settings);
        let users = (0..users)
            .map(|user| scheduler.add(&format!("user {user}"), TokenState::Ready))
            .collect();
        Self {
            scheduler,
            users,
            now,
        }
    }

    fn request(&self, key: u32, max_wait: Option<u64>) -> Request<'static> {
        Request {
            affinity: Affinity::of(key.to_string()),
            caller: "caller",
            priority: Priority::Interactive,
            unmarked: false,
            operations: 1,
            mergeable: None,
            deadline: max_wait.map(|wait| self.now + secs(wait)),
            place: None,
            replay: false,
        }
    }

    fn submit(&mut self, key: u32, max_wait: Option<u64>) -> Admission {
        self.scheduler
            .submit(self.now, self.request(key, max_wait), || key)
    }

    #[track_caller]
    fn granted(&mut self, key: u32) -> Grant {
        match self.submit(key, Some(90)) {
            Admission::Granted(grant) => grant,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn queued(&mut self, key: u32, max_wait: Option<u64>) {
        let admission = self.submit(key, max_wait);
        assert!(matches!(admission, Admission::Queued(_)), "{admission:?}");
    }

    #[track_caller]
    fn refused(&mut self, max_wait: u64) -> (DenialReason, u64) {
        match self.submit(0, Some(max_wait)) {
            Admission::Refused(refusal) => (
                refusal.reason,
                refusal.retry_after.as_secs_f64().round() as u64,
            ),
            other => panic!("{other:?}"),
        }
    }

    /// Makes one whole call, and returns its credential.
    #[track_caller]
    fn call(&mut self, key: u32) -> CredentialId {
        let grant = self.granted(key);
        let credential = grant.credential();
        self.scheduler.release(self.now, grant);
        credential
    }

    fn throttle(&mut self, cause: Cause) -> Option<Learned> {
        let mut grant = self.granted(0);
        let throttle = Some(Throttle {
            cause,
            retry_after: secs(1),
        });
        let learned = self.scheduler.answered(
            self.now,
            &mut grant,
            Feedback {
                throttle,
                ..Feedback::default()
            },
        );
        self.scheduler.release(self.now, grant);
        self.now += secs(2);
        learned
    }

    fn poll(&mut self) -> Option<(u32, Result<Grant, DenialReason>)> {
        self.scheduler
            .poll(self.now)
            .map(|(key, verdict)| (key, verdict.map_err(|refusal| refusal.reason)))
    }

    fn first_user(&mut self) -> CredentialSnapshot {
        self.scheduler.snapshot(self.now).credentials.remove(0)
    }
}

#[test]
fn keys_spread_evenly_and_only_a_removed_credential_s_keys_move() {
    let mut pool = Pool::new(10, settings(52, None, 300.0));
    let before: Vec<_> = (0..5000).map(|key| pool.call(key)).collect();
    let mut counts = HashMap::new();
    before
        .iter()
        .for_each(|user| *counts.entry(user).or_insert(0) += 1);
    assert!(
        counts.values().all(|count| (420..580).contains(count)),
        "{counts:?}"
    );

    let removed = pool.users[3];
    pool.scheduler.remove(removed);
    for (key, was) in (0..).zip(before) {
        assert_eq!(pool.call(key) == was, was != removed);
    }
}

#[test]
fn a_key_spills_while_its_credential_is_full_and_then_returns() {
    let mut pool = Pool::new(3, settings(1, None, 300.0));
    let first = pool.granted(7);
    let home = first.credential();
    assert_ne!(pool.call(7), home);
    pool.scheduler.release(pool.now, first);
    assert_eq!(pool.call(7), home);
}

#[test]
fn a_benched_pool_refuses_at_once_with_the_first_bench_s_end() {
    let mut pool = Pool::new(2, settings(1, None, 300.0));
    pool.scheduler.bench(pool.users[1], pool.now + secs(90));
    let _busy = pool.granted(0);
    pool.queued(1, Some(2));
    pool.scheduler.bench(pool.users[0], pool.now + secs(30));
    assert!(matches!(
        pool.poll(),
        Some((1, Err(DenialReason::QueueTimeout)))
    ));
    assert_eq!(pool.refused(2), (DenialReason::QueueTimeout, 30));
    pool.queued(2, Some(31));
}

#[test]
fn a_spent_budget_refuses_at_once_with_the_time_until_it_frees() {
    let mut pool = Pool::new(1, settings(52, Some(3), 60.0));
    pool.call(0);
    pool.now += secs(10);
    pool.call(0);
    pool.scheduler.spend(pool.now, pool.users[0]);
    assert_eq!(pool.refused(5), (DenialReason::QueueTimeout, 50));
}

#[test]
fn pacing_never_refuses_a_call_that_the_budget_holds() {
    let mut pool = Pool::new(1, settings(200, Some(100), 300.0));
    let admissions: Vec<_> = (0..101).map(|key| pool.submit(key, Some(1))).collect();
    let at_once = admissions
        .iter()
        .filter(|it| matches!(it, Admission::Granted(_)))
        .count();
    pool.now += secs(1);
    let overdue = std::iter::from_fn(|| pool.poll())
        .filter(|(_, verdict)| verdict.is_ok())
        .count();
    assert_eq!((at_once, overdue), (85, 15));
}

#[test]
fn calls_wait_for_a_token_but_not_for_credentials_that_are_out() {
    let mut pool = Pool::new(1, settings(52, None, 300.0));
    let user = pool.users[0];
    pool.scheduler.set_token_state(
        user,
        TokenState::Pending {
            not_before: Some(pool.now + secs(60)),
        },
    );
    assert_eq!(pool.refused(5), (DenialReason::NoCredential, 60));
    pool.queued(1, Some(90));
    pool.queued(2, None);

    pool.scheduler.set_token_state(
        user,
        TokenState::Out {
            next_probe: pool.now + secs(8),
        },
    );
    assert!(matches!(
        pool.poll(),
        Some((1, Err(DenialReason::NoCredential)))
    ));
    assert_eq!(pool.refused(90), (DenialReason::NoCredential, 8));
    assert!(pool.poll().is_none());

    pool.scheduler.set_token_state(user, TokenState::Ready);
    assert!(matches!(pool.poll(), Some((2, Ok(_)))));
}

#[test]
fn a_full_queue_turns_away_only_new_direct_calls() {
    let mut pool = Pool::new(
        1,
        Settings {
            max_queue: 1,
            ..settings(1, None, 300.0)
        },
    );
    let _busy = pool.granted(0);
    pool.queued(1, None);
    pool.queued(2, Some(90));
    assert_eq!(pool.refused(90), (DenialReason::QueueFull, 1));
    pool.queued(3, None);
    let replay = Request {
        replay: true,
        ..pool.request(4, Some(90))
    };
    assert!(matches!(
        pool.scheduler.submit(pool.now, replay, || 4),
        Admission::Queued(_)
    ));
}

#[test]
fn a_serial_pool_keeps_the_order_of_arrival_through_a_replay() {
    let serial = Settings {
        max_in_flight: Some(1),
        discipline: Discipline::Fifo,
        ..settings(1, None, 300.0)
    };
    let mut pool = Pool::new(2, serial);
    let first = pool.granted(0);
    for (key, caller) in (1..).zip(["b", "b", "a", "c", "a"]) {
        let _ = pool.scheduler.submit(
            pool.now,
            Request {
                caller,
                ..pool.request(key, None)
            },
            || key,
        );
    }
    assert!(pool.poll().is_none() && pool.scheduler.next_wakeup().is_none());
    let replay = Request {
        place: Some(first.place()),
        replay: true,
        ..pool.request(0, None)
    };
    pool.scheduler.release(pool.now, first);
    let _ = pool.scheduler.submit(pool.now, replay, || 0);

    let mut order = Vec::new();
    while let Some((key, Ok(grant))) = pool.poll() {
        assert!(pool.poll().is_none());
        order.push(key);
        pool.scheduler.release(pool.now, grant);
    }
    assert_eq!(order, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_grant_that_is_given_back_spends_nothing() {
    let mut pool = Pool::new(1, settings(1, Some(1), 300.0));
    let unsent = pool.granted(0);
    pool.scheduler.give_back(pool.now, unsent);
    pool.call(0);
    assert_eq!(pool.refused(90), (DenialReason::QueueTimeout, 300));
}

#[test]
fn a_call_that_left_late_is_dated_late() {
    let mut pool = Pool::new(1, settings(1, Some(1), 6.0));
    let delayed = pool.granted(0);
    pool.now += secs(3);
    pool.scheduler.release(pool.now, delayed);
    assert_eq!(pool.refused(1), (DenialReason::QueueTimeout, 6));
}

#[test]
fn a_reload_forgets_no_budget_or_bench() {
    let mut pool = Pool::new(1, settings(52, Some(10), 300.0));
    pool.call(0);
    pool.scheduler.bench(pool.users[0], pool.now + secs(40));
    pool.scheduler.remove(pool.users[0]);
    assert_eq!(pool.refused(90).0, DenialReason::NoCredential);

    pool.scheduler.reconfigure(settings(52, Some(5), 300.0));
    assert_eq!(
        pool.scheduler.add("user 0", TokenState::Ready),
        pool.users[0]
    );
    let user = pool.first_user();
    assert_eq!(
        (user.requests.remaining(), user.benched_for),
        (Some(4.0), Some(secs(40)))
    );

    pool.queued(1, Some(90));
    assert_eq!(
        pool.scheduler.snapshot(pool.now).binding,
        Some(Constraint::Bench)
    );
    pool.scheduler.add("new user", TokenState::Ready);
    assert!(matches!(pool.poll(), Some((1, Ok(_)))));
}

#[test]
fn a_learned_limit_only_lowers_is_shared_between_replicas_and_lapses() {
    let mut pool = Pool::new(1, settings(52, Some(6000), 300.0));
    let concurrency = |limit| Cause::Concurrency { limit: Some(limit) };
    let requests = |limit, window| Cause::Requests {
        limit: Some(limit),
        window: Some(secs(window)),
    };
    assert_eq!(pool.throttle(concurrency(100)), None);
    assert_eq!(pool.throttle(requests(8000, 300)), None);
    assert_eq!(
        pool.throttle(concurrency(40)),
        Some(Learned::Concurrency(40))
    );
    assert_eq!(pool.throttle(concurrency(40)), None);
    assert_eq!(
        pool.throttle(requests(60, 6)),
        Some(Learned::Requests {
            limit: 60,
            window: secs(6)
        })
    );

    pool.scheduler.set_share(
        pool.users[0],
        Share {
            slots: 26,
            requests: 0.5,
            execution: 0.5,
            ceiling: None,
        },
    );
    let user = pool.first_user();
    assert_eq!((user.slots, user.requests.limit), (20, Some(30.0)));
    pool.now += secs(3600);
    let user = pool.first_user();
    assert_eq!((user.slots, user.requests.limit), (26, Some(3000.0)));
}

#[test]
fn an_execution_throttle_that_we_did_not_cause_teaches_nothing() {
    let mut pool = Pool::new(1, settings(52, Some(6000), 300.0));
    let grant = pool.granted(0);
    pool.now += secs(1);
    pool.scheduler.release(pool.now, grant);
    assert_eq!(
        pool.throttle(Cause::ExecutionTime {
            limit: Some(secs(1200)),
            window: Some(secs(300))
        }),
        None
    );
    assert_eq!(pool.first_user().execution.limit, None);
}

#[test]
fn a_configured_execution_cap_holds_without_headers() {
    let mut capped = settings(52, None, 300.0);
    capped.limits.execution = Some(secs(10));
    let mut pool = Pool::new(1, capped);
    let slow = pool.granted(0);
    pool.now += secs(11);
    pool.scheduler.release(pool.now, slow);
    assert_eq!(pool.refused(90), (DenialReason::QueueTimeout, 300));
}

#[test]
fn a_bench_without_end_overflows_nothing() {
    let mut pool = Pool::new(1, settings(u32::MAX, Some(u64::MAX), 300.0));
    let mut grant = pool.granted(0);
    let throttle = Some(Throttle {
        cause: Cause::User,
        retry_after: Duration::MAX,
    });
    pool.scheduler.answered(
        pool.now,
        &mut grant,
        Feedback {
            throttle,
            ..Feedback::default()
        },
    );
    assert_eq!(pool.refused(90), (DenialReason::QueueTimeout, u64::MAX));
    pool.queued(1, None);
    assert!(pool.poll().is_none() && pool.scheduler.next_wakeup().is_none());
}

#[test]
fn after_a_restart_two_calls_go_ahead_until_they_are_answered_or_a_second_has_passed() {
    for answered in [true, false] {
        let mut pool = Pool::new(1, settings(52, Some(6000), 300.0));
        pool.scheduler.scout(pool.users[0]);
        let scouts = [pool.granted(1), pool.granted(2)];
        (3..10).for_each(|key| pool.queued(key, Some(90)));
        assert!(pool.scheduler.poll(pool.now).is_none());
        match answered {
            true => scouts
                .into_iter()
                .for_each(|it| pool.scheduler.release(pool.now, it)),
            false => pool.now += secs(1),
        }
        let released = std::iter::from_fn(|| pool.scheduler.poll(pool.now));
        assert_eq!(released.filter(|(_, verdict)| verdict.is_ok()).count(), 7);
    }
}
