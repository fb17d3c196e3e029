//! What must hold under any order of arrivals, answers, cancellations and 429s.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::scenario::settings;
use crate::schedule::*;

const WINDOW: Duration = Duration::from_secs(2);
/// The scheduler may keep a call on its books this much longer than the window.
const ROUNDING: Duration = Duration::from_millis(10);

/// The test's own books on one credential.
struct Books {
    id: CredentialId,
    ready: bool,
    benched_until: Instant,
    /// When each call was granted and when it ended.
    ended: Vec<(Instant, Instant)>,
}

struct Trial {
    random: Rng,
    settings: Settings,
    priorities: &'static [Priority],
    scheduler: Scheduler<u32>,
    now: Instant,
    users: Vec<Books>,
    calls: u32,
    waiting: BTreeMap<u32, (QueueKey, Priority, Option<Instant>)>,
    flying: Vec<(Grant, Instant)>,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let settings = Settings {
            max_queue: random.usize(1..30),
            discipline: if random.bool() {
                Discipline::Fifo
            } else {
                Discipline::EvenShares
            },
            ..settings(
                random.u32(1..6),
                Some(random.u64(1..40)),
                WINDOW.as_secs_f64(),
            )
        };
        let now = Instant::now();
        let mut scheduler = Scheduler::new(now, settings);
        let books = |user: u8| Books {
            id: scheduler.add(&user.to_string(), TokenState::Ready),
            ready: true,
            benched_until: now,
            ended: Vec::new(),
        };
        let users = (0..random.u8(1..4)).map(books).collect();
        let priorities: &[_] = [
            &Priority::ALL[..],
            &[Priority::Interactive],
            &[Priority::Bulk],
        ][random.usize(..3)];
        Self {
            random,
            settings,
            priorities,
            scheduler,
            now,
            users,
            calls: 0,
            waiting: BTreeMap::new(),
            flying: Vec::new(),
        }
    }

    fn millis(&mut self, at_most: u64) -> Duration {
        Duration::from_millis(self.random.u64(..=at_most))
    }

    fn step(&mut self) {
        match self.random.u8(..100) {
            0..40 => self.arrive(None),
            40..75 if !self.flying.is_empty() => self.finish(),
            75..80 => self.cancel(),
            80 => self.set_ready(
                self.calls as usize % self.users.len(),
                self.calls.is_multiple_of(2) || self.waiting.len() > 9,
            ),
            _ => {
                let pause = self.millis(150);
                self.sleep(pause);
            }
        }
        self.drive();
    }

    fn arrive(&mut self, place: Option<Place>) {
        self.calls += 1;
        let call = self.calls;
        let priority = self.priorities[self.random.usize(..self.priorities.len())];
        let deadline = self.random.bool().then(|| self.now + self.millis(3000));
        let caller = ["a", "b", "c"][self.random.usize(..3)];
        let request = Request {
            affinity: Affinity::of([self.random.u8(..)]),
            caller,
            priority,
            unmarked: caller != "a",
            operations: 1,
            mergeable: None,
            deadline,
            place,
            replay: place.is_some(),
        };
        match self.scheduler.submit(self.now, request, || call) {
            Admission::Granted(grant) => self.take(grant),
            Admission::Queued(key) => assert!(
                self.waiting
                    .insert(call, (key, priority, deadline))
                    .is_none()
            ),
            Admission::Refused(_) => assert!(deadline.is_some(), "a job was refused"),
        }
    }

    fn finish(&mut self) {
        let (mut grant, granted) = self
            .flying
            .swap_remove(self.random.usize(..self.flying.len()));
        let retry_after = self.millis(1500);
        let (user, place) = (&mut self.users[grant.credential().index()], grant.place());
        let fate = self.random.u8(..20);
        if fate == 0 {
            return self.scheduler.give_back(self.now, grant);
        }
        user.ended.push((granted, self.now));
        let throttle = (fate == 1).then_some(Throttle {
            cause: Cause::User,
            retry_after,
        });
        if fate < 15 {
            self.scheduler.answered(
                self.now,
                &mut grant,
                Feedback {
                    throttle,
                    ..Feedback::default()
                },
            );
        }
        self.scheduler.release(self.now, grant);
        if throttle.is_some() {
            user.benched_until = user.benched_until.max(self.now + retry_after);
            self.arrive(Some(place));
        }
    }

    fn cancel(&mut self) {
        if let Some(call) = self.random.choice(self.waiting.keys().copied()) {
            let (key, ..) = self.waiting.remove(&call).unwrap();
            assert_eq!(self.scheduler.cancel(key), Some(call));
        }
    }

    fn set_ready(&mut self, user: usize, ready: bool) {
        self.users[user].ready = ready;
        let token_state = if ready {
            TokenState::Ready
        } else {
            TokenState::Out {
                next_probe: self.now + WINDOW,
            }
        };
        self.scheduler
            .set_token_state(self.users[user].id, token_state);
    }

    /// Like the real driver, this polls only when the scheduler has asked for it.
    fn sleep(&mut self, pause: Duration) {
        let end = self.now + pause;
        while let Some(wakeup) = self.scheduler.next_wakeup().filter(|&wakeup| wakeup <= end) {
            assert!(wakeup > self.now, "the driver would spin");
            self.now = wakeup;
            self.drive();
        }
        self.now = end;
        self.assert_nobody_waits_needlessly();
    }

    fn drive(&mut self) {
        while let Some((call, verdict)) = self.scheduler.poll(self.now) {
            let (.., deadline) = self
                .waiting
                .remove(&call)
                .expect("a call is handed out once");
            match verdict {
                Ok(grant) => self.take(grant),
                Err(_) => assert!(deadline.is_some(), "a job was refused"),
            }
        }
        self.assert_nobody_waits_needlessly();
    }

    fn in_flight(&self, user: &Books) -> impl Iterator<Item = Instant> {
        self.flying
            .iter()
            .filter(|(grant, _)| grant.credential() == user.id)
            .map(|&(_, granted)| granted)
    }

    fn take(&mut self, grant: Grant) {
        let user = &self.users[grant.credential().index()];
        assert!(user.ready && user.benched_until <= self.now);
        assert!(self.in_flight(user).count() < self.settings.limits.concurrency as usize);
        let grants = user
            .ended
            .iter()
            .map(|&(granted, _)| granted)
            .chain(self.in_flight(user));
        let in_window = grants
            .filter(|&granted| granted + WINDOW > self.now)
            .count();
        assert!(Some(in_window as u64) < self.settings.limits.requests);
        self.flying.push((grant, self.now));
    }

    /// Room that neither pacing nor a reserve can account for.
    fn has_room(&self, user: &Books) -> bool {
        let in_flight = self.in_flight(user).count();
        let recent = user
            .ended
            .iter()
            .rev()
            .take_while(|&&(_, ended)| ended + WINDOW + ROUNDING > self.now);
        let spent = (recent.count() + in_flight) as u64;
        user.ready
            && user.benched_until + ROUNDING <= self.now
            && in_flight < self.settings.limits.concurrency as usize
            && spent < 20
            && Some(spent) < self.settings.limits.requests
    }

    fn assert_nobody_waits_needlessly(&self) {
        let room = self.users.iter().any(|user| self.has_room(user));
        for &(_, priority, deadline) in self.waiting.values() {
            assert!(
                deadline.is_none_or(|deadline| self.now < deadline),
                "a call outlived its deadline"
            );
            let yields_to_interactive = priority != self.priorities[0];
            assert!(yields_to_interactive || !room, "a call waits beside room");
        }
    }

    fn drain(&mut self) {
        (0..self.users.len()).for_each(|user| self.set_ready(user, true));
        self.drive();
        while !(self.flying.is_empty() && self.waiting.is_empty()) {
            if self.flying.is_empty() {
                let wakeup = self
                    .scheduler
                    .next_wakeup()
                    .expect("a call waits for nothing");
                self.sleep(wakeup - self.now);
            } else {
                self.finish();
                self.drive();
            }
        }
        let snapshot = self.scheduler.snapshot(self.now + 2 * WINDOW);
        assert_eq!(snapshot.waiting, [0, 0]);
        for user in snapshot.credentials {
            assert_eq!(
                (user.in_flight, user.requests.used, user.execution.used),
                (0, 0.0, 0.0)
            );
        }
    }
}

#[test]
fn no_limit_is_passed_no_slot_leaks_and_no_call_waits_beside_room() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut trial = Trial::new(seed);
        (0..600).for_each(|_| trial.step());
        trial.drain();
    }
}
