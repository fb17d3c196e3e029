//! The state machine that the driver talks to.

use std::time::Instant;

use super::budget::Urgency;
use super::call::{Admission, Affinity, Denial, DenialReason, Grant, Place, QueueKey, Request};
use super::clock::{Clock, NEVER, Seconds, duration};
use super::credential_id::{CredentialId, TokenState};
use super::credentials::Credentials;
use super::limits::{Discipline, Feedback, Learned, Settings, Share};
use super::log::Expiries;
use super::priority::Priority::{self, Bulk, Interactive};
use super::queue::Queue;
use super::snapshot::{Constraint, Snapshot};

/// After this many waiting interactive calls have passed it, a bulk call goes as if it were one of them.
const MAX_OVERTAKES: u32 = 19;

/// Schedules one pool. `W` is whatever the driver needs to wake a waiting call.
#[derive(Debug)]
pub struct Scheduler<W> {
    settings: Settings,
    clock: Clock,
    credentials: Credentials,
    queue: Queue<W>,
    in_flight: u32,
    places: u64,
    overtakes: u32,
}

impl<W> Scheduler<W> {
    pub fn new(now: Instant, settings: Settings) -> Self {
        Self {
            settings,
            clock: Clock { origin: now },
            credentials: Credentials::default(),
            queue: Queue::new(),
            in_flight: 0,
            places: 0,
            overtakes: 0,
        }
    }

