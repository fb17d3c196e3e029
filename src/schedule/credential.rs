//! One credential: its slots, its two budgets, its bench and the state of its token.

use super::budget::{Budget, Terms, Urgency};
use super::call::Departure;
use super::clock::{ALREADY, Clock, NEVER, Seconds, duration};
use super::credential_id::{CredentialId, TokenState};
use super::execution::Execution;
use super::limits::{Cause, Feedback, Learned, Lesson, Limits, Share};
use super::log::Expiries;
use super::priority::Priority;
use super::requests::Requests;
use super::snapshot::{Constraint, CredentialSnapshot, Usage};
use super::supply::Supply;

/// Slots kept for chance peaks in interactive calls, in standard deviations.
const PEAK_SLOTS: f64 = 4.0;
/// How many calls go ahead to read the budget headers, and how long the rest wait for them.
const SCOUTS: u32 = 2;
const SCOUTING: Seconds = 1.0;

#[derive(Debug)]
pub(super) struct Credential {
    /// A removed credential keeps its history, in case it is added again.
    pub removed: bool,
    pub token_state: TokenState,
    pub share: Share,
    pub limits: Limits,
    benched_until: Seconds,
    /// Whether an earlier process used it.
    restarted: bool,
    /// Answers that are still awaited before more calls may go, and until when.
    scouts: u32,
    scouting_until: Seconds,
    /// Slots left to an earlier process, and until when.
    held_slots: (u32, Seconds),
    learned_slots: Lesson<u32>,
    in_flight: [u32; 2],
    unanswered: [u32; 2],
    requests: Requests,
    execution: Execution,
}

impl Credential {
    pub fn new(id: CredentialId, limits: Limits) -> Self {
        // Multiples of the golden ratio spread evenly, however many there are.
        let stagger = (id.0 as f64 * std::f64::consts::GOLDEN_RATIO).fract();
        Self {
            removed: false,
            token_state: TokenState::Ready,
            share: Share::WHOLE,
            limits,
            benched_until: ALREADY,
            restarted: false,
            scouts: 0,
            scouting_until: NEVER,
            held_slots: (0, ALREADY),
            learned_slots: Lesson::default(),
            in_flight: [0; 2],
            unanswered: [0; 2],
            requests: Requests::new(stagger),
            execution: Execution::new(stagger),
        }
    }

    fn advance(&mut self, now: Seconds) {
        self.requests.advance(now, &self.limits);
        self.execution
            .budget
            .log
            .slide(now, self.requests.budget.log.window());
    }

    fn terms(&mut self, now: Seconds) -> (Terms, Terms) {
        self.advance(now);
        (
            self.requests
                .terms(now, self.share.requests, self.unanswered),
            self.execution
                .terms(now, &self.limits, self.share, self.unanswered),
        )
    }

    pub fn taken_slots(&self, now: Seconds) -> u32 {
        let (held, until) = self.held_slots;
        self.in_flight()
            .saturating_add(if now < until { held } else { 0 })
    }

    fn in_flight(&self) -> u32 {
        self.in_flight.iter().sum()
    }

    fn slots(&self, now: Seconds) -> u32 {
        let configured = self.limits.concurrency;
        let own = self.share.slots.min(configured);
        match self.learned_slots.get(now) {
            Some(learned) if learned < configured && own > 0 => {
                let scaled = u64::from(own) * u64::from(learned) / u64::from(configured);
                (scaled as u32).max(1)
            }
            _ => own,
        }
    }

    /// The free slots that bulk work leaves to interactive calls: what the recent ones would occupy at a peak.
    fn reserved_slots(&self, now: Seconds) -> u32 {
        let usual = self.requests.budget.interactive_rate(now)
            * self.execution.usual_latency(Priority::Interactive);
        let peak = (usual + PEAK_SLOTS * usual.sqrt()).round() as u32;
        peak.min(self.slots(now) / 2)
            .saturating_sub(self.in_flight[Priority::Interactive])
    }

