//! The state machine that the driver talks to.

use std::time::Instant;

use super::budget::Claim;
use super::call::Priority::{self, Bulk, Interactive};
use super::call::{Admission, Affinity, Grant, Place, Reason, Refusal, Request};
use super::clock::{Clock, NEVER, Seconds, duration};
use super::credential::{CredentialId, Standing};
use super::limits::{Discipline, Feedback, Learned, Settings, Share};
use super::queue::{Queue, Ticket};
use super::roster::Roster;
use super::snapshot::{Constraint, Expiries, Snapshot};

/// After this many waiting interactive calls have passed it, a bulk call goes as if it were one of them.
const MAX_OVERTAKES: u32 = 19;

/// Schedules one pool. `W` is whatever the driver needs to wake a waiting call.
#[derive(Debug)]
pub struct Scheduler<W> {
    settings: Settings,
    clock: Clock,
    roster: Roster,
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
            roster: Roster::default(),
            queue: Queue::new(),
            in_flight: 0,
            places: 0,
            overtakes: 0,
        }
    }

    /// Keeps every budget, bench and waiting call.
    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
        self.roster.set_limits(settings.limits);
    }

    /// A client id that was added before gets its old id back, with its budgets and its bench.
    pub fn add(&mut self, client_id: &str, standing: Standing) -> CredentialId {
        self.roster
            .add(Affinity::of(client_id), self.settings.limits, standing)
    }

    /// Its calls in flight finish as usual.
    pub fn remove(&mut self, credential: CredentialId) {
        self.roster.change(credential).removed = true;
    }

    pub fn set_standing(&mut self, credential: CredentialId, standing: Standing) {
        self.roster.change(credential).standing = standing;
    }

    pub fn set_share(&mut self, credential: CredentialId, share: Share) {
        self.roster.change(credential).share = share;
    }

    /// Its budgets may be spent already, so a few calls go ahead and read the headers.
    pub fn scout(&mut self, credential: CredentialId) {
        self.roster.change(credential).scout();
    }

    /// Never shortens a bench.
    pub fn bench(&mut self, credential: CredentialId, until: Instant) {
        self.roster
            .change(credential)
            .bench(self.clock.seconds(until));
    }

    /// Counts a request that is sent without a grant, such as a probe.
    pub fn spend(&mut self, now: Instant, credential: CredentialId) {
        self.roster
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
            && let Some(credential) = self.choose(now, affinity, Claim::Ordinary(priority))
        {
            return Admission::Granted(self.grant(now, credential, priority, place));
        }
        if let Some(deadline) = request.deadline {
            if self.is_hopeless(now, deadline) {
                return Admission::Refused(self.give_up(now));
            }
            if !request.replay && self.queue.with_deadline() >= self.settings.max_queue {
                return Admission::Refused(Refusal {
                    reason: Reason::QueueFull,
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
    pub fn cancel(&mut self, ticket: Ticket) -> Option<W> {
        self.queue.remove(ticket)
    }

    /// The next waiting call whose wait is over.
    pub fn poll(&mut self, now: Instant) -> Option<(W, Result<Grant, Refusal>)> {
        let now = self.clock.seconds(now);
        if let Some((priority, rules)) = self.next_class()
            && let Some((ticket, affinity)) = self.queue.next(priority)
            && let Some(credential) = self.choose(now, affinity, Claim::Ordinary(rules))
        {
            return self.serve(now, ticket, credential);
        }
        let (ticket, affinity, deadline) = self.queue.most_pressed()?;
        if self.clock.seconds(deadline) <= now {
            if self.may_jump(ticket)
                && let Some(credential) =
                    self.choose(now, affinity, Claim::Overdue(ticket.priority))
            {
                return self.serve(now, ticket, credential);
            }
        } else if !self.is_hopeless(now, deadline) {
            return None;
        }
        Some((self.queue.remove(ticket)?, Err(self.give_up(now))))
    }

    /// When to poll again, once [`Self::poll`] has returned `None`, if nothing happens before.
    pub fn next_wakeup(&self) -> Option<Instant> {
        let (_, rules) = self.next_class()?;
        let opening = self
            .clock
            .instant(self.roster.next_opening(rules))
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
        self.roster.change(grant.credential).settle(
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
        let credential = self.roster.change(grant.credential);
        if let Some(departure) = &grant.departure {
            credential.withdraw(grant.priority, departure);
        }
        credential.free_slot(grant.priority);
        self.in_flight -= 1;
    }

    pub fn snapshot(&mut self, now: Instant) -> Snapshot {
        let class = self.next_class();
        let rules = class.map_or(Interactive, |(_, rules)| rules);
        let credentials = self.roster.snapshot(self.clock.seconds(now), rules);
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
        self.roster
            .change(credential)
            .expiries(self.clock.seconds(now))
    }

    fn is_full(&self) -> bool {
        self.settings
            .max_in_flight
            .is_some_and(|max| self.in_flight >= max)
    }

    fn choose(&mut self, now: Seconds, affinity: Affinity, claim: Claim) -> Option<CredentialId> {
        if self.is_full() {
            return None;
        }
        self.roster.choose(now, affinity, claim)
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
    fn may_jump(&self, ticket: Ticket) -> bool {
        let outranked = ticket.priority == Bulk && self.queue.len(Interactive) > 0;
        let in_turn = || {
            self.queue
                .next(ticket.priority)
                .is_some_and(|(next, _)| next == ticket)
        };
        !outranked && (self.settings.discipline == Discipline::EvenShares || in_turn())
    }

    fn serve(
        &mut self,
        now: Seconds,
        ticket: Ticket,
        credential: CredentialId,
    ) -> Option<(W, Result<Grant, Refusal>)> {
        let waiter = self.queue.serve(ticket)?;
        let overtaking = ticket.priority == Interactive && self.queue.len(Bulk) > 0;
        self.overtakes = if overtaking {
            self.overtakes.saturating_add(1)
        } else {
            0
        };
        Some((
            waiter,
            Ok(self.grant(now, credential, ticket.priority, ticket.place)),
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
        let departure = Some(self.roster.change(credential).start(now, priority));
        Grant {
            credential,
            place,
            priority,
            departure,
        }
    }

    fn is_hopeless(&mut self, now: Seconds, deadline: Instant) -> bool {
        let deadline = self.clock.seconds(deadline);
        self.roster
            .prospects(now, self.clock)
            .all(|soonest| soonest > deadline)
    }

    fn give_up(&mut self, now: Seconds) -> Refusal {
        let mut soonest = self.roster.prospects(now, self.clock).fold(NEVER, f64::min);
        if soonest == NEVER {
            let probes = self
                .roster
                .standings()
                .filter_map(|standing| match standing {
                    Standing::Out { next_probe } => Some(next_probe),
                    Standing::Ready | Standing::Pending { .. } => None,
                });
            soonest = probes.min().map_or(now, |probe| self.clock.seconds(probe));
        }
        let any_ready = self
            .roster
            .standings()
            .any(|standing| standing == Standing::Ready);
        Refusal {
            reason: if any_ready {
                Reason::QueueTimeout
            } else {
                Reason::NoCredential
            },
            retry_after: duration((soonest - now).max(1.0)),
        }
    }
}
