//! The state machine that the driver talks to.

use std::time::{Duration, Instant};

use super::budget::Urgency;
use super::bulk::{BulkWindow, Loaders, ProbeResult};
use super::call::{
    Admission, Affinity, Denial, DenialReason, Grant, Place, QueueKey, Request, Shape,
};
use super::clock::{Clock, NEVER, Seconds, duration};
use super::credential_id::{CredentialId, TokenState};
use super::credentials::Credentials;
use super::lane::Lane;
use super::limits::{Discipline, Feedback, Learned, Settings, Share};
use super::log::Expiries;
use super::merge::{BatchEnd, Merging};
use super::priority::Priority::{self, Bulk, Interactive};
use super::queue::{Candidate, Queue};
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
    window: BulkWindow,
    loaders: Loaders,
    merging: Merging,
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
            window: BulkWindow::new(),
            loaders: Loaders::default(),
            merging: Merging::new(settings.longest_batch),
            in_flight: 0,
            places: 0,
            overtakes: 0,
        }
    }

    /// Schedulers that know the time since the Unix epoch measure the database at the same moments.
    pub fn set_unix_time(&mut self, now: Instant, unix_time: Duration) {
        self.window
            .set_unix_time(self.clock.seconds(now), unix_time.as_secs_f64());
    }

    /// Keeps every budget, bench and waiting call.
    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
        self.credentials.set_limits(settings.limits);
        self.merging.reconfigure(settings.longest_batch);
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

    /// Leaves some of its slots to calls that an earlier process may still have running.
    pub fn hold_slots(&mut self, credential: CredentialId, slots: u32, until: Instant) {
        self.credentials
            .change(credential)
            .hold_slots(slots, self.clock.seconds(until));
    }

    /// Never shortens a bench.
    pub fn bench(&mut self, credential: CredentialId, until: Instant) {
        self.credentials
            .change(credential)
            .bench(self.clock.seconds(until));
    }

    /// Counts a request that is sent without a grant, such as the check of a token.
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
        let call = self.candidate(now, &request);
        self.merging.advance(now, &mut self.credentials);
        if !request.replay {
            (self.merging).arrive(now, call.key.lane, &self.queue, &mut self.credentials);
        }
        let priority = request.priority;
        let first_in_line = self
            .queue
            .next(Interactive, |it| !self.is_held(it))
            .is_none()
            && (priority == Interactive || self.queue.len(Bulk) == 0);
        if first_in_line
            && !self.is_held(&call)
            && let Some(credential) = self.choose(now, call.affinity, self.urgency(&call, priority))
        {
            return Admission::Granted(self.grant(now, credential, call));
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
        self.queue.push(call, request.deadline, waiter());
        Admission::Queued(call.key)
    }

    /// `None` if [`Self::poll`] has already handed the waiter out.
    pub fn cancel(&mut self, key: QueueKey) -> Option<W> {
        self.queue.remove(key)
    }

    /// The next waiting call whose wait is over.
    pub fn poll(&mut self, now: Instant) -> Option<(W, Result<Grant, Denial>)> {
        let now = self.clock.seconds(now);
        self.merging.advance(now, &mut self.credentials);
        if let Some((call, rules)) = self.next_call() {
            if let Some(credential) = self.choose(now, call.affinity, self.urgency(&call, rules)) {
                return self.serve(now, call, credential);
            }
            if self.credentials.lack_requests() {
                self.merging.note_short_of_requests(now, &call);
            }
        }
        let (call, deadline) = self.queue.most_pressed()?;
        if self.clock.seconds(deadline) <= now {
            // Like pacing, the bulk window refuses nobody.
            let urgency = Urgency::Overdue(call.key.priority);
            if self.may_jump(call.key)
                && let Some(credential) = self.choose(now, call.affinity, urgency)
            {
                return self.serve(now, call, credential);
            }
        } else if !self.is_hopeless(now, deadline) {
            return None;
        }
        Some((self.queue.remove(call.key)?, Err(self.give_up(now))))
    }

    /// Whether a call that is submitted now should say if it is [`Mergeable`](super::Mergeable).
    pub fn may_merge(&self) -> bool {
        self.merging.is_near()
    }

    /// The waiting calls that are to share a grant which [`Self::poll`] has just returned.
    pub fn take_company(&mut self, grant: &mut Grant) -> Vec<(W, Place)> {
        let Some(request) = &mut grant.merged else {
            return Vec::new();
        };
        let company = self.merging.fill(request, &self.queue);
        if let Some(bulk) = &mut grant.bulk {
            bulk.operations = request.calls as usize;
        }
        let take = |key: QueueKey| Some((self.queue.remove(key)?, key.place));
        company.into_iter().filter_map(take).collect()
    }

    /// Notes that a request took `latency` for calls of these shapes, with answers of these sizes.
    pub fn learn_costs(&mut self, calls: &[(Shape, u64)], latency: Duration) {
        self.merging.learn(calls, latency.as_secs_f64());
    }

    /// A caller whose batches are refused, or lost again and again, is not merged for a while.
    pub fn batch_ended(&mut self, now: Instant, caller: &str, end: BatchEnd) {
        (self.merging).note_batch(self.clock.seconds(now), self.lane(caller), end);
    }

    /// A slot for a probe of the database's delay, if one is due. Report it to [`Self::probed`], and
    /// return the grant like any other.
    pub fn poll_probe(&mut self, now: Instant) -> Option<Grant> {
        let now = self.clock.seconds(now);
        let call = self.held_call()?;
        let priority = call.key.priority;
        let credential = self.choose(now, call.affinity, Urgency::Ordinary(priority))?;
        self.window.note_waiting(now);
        (self.window.next_probe() <= now).then(|| {
            self.window.start_probe(now);
            let place = self.take_place();
            self.take_slot(now, credential, priority, place)
        })
    }

    pub fn probed(&mut self, now: Instant, result: ProbeResult) {
        self.window.finish_probe(self.clock.seconds(now), result);
    }

    /// When to poll again, once both polls have returned `None`, if nothing happens before.
    pub fn next_wakeup(&self) -> Option<Instant> {
        let opening = |rules| self.credentials.next_opening(rules);
        let call = self.next_call().map(|(_, rules)| opening(rules));
        let probe = self.held_call();
        let probe = probe.map(|it| opening(it.key.priority).max(self.window.next_probe()));
        let merged = self.merging.obstacle(&self.queue).map(|(until, _)| until);
        let opening = [call, probe, merged]
            .into_iter()
            .flatten()
            .fold(NEVER, f64::min);
        let opening = self.clock.instant(opening).filter(|_| !self.is_full());
        let deadline = self.queue.most_pressed().map(|(_, deadline)| deadline);
        opening.into_iter().chain(deadline).min()
    }

    /// The head of the answer has arrived. The slot stays taken until [`Self::release`].
    pub fn answered(
        &mut self,
        now: Instant,
        grant: &mut Grant,
        feedback: Feedback,
    ) -> Option<Learned> {
        grant.served = feedback.throttle.is_none();
        if let Some(hint) = feedback.parallelism_hint {
            self.window.set_hint(hint);
        }
        self.settle(now, grant, feedback)
    }

    /// The upstream is done with the call, or it failed. It counts as spent either way.
    ///
    /// To replay it in its place, [`Self::submit`] it again before the next [`Self::poll`].
    pub fn release(&mut self, now: Instant, mut grant: Grant) {
        self.settle(now, &mut grant, Feedback::default());
        self.give_back(now, grant);
    }

    /// Frees the slot of a call that was never sent, and spends nothing.
    pub fn give_back(&mut self, now: Instant, grant: Grant) {
        let now = self.clock.seconds(now);
        let credential = self.credentials.change(grant.credential);
        if let Some(departure) = &grant.departure {
            credential.withdraw(grant.priority, departure);
        }
        credential.free_slot(grant.priority);
        self.in_flight -= 1;
        if let Some(lane) = grant.unmarked {
            let under_window = grant.bulk.is_some();
            self.loaders
                .finish(now, lane, under_window, &mut self.window);
        }
        if let Some(call) = grant.bulk {
            self.window.finish(now, call, grant.served);
        }
        if let Some(request) = grant.merged {
            self.merging.finish(now, request, grant.served);
        }
    }

    /// Whether bulk work has lately waited for nothing but the bulk window.
    pub fn waits_for_database(&self, now: Instant) -> bool {
        self.window.binds(self.clock.seconds(now))
    }

    /// The credentials that have calls in flight, with their number. An earlier process's count too.
    pub fn taken_slots(&self, now: Instant) -> impl Iterator<Item = (CredentialId, u32)> {
        self.credentials.taken_slots(self.clock.seconds(now))
    }

    pub fn snapshot(&mut self, now: Instant) -> Snapshot {
        let (next, held) = (self.next_call(), self.held_call());
        let waiting = (next.map(|(_, rules)| rules)).or(held.map(|it| it.key.priority));
        let rules = waiting.unwrap_or(Interactive);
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
        let has_room = credentials.iter().any(|each| each.constraint.is_none());
        let binding = match commonest {
            _ if self.is_full() => Some(Constraint::Slots),
            _ if held.is_some() && has_room => Some(Constraint::Database),
            commonest => commonest.filter(|&constraint| held_by(constraint) > 0),
        };
        Snapshot {
            binding: (waiting.and(binding)).or(self.merging.obstacle(&self.queue).map(|it| it.1)),
            bulk_window: self.settings.bulk_window.then(|| self.window.size()),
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

    /// Merging has a pace of its own, so its requests need only room in the budgets.
    fn urgency(&self, call: &Candidate, rules: Priority) -> Urgency {
        match self.merging.merges(call) {
            true => Urgency::Overdue(rules),
            false => Urgency::Ordinary(rules),
        }
    }

    fn lane(&self, caller: &str) -> Lane {
        match self.settings.discipline {
            Discipline::EvenShares => Lane::of(caller),
            Discipline::Fifo => Lane::default(),
        }
    }

    fn candidate(&mut self, now: Seconds, request: &Request) -> Candidate {
        let lane = self.lane(request.caller);
        Candidate {
            key: QueueKey {
                priority: request.priority,
                lane,
                place: request.place.unwrap_or_else(|| self.take_place()),
            },
            affinity: request.affinity,
            unmarked: self.settings.bulk_window
                && request.unmarked
                && request.priority == Interactive,
            operations: request.operations,
            mergeable: request.mergeable,
            since: now,
        }
    }

    fn is_under_window(&self, call: &Candidate) -> bool {
        match call.key.priority {
            Bulk => self.settings.bulk_window,
            Interactive => {
                call.unmarked && (self.loaders.contains(call.key.lane) || self.merging.merges(call))
            }
        }
    }

    /// Whether the bulk window, or the pace of merging, keeps the call from going now.
    fn is_held(&self, call: &Candidate) -> bool {
        self.window.is_full() && self.is_under_window(call) || self.merging.holds(call)
    }

    /// A waiting call that the bulk window holds back.
    fn held_call(&self) -> Option<Candidate> {
        if !self.window.is_full() {
            return None;
        }
        let is_held = |call: &Candidate| self.is_under_window(call) && !self.merging.holds(call);
        let held = |priority| self.queue.next(priority, is_held);
        held(Interactive).or_else(|| held(Bulk))
    }

    /// The call that is served next, and the priority whose rules let it in.
    fn next_call(&self) -> Option<(Candidate, Priority)> {
        let may_go = |call: &Candidate| !self.is_held(call);
        let fair = |call| match self.merging.merges(&call) {
            true => self.merging.most_deserving(call, &self.queue, may_go),
            false => call,
        };
        let interactive = self.queue.next(Interactive, may_go);
        let bulk = self.queue.next(Bulk, |it| !self.merging.holds(it));
        match (interactive.map(fair), bulk.filter(may_go).map(fair)) {
            (Some(other), Some(bulk)) if self.is_bulk_s_turn(&other) => Some((bulk, Interactive)),
            (Some(call), _) | (None, Some(call)) => Some((call, call.key.priority)),
            (None, None) => None,
        }
    }

    /// Whether a bulk call goes ahead of the interactive call `other`. Loaders are interactive to the
    /// budgets, but get no more than half of a window that bulk calls also wait on.
    fn is_bulk_s_turn(&self, other: &Candidate) -> bool {
        let last_place = self.window.in_flight() + 1 >= self.window.limit();
        let loaders_have_half = 2 * self.loaders.in_flight() > self.window.in_flight();
        self.overtakes >= MAX_OVERTAKES
            || last_place && loaders_have_half && self.is_under_window(other)
    }

    /// Whether an overdue call may go ahead of those whose turn it is.
    fn may_jump(&self, key: QueueKey) -> bool {
        let outranked = key.priority == Bulk
            && (self.queue.next(Interactive, |it| !self.is_held(it))).is_some();
        let in_turn = || {
            let next = self.queue.next(key.priority, |_| true);
            next.is_some_and(|next| next.key == key)
        };
        !outranked && (self.settings.discipline == Discipline::EvenShares || in_turn())
    }

    fn serve(
        &mut self,
        now: Seconds,
        call: Candidate,
        credential: CredentialId,
    ) -> Option<(W, Result<Grant, Denial>)> {
        let waiter = self.queue.serve(call.key)?;
        let overtaking = call.key.priority == Interactive && self.queue.len(Bulk) > 0;
        self.overtakes = if overtaking {
            self.overtakes.saturating_add(1)
        } else {
            0
        };
        Some((waiter, Ok(self.grant(now, credential, call))))
    }

    fn grant(&mut self, now: Seconds, credential: CredentialId, call: Candidate) -> Grant {
        let merged = self.merging.start(now, &call);
        let unmarked = (call.unmarked && merged.is_none()).then_some(call.key.lane);
        let under_window = match unmarked {
            Some(lane) => self.loaders.start(now, lane, &mut self.window),
            None => self.is_under_window(&call),
        };
        // To the budgets merged work is bulk work, so that other callers are not paced for it.
        let priority = merged.map_or(call.key.priority, |_| Bulk);
        if priority != call.key.priority {
            self.credentials.change(credential).expect_interactive(now);
        }
        Grant {
            bulk: under_window.then(|| self.window.start(now, call.operations)),
            unmarked,
            merged,
            ..self.take_slot(now, credential, priority, call.key.place)
        }
    }

    fn take_slot(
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
            bulk: None,
            unmarked: None,
            merged: None,
            served: false,
        }
    }

    fn settle(&mut self, now: Instant, grant: &mut Grant, feedback: Feedback) -> Option<Learned> {
        let departure = grant.departure.take()?;
        self.credentials.change(grant.credential).settle(
            self.clock.seconds(now),
            grant.priority,
            &departure,
            feedback,
        )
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
            let probes =
                self.credentials
                    .token_states()
                    .filter_map(|token_state| match token_state {
                        TokenState::Out { next_probe } => Some(next_probe),
                        TokenState::Ready | TokenState::Pending { .. } => None,
                    });
            soonest = probes.min().map_or(now, |probe| self.clock.seconds(probe));
        }
        let any_ready = self
            .credentials
            .token_states()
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