    /// What keeps a call from going now, and when to ask again if nothing else happens.
    pub fn obstacle(&mut self, now: Seconds, urgency: Urgency) -> Option<(Constraint, Seconds)> {
        if self.removed || self.token_state != TokenState::Ready {
            return Some((Constraint::Token, NEVER));
        }
        if now < self.benched_until {
            return Some((Constraint::Bench, self.benched_until));
        }
        let free = self.slots(now).saturating_sub(self.in_flight());
        if free == 0 {
            return Some((Constraint::Slots, NEVER));
        }
        if self.taken_slots(now) >= self.slots(now) {
            return Some((Constraint::Slots, self.held_slots.1));
        }
        if (1..=self.in_flight()).contains(&self.scouts) && now < self.scouting_until {
            return Some((Constraint::Slots, self.scouting_until));
        }
        let (requests, execution) = self.terms(now);
        // At most half are reserved, so a call is in flight, and its end brings another look.
        if urgency.priority() == Priority::Bulk && free <= self.reserved_slots(now) {
            return Some((Constraint::Slots, NEVER));
        }
        let requests = self.requests.budget.opening(now, &requests, urgency);
        let execution = self.execution.budget.opening(now, &execution, urgency);
        let (constraint, until) = if requests >= execution {
            (Constraint::Requests, requests)
        } else {
            (Constraint::Execution, execution)
        };
        (now < until).then_some((constraint, until))
    }

    /// The soonest that any call could go, however well things turn out.
    pub fn soonest(&mut self, now: Seconds, clock: Clock) -> Seconds {
        let token = match self.token_state {
            _ if self.removed => return NEVER,
            TokenState::Out { .. } => return NEVER,
            TokenState::Pending {
                not_before: Some(at),
            } => clock.seconds(at),
            TokenState::Pending { not_before: None } | TokenState::Ready => ALREADY,
        };
        let (requests, execution) = self.terms(now);
        // An answer can raise an estimated limit, and a share can grow.
        let budgets = if self.in_flight() == 0 && self.share == Share::WHOLE {
            let time = self
                .execution
                .budget
                .room_under(now, &execution, execution.limit);
            time.max(
                self.requests
                    .budget
                    .room_under(now, &requests, requests.limit),
            )
        } else {
            self.requests
                .budget
                .room_under(now, &requests, self.requests.cap())
        };
        token.max(self.benched_until).max(budgets)
    }

    pub fn start(&mut self, now: Seconds, priority: Priority) -> Departure {
        self.scouting_until = self.scouting_until.min(now + SCOUTING);
        self.in_flight[priority] += 1;
        self.unanswered[priority] += 1;
        self.requests.budget.start(now, priority, 1.0);
        self.execution.start(now, priority);
        Departure {
            at: now,
            usual_latency: self.execution.usual_latency(priority),
            requests: self.requests.budget.log.mark(),
        }
    }

    /// For an interactive request that was started as a bulk one.
    pub fn expect_interactive(&mut self, now: Seconds) {
        let latency = self.execution.usual_latency(Priority::Bulk);
        self.requests.budget.expect_interactive(now, 1.0);
        self.execution.budget.expect_interactive(now, latency);
    }

    /// Its whole budget of requests, of which this replica may have a part, and the window.
    pub fn request_budget(&mut self, now: Seconds) -> (f64, Seconds) {
        self.advance(now);
        (self.requests.cap(), self.requests.budget.log.window())
    }

    pub fn supply(&mut self, now: Seconds) -> Supply {
        if self.token_state != TokenState::Ready || now < self.benched_until {
            return Supply::default();
        }
        let (requests, execution) = self.terms(now);
        let lasting = |budget: &Budget, terms: &Terms| {
            (budget.lasting_rate(now, terms, terms.limit) - terms.rivals.rate).max(0.0)
        };
        Supply {
            steady_requests: requests.limit / self.requests.budget.log.window(),
            requests: lasting(&self.requests.budget, &requests),
            execution: lasting(&self.execution.budget, &execution),
            execution_limit: execution.limit,
            execution_used: self.execution.budget.used(&execution),
            interactive_latency: self.execution.usual_latency(Priority::Interactive),
        }
    }