    /// Keeps every budget, bench and waiting call.
    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
        self.credentials.set_limits(settings.limits);
    }

    /// A client id that was added before gets its old id back, with its budgets and its bench.
    pub fn add(&mut self, client_id: &str, token_state: TokenState) -> CredentialId {
        self.credentials
            .add(Affinity::of(client_id), self.settings.limits, token_state)
    }

    /// Its calls in flight finish as usual.
    pub fn remove(&mut self, credential: CredentialId) {
        self.credentials.change(credential).removed = true;
    }

    pub fn set_token_state(&mut self, credential: CredentialId, token_state: TokenState) {
        self.credentials.change(credential).token_state = token_state;
    }

    pub fn set_share(&mut self, credential: CredentialId, share: Share) {
        self.credentials.change(credential).share = share;
    }

    /// Its budgets may be spent already, so a few calls go ahead and read the headers.
    pub fn scout(&mut self, credential: CredentialId) {
        self.credentials.change(credential).scout();
    }

    /// Never shortens a bench.
    pub fn bench(&mut self, credential: CredentialId, until: Instant) {
        self.credentials
            .change(credential)
            .bench(self.clock.seconds(until));
    }

    /// Counts a request that is sent without a grant, such as a probe.
    pub fn spend(&mut self, now: Instant, credential: CredentialId) {
        self.credentials
            .change(credential)
            .spend(self.clock.seconds(now));
    }

    pub fn take_place(&mut self) -> Place {
        self.places += 1;
        Place(self.places)
    }

    /// `waiter` is called only if the call has to wait.
    pub fn submit(
        &mut self,
        now: Instant,
        request: Request,
        waiter: impl FnOnce() -> W,
    ) -> Admission {
        let now = self.clock.seconds(now);
        let Request {
            affinity, priority, ..
        } = request;
        let place = request.place.unwrap_or_else(|| self.take_place());
        let first_in_line = self.queue.len(Interactive) == 0 && self.queue.len(priority) == 0;
        if first_in_line
            && let Some(credential) = self.choose(now, affinity, Urgency::Ordinary(priority))
        {
            return Admission::Granted(self.grant(now, credential, priority, place));
        }
        if let Some(deadline) = request.deadline {
            if self.is_hopeless(now, deadline) {
                return Admission::Refused(self.give_up(now));
            }
            if !request.replay && self.queue.with_deadline() >= self.settings.max_queue {
                return Admission::Refused(Denial {
                    reason: DenialReason::QueueFull,
                    ..self.give_up(now)
                });
            }
        }
        Admission::Queued(
            self.queue
                .push(&request, place, self.settings.discipline, waiter()),
        )
    }

    /// `None` if [`Self::poll`] has already handed the waiter out.
    pub fn cancel(&mut self, key: QueueKey) -> Option<W> {
        self.queue.remove(key)
    }

    /// The next waiting call whose wait is over.
    pub fn poll(&mut self, now: Instant) -> Option<(W, Result<Grant, Denial>)> {
        let now = self.clock.seconds(now);
        if let Some((priority, rules)) = self.next_class()
            && let Some((key, affinity)) = self.queue.next(priority)
            && let Some(credential) = self.choose(now, affinity, Urgency::Ordinary(rules))
        {
            return self.serve(now, key, credential);
        }
        let (key, affinity, deadline) = self.queue.most_pressed()?;
        if self.clock.seconds(deadline) <= now {
            if self.may_jump(key)
                && let Some(credential) = self.choose(now, affinity, Urgency::Overdue(key.priority))
            {
                return self.serve(now, key, credential);
            }
        } else if !self.is_hopeless(now, deadline) {
            return None;
        }
        Some((self.queue.remove(key)?, Err(self.give_up(now))))
    }

    /// When to poll again, once [`Self::poll`] has returned `None`, if nothing happens before.
    pub fn next_wakeup(&self) -> Option<Instant> {
        let (_, rules) = self.next_class()?;
        let opening = self
            .clock
            .instant(self.credentials.next_opening(rules))
            .filter(|_| !self.is_full());
        let deadline = self.queue.most_pressed().map(|(.., deadline)| deadline);
        opening.into_iter().chain(deadline).min()
    }

    /// The head of the answer has arrived. The slot stays taken until [`Self::release`].
    pub fn answered(
        &mut self,
        now: Instant,
        grant: &mut Grant,
        feedback: Feedback,
    ) -> Option<Learned> {
        let departure = grant.departure.take()?;
        self.credentials.change(grant.credential).settle(
            self.clock.seconds(now),
            grant.priority,
            &departure,
            feedback,
        )
    }

    /// The upstream is done with the call, or it failed. It counts as spent either way.
    ///
    /// To replay it in its place, [`Self::submit`] it again before the next [`Self::poll`].
    pub fn release(&mut self, now: Instant, mut grant: Grant) {
        self.answered(now, &mut grant, Feedback::default());
        self.give_back(grant);
    }

    /// Frees the slot of a call that was never sent, and spends nothing.
    pub fn give_back(&mut self, grant: Grant) {
        let credential = self.credentials.change(grant.credential);
        if let Some(departure) = &grant.departure {
            credential.withdraw(grant.priority, departure);
        }
        credential.free_slot(grant.priority);
        self.in_flight -= 1;
    }

    pub fn snapshot(&mut self, now: Instant) -> Snapshot {
        let class = self.next_class();
        let rules = class.map_or(Interactive, |(_, rules)| rules);
        let credentials = self.credentials.snapshot(self.clock.seconds(now), rules);
        let held_by = |constraint| {
            credentials
                .iter()
                .filter(|each| each.constraint == Some(constraint))
                .count()
        };
        let commonest = Constraint::ALL
            .into_iter()
            .max_by_key(|&constraint| held_by(constraint));
        let binding = self
            .is_full()
            .then_some(Constraint::Slots)
            .or(commonest.filter(|&constraint| held_by(constraint) > 0));
        Snapshot {
            binding: class.and(binding),
            waiting: Priority::ALL.map(|priority| self.queue.len(priority)),
            credentials,
        }
    }

    /// When the requests and the execution time that a credential has spent come free again.
    pub fn expiries(&mut self, now: Instant, credential: CredentialId) -> [Expiries; 2] {
        self.credentials
            .change(credential)
            .expiries(self.clock.seconds(now))
    }

    fn is_full(&self) -> bool {
        self.settings
            .max_in_flight
            .is_some_and(|max| self.in_flight >= max)
    }

    fn choose(
        &mut self,
        now: Seconds,
        affinity: Affinity,
        urgency: Urgency,
    ) -> Option<CredentialId> {
        if self.is_full() {
            return None;
        }
        self.credentials.choose(now, affinity, urgency)
    }

    /// The priority that is served next, and the priority whose rules let it in.
    fn next_class(&self) -> Option<(Priority, Priority)> {
        let waits = |priority| self.queue.len(priority) > 0;
        if waits(Bulk) && waits(Interactive) && self.overtakes >= MAX_OVERTAKES {
            return Some((Bulk, Interactive));
        }
        Priority::ALL
            .into_iter()
            .find(|&priority| waits(priority))
            .map(|priority| (priority, priority))
    }

    /// Whether an overdue call may go ahead of those whose turn it is.
    fn may_jump(&self, key: QueueKey) -> bool {
        let outranked = key.priority == Bulk && self.queue.len(Interactive) > 0;
        let in_turn = || {
            self.queue
                .next(key.priority)
                .is_some_and(|(next, _)| next == key)
        };
        !outranked && (self.settings.discipline == Discipline::EvenShares || in_turn())
    }

    fn serve(
        &mut self,
        now: Seconds,
        key: QueueKey,
        credential: CredentialId,
    ) -> Option<(W, Result<Grant, Denial>)> {
        let waiter = self.queue.serve(key)?;
        let overtaking = key.priority == Interactive && self.queue.len(Bulk) > 0;
        self.overtakes = if overtaking {
            self.overtakes.saturating_add(1)
        } else {
            0
        };
        Some((
            waiter,
            Ok(self.grant(now, credential, key.priority, key.place)),
        ))
    }

    fn grant(
        &mut self,
        now: Seconds,
        credential: CredentialId,
        priority: Priority,
        place: Place,
    ) -> Grant {
        self.in_flight += 1;
        let departure = Some(self.credentials.change(credential).start(now, priority));
        Grant {
            credential,
            place,
            priority,
            departure,
        }
    }

    fn is_hopeless(&mut self, now: Seconds, deadline: Instant) -> bool {
        let deadline = self.clock.seconds(deadline);
        self.credentials
            .prospects(now, self.clock)
            .all(|soonest| soonest > deadline)
    }

    fn give_up(&mut self, now: Seconds) -> Denial {
        let mut soonest = self
            .credentials
            .prospects(now, self.clock)
            .fold(NEVER, f64::min);
        if soonest == NEVER {
            let probes = self
                .credentials
                .standings()
                .filter_map(|token_state| match token_state {
                    TokenState::Out { next_probe } => Some(next_probe),
                    TokenState::Ready | TokenState::Pending { .. } => None,
                });
            soonest = probes.min().map_or(now, |probe| self.clock.seconds(probe));
        }
        let any_ready = self
            .credentials
            .standings()
            .any(|token_state| token_state == TokenState::Ready);
        Denial {
            reason: if any_ready {
                DenialReason::QueueTimeout
            } else {
                DenialReason::NoCredential
            },
            retry_after: duration((soonest - now).max(1.0)),
        }
    }
}