    /// Stops expecting an answer, and spends nothing.
    pub fn withdraw(&mut self, priority: Priority, departure: &Departure) {
        self.unanswered[priority] -= 1;
        self.execution.stop(priority, departure);
    }

    /// Enters a call in the budgets and learns from its answer.
    pub fn settle(
        &mut self,
        now: Seconds,
        priority: Priority,
        departure: &Departure,
        feedback: Feedback,
    ) -> Option<Learned> {
        self.advance(now);
        self.withdraw(priority, departure);
        self.scouts = self.scouts.saturating_sub(1);
        self.requests.record(now, priority, departure);
        // The headers can show a full budget during throttling, so a 429's are not read.
        if let Some(throttle) = feedback.throttle {
            self.bench(now + throttle.retry_after.as_secs_f64());
            return self.learn(now, departure, throttle.cause);
        }
        let unanswered = self.unanswered.iter().sum();
        self.execution.record(now, priority, departure, unanswered);
        if let Some(remaining) = feedback.remaining_requests {
            self.requests
                .read(now, self.share.requests, remaining, departure, unanswered);
        }
        if let Some(remaining) = feedback.remaining_execution {
            let lag = self.requests.header_lag();
            self.execution
                .read(now, self.share.execution, remaining, unanswered, lag);
        }
        None
    }

    fn learn(&mut self, now: Seconds, departure: &Departure, cause: Cause) -> Option<Learned> {
        match cause {
            Cause::Concurrency { limit } => {
                let limit = limit.filter(|limit| (1..self.limits.concurrency).contains(limit))?;
                self.learned_slots
                    .learn(now, limit)
                    .then_some(Learned::Concurrency(limit))
            }
            Cause::Requests { limit, window } => {
                self.requests.learn(now, &self.limits, limit, window)
            }
            Cause::ExecutionTime { limit, window } => {
                let share = self.share.execution;
                self.execution
                    .learn(now, departure, share, self.restarted, limit, window)
            }
            Cause::User | Cause::Environment => None,
        }
    }

    pub fn free_slot(&mut self, priority: Priority) {
        self.in_flight[priority] -= 1;
    }

    pub fn spend(&mut self, now: Seconds) {
        self.advance(now);
        self.requests.record_unseen(now);
    }

    pub fn scout(&mut self) {
        self.restarted = true;
        (self.scouts, self.scouting_until) = (SCOUTS, NEVER);
    }

    pub fn hold_slots(&mut self, slots: u32, until: Seconds) {
        self.held_slots = (slots, until);
    }

    pub fn bench(&mut self, until: Seconds) {
        self.benched_until = self.benched_until.max(until);
    }

    pub fn expiries(&mut self, now: Seconds) -> [Expiries; 2] {
        self.advance(now);
        [&self.requests.budget, &self.execution.budget].map(|it| it.log.expiries_from(now))
    }

    pub fn snapshot(
        &mut self,
        now: Seconds,
        id: CredentialId,
        priority: Priority,
    ) -> CredentialSnapshot {
        let (requests, execution) = self.terms(now);
        CredentialSnapshot {
            id,
            token_state: self.token_state,
            benched_for: (now < self.benched_until).then(|| duration(self.benched_until - now)),
            share: self.share,
            in_flight: self.in_flight(),
            slots: self.slots(now),
            concurrency: (self.learned_slots.get(now).unwrap_or(u32::MAX))
                .min(self.limits.concurrency),
            window: duration(self.requests.budget.log.window()),
            requests: Usage::of(&self.requests.budget, &requests, self.requests.cap()),
            execution: Usage::of(
                &self.execution.budget,
                &execution,
                execution.limit / self.share.execution,
            ),
            constraint: self
                .obstacle(now, Urgency::Ordinary(priority))
                .map(|(constraint, _)| constraint),
        }
    }
}
