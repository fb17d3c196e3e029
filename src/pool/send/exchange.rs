//! One call's way through a pool: its turns, its attempts and the decisions between them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body::Body as _;

use super::attempt::Attempt;
use super::detach::run_to_end;
use super::failure::{Failure, Silence};
use super::merge::describe::{Description, Sender, describe};
use super::merge::member::{Invitation, MemberResult, MemberTerms};
use super::merge::record_locks::RecordLock;
use super::refusals::{COME_BACK, refuse_if_paused, unreachable};
use super::replay::{Action, AttemptResult, Attempted, Circumstances, Tries};
use super::reservation::Reservation;
use super::serial::Slot;
use crate::config::PoolConfig;
use crate::dataverse::retry_after;
use crate::pool::call::{Call, Patience, StreamedAnswer};
use crate::pool::credentials::credential::HeldToken;
use crate::pool::dispatcher::Pass;
use crate::pool::handle::Pool;
use crate::pool::health::Symptom;
use crate::pool::metrics::ReplayReason;
use crate::pool::upstream::{PooledConnection, Upstream};
use crate::schedule::{Affinity, Denial, DenialReason, Place, Request, Shape};
use crate::wire::headers::trace_id;
use crate::wire::{Problem, Repeat, root_cause};

const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
/// What an answer that is still on its way is taken to weigh.
const STREAMED_BYTES: u64 = 256 << 10;

pub struct Exchange {
    pool: Arc<Pool>,
    call: Arc<Call>,
    affinity: Affinity,
    arrived: Instant,
    /// `None` for a job.
    deadline: Option<Instant>,
    place: Option<Place>,
    not_before: Option<Instant>,
    history: Tries,
    upstream_time: Duration,
    attempts: u32,
    last_status: Option<StatusCode>,
    last_wait: Duration,
    sender: Sender,
    /// Found out only while calls may be merged.
    description: Option<Description>,
    record_lock: Option<RecordLock>,
}

/// The right to send a call now. Dropping it gives that up, and spends nothing.
pub struct Turn(Way);

enum Way {
    /// A slot, a token and an open connection.
    Alone(Box<Attempt>, PooledConnection),
    Merged(Invitation, Shape, Arc<PoolConfig>),
}

impl Turn {
    /// The settings under which the call would be sent, which a reload may have changed since it began to wait.
    pub fn config(&self) -> &PoolConfig {
        match &self.0 {
            Way::Alone(attempt, _) => &attempt.reservation.upstream.config,
            Way::Merged(.., config) => config,
        }
    }
}

/// What a call has taken so far.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// All the time since its arrival that the upstream did not take.
    pub queue: Duration,
    pub upstream: Duration,
    pub attempts: u32,
}

pub enum Step {
    Done(Result<StreamedAnswer, Failure>),
    /// Nothing was executed that must not run twice, and the call is worth another turn.
    Again,
}

impl Exchange {
    fn new(pool: Arc<Pool>, call: Call, sender: Sender) -> Self {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let by_number = || Affinity::of_number(CALLS.fetch_add(1, Relaxed));
        let arrived = Instant::now();
        let max_wait = pool.setup.load().upstream.config.max_wait;
        Self {
            affinity: call.affinity.unwrap_or_else(by_number),
            arrived,
            deadline: (call.patience == Patience::Direct).then(|| arrived + max_wait),
            place: None,
            not_before: None,
            history: Tries::default(),
            upstream_time: Duration::ZERO,
            attempts: 0,
            last_status: None,
            last_wait: Duration::ZERO,
            sender,
            description: None,
            record_lock: None,
            call: call.into(),
            pool,
        }
    }

    /// Takes turns and sends until the call has its answer.
    pub async fn finish(&mut self) -> Result<StreamedAnswer, Failure> {
        loop {
            let turn = self.turn().await?;
            if let Step::Done(result) = self.send(turn).await {
                return result;
            }
        }
    }

    /// Waits until the call can be sent. Nothing is sent yet, so the future can be dropped.
    pub async fn turn(&mut self) -> Result<Turn, Failure> {
        if let Some(time) = self.not_before {
            Box::pin(tokio::time::sleep_until(time.into())).await;
            self.not_before = None;
        }
        let (reservation, token) = loop {
            refuse_if_paused(&self.pool.setup.load().upstream.config)?;
            let queued = Instant::now();
            let pass = self.pass().await;
            let now = Instant::now();
            self.last_wait = now - queued;
            self.pool.metrics.waited(self.call.priority, self.last_wait);
            let setup = self.pool.setup.load();
            refuse_if_paused(&setup.upstream.config)?;
            let pass = pass.inspect_err(|_| self.pool.metrics.refused());
            match pass.map_err(|denial| Failure::NotExecuted(denial.into()))? {
                Pass::Own(permit) => {
                    self.place = Some(permit.place);
                    if let Some(opened) = Reservation::open(&setup, permit, now) {
                        break opened;
                    }
                }
                Pass::Shared(invitation, merge) => {
                    self.place = Some(invitation.place);
                    if let Some(merge) = merge {
                        (self.pool.packer)(self.pool.clone(), *merge);
                    }
                    if let Some(shape) = self.shape() {
                        return Ok(Turn(Way::Merged(
                            invitation,
                            shape,
                            setup.upstream.config.clone(),
                        )));
                    }
                }
            }
        };
        self.prepare(reservation, token).await
    }

    async fn prepare(
        &mut self,
        mut reservation: Reservation,
        token: Option<Arc<HeldToken>>,
    ) -> Result<Turn, Failure> {
        let uri = reservation.upstream.uri(&self.call);
        let uri = uri.map_err(|error| Failure::NotExecuted(error.into()))?;
        // Before connecting: an idle connection can block a server that takes one at a time.
        if reservation.upstream.config.is_serial() {
            let slot = Slot::take(
                &self.pool.store,
                &reservation.upstream.config,
                self.deadline,
            );
            reservation.serial = Some(Box::pin(slot).await.map_err(Failure::NotExecuted)?.into());
        }
        let connection = self.connect(&reservation.upstream).await?;
        let attempt = Attempt {
            pool: self.pool.clone(),
            call: self.call.clone(),
            was_unauthorized: self.history.was_unauthorized,
            reservation,
            token,
            uri,
        };
        Ok(Turn(Way::Alone(attempt.into(), connection)))
    }

    async fn pass(&mut self) -> Result<Pass, Denial> {
        if self.pool.dispatcher.may_merge() || self.pool.record_locks.any() {
            Box::pin(self.prepare_to_merge()).await?;
        }
        let request = Request {
            affinity: self.affinity,
            caller: &self.call.caller,
            priority: self.call.priority,
            unmarked: self.call.unmarked,
            operations: self.call.operations,
            deadline: self.deadline,
            place: self.place,
            replay: self.place.is_some(),
            mergeable: (self.description)
                .filter(|it| it.record.is_none() || self.record_lock.is_some())
                .and_then(|it| it.mergeable),
        };
        self.pool.dispatcher.acquire(request).await
    }

    async fn prepare_to_merge(&mut self) -> Result<(), Denial> {
        let described = || describe(&self.call, self.sender, &self.pool.config());
        let description = self.description.get_or_insert_with(described);
        let Some(record) = description.record.filter(|_| self.record_lock.is_none()) else {
            return Ok(());
        };
        let lock = self.pool.record_locks.lock(&self.call, record);
        self.record_lock = Some(match self.deadline {
            None => lock.await,
            Some(deadline) => tokio::time::timeout_at(deadline.into(), lock)
                .await
                .or(Err(Denial {
                    reason: DenialReason::QueueTimeout,
                    retry_after: Duration::from_secs(1),
                }))?,
        });
        Ok(())
    }

    fn shape(&self) -> Option<Shape> {
        Some(self.description?.mergeable?.shape)
    }

    /// It keeps its record's lock until it leaves, so no later write gets ahead of it.
    fn stay_alone(&mut self) {
        self.description
            .iter_mut()
            .for_each(|it| it.mergeable = None);
    }

    /// The slot is kept between tries, so that no later call gets ahead in a serial pool.
    async fn connect(&mut self, upstream: &Upstream) -> Result<PooledConnection, Failure> {
        let (pool, outage) = (&*upstream.config.name, &upstream.transport.unreachable);
        loop {
            let error = match upstream.transport.connection().await {
                Ok(connection) => {
                    if let Some(failures) = outage.ended() {
                        tracing::info!(pool, failures, "the upstream is reachable again");
                    }
                    return Ok(connection);
                }
                Err(error) => root_cause(&*error).to_string(),
            };
            let Action::Replay(reason) = self.decide(AttemptResult::NeverSent) else {
                if let Some(failures) = outage.failed() {
                    tracing::warn!(pool, error, failures, "the upstream is unreachable");
                }
                self.pool.health.failed(Symptom::Unreachable, Repeat::Safe);
                return Err(unreachable(&error));
            };
            Box::pin(tokio::time::sleep(self.history.pause(reason))).await;
        }
    }

    /// How long the scheduler kept the latest turn waiting.
    pub fn last_wait(&self) -> Duration {
        self.last_wait
    }

    /// The status of the answer to the latest attempt.
    pub fn last_status(&self) -> Option<StatusCode> {
        self.last_status
    }

    /// Sends the call once. If the future is dropped, the attempt still runs to its end and keeps
    /// its slot, since the upstream is still working on it.
    pub async fn send(&mut self, turn: Turn) -> Step {
        let attempted = match turn.0 {
            Way::Alone(attempt, connection) => {
                self.record_lock = None;
                let attempted = run_to_end(attempt.run(connection)).await;
                self.learn_cost(&attempted);
                attempted
            }
            Way::Merged(invitation, shape, config) => {
                match Box::pin(self.join(invitation, shape, config)).await {
                    Some(attempted) => attempted,
                    None => return Step::Again,
                }
            }
        };
        let Attempted {
            outcome,
            mut answer,
            latency,
        } = attempted;
        self.upstream_time += latency;
        self.attempts += 1;
        self.last_status = answer.as_ref().map(StreamedAnswer::status);

        let action = self.decide(outcome);
        if let Action::Replay(reason) = action
            && self.schedule_replay(reason, answer.as_ref())
        {
            return Step::Again;
        }
        if let Some(answer) = &mut answer {
            answer.headers_mut().append(SERVER_TIMING, self.timing());
        }
        Step::Done(match (action, answer) {
            (Action::Relay | Action::Replay(_), Some(answer)) => Ok(answer),
            (_, answer) => Err(self.failure(outcome, answer)),
        })
    }

    /// `None` if the call did not run.
    async fn join(
        &mut self,
        invitation: Invitation,
        shape: Shape,
        config: Arc<PoolConfig>,
    ) -> Option<Attempted> {
        let terms = MemberTerms {
            config,
            was_unauthorized: self.history.was_unauthorized,
            _record: self.record_lock.clone(),
        };
        match invitation.join(self.call.clone(), shape, terms).await {
            MemberResult::NotSent => None,
            MemberResult::SendAlone => {
                self.stay_alone();
                None
            }
            MemberResult::Attempted(attempted) => {
                // This very call may be what broke the batch.
                if matches!(attempted.outcome, AttemptResult::Silent(_)) {
                    self.stay_alone();
                }
                Some(attempted)
            }
        }
    }

    fn learn_cost(&self, attempted: &Attempted) {
        if let Some(shape) = self.shape()
            && let (AttemptResult::Answered, Some(answer)) = (attempted.outcome, &attempted.answer)
        {
            // A small answer is here whole.
            let bytes = answer.body().size_hint().exact().unwrap_or(STREAMED_BYTES);
            (self.pool.dispatcher)
                .update(|s, _| s.learn_costs(&[(shape, bytes)], attempted.latency));
        }
    }

    fn decide(&mut self, outcome: AttemptResult) -> Action {
        let circumstances = Circumstances {
            repeat: self.call.repeat,
            past_max_wait: outcome == AttemptResult::Throttled
                && self.is_past_deadline(Instant::now()),
            credentials: self.pool.setup.load().credentials.len(),
        };
        let action = self.history.decide(outcome, circumstances);
        if let Action::Replay(reason) = action {
            self.pool.metrics.replayed(reason);
        }
        action
    }

    /// Declines if a 503 asks for a longer pause than the caller will wait.
    fn schedule_replay(&mut self, reason: ReplayReason, answer: Option<&StreamedAnswer>) -> bool {
        let asked = answer
            .map(StreamedAnswer::headers)
            .filter(|headers| {
                reason == ReplayReason::NoAnswer && headers.contains_key(header::RETRY_AFTER)
            })
            .map(|headers| retry_after(headers, SystemTime::now()));
        let pause = asked.unwrap_or_else(|| self.history.pause(reason));
        let due = Instant::now() + pause;
        self.not_before = (!pause.is_zero()).then_some(due);
        asked.is_none() || !self.is_past_deadline(due)
    }

    fn is_past_deadline(&self, time: Instant) -> bool {
        self.deadline.is_some_and(|deadline| time > deadline)
    }

    fn failure(&self, outcome: AttemptResult, answer: Option<StreamedAnswer>) -> Failure {
        let refused = |reason, retry_after| {
            Failure::NotExecuted(Problem::from(Denial {
                reason,
                retry_after,
            }))
        };
        match (outcome, answer) {
            (AttemptResult::PartlyExecuted, Some(answer)) => Failure::PartlyExecuted(answer.into()),
            (AttemptResult::Throttled, Some(answer)) => {
                let pause = retry_after(answer.headers(), SystemTime::now());
                refused(DenialReason::QueueTimeout, pause)
            }
            (AttemptResult::Silent(silence), _) => match self.call.repeat {
                Repeat::Safe => Failure::Unanswered(silence),
                Repeat::Never => {
                    self.log_unknown(silence);
                    Failure::OutcomeUnknown(silence)
                }
            },
            (AttemptResult::NeverSent, _) => {
                unreachable("it closes each connection before a request")
            }
            _ => refused(DenialReason::NoCredential, COME_BACK),
        }
    }

    /// A job logs its own, with its id.
    fn log_unknown(&self, silence: Silence) {
        if self.sender != Sender::Caller {
            return;
        }
        let (pool, call) = (self.pool.config(), &self.call);
        let path = call.target.as_str().split('?').next().unwrap_or_default();
        tracing::warn!(
            pool = &*pool.name,
            caller = &*call.caller,
            method = call.method.as_str(),
            path = format!("{}{path}", pool.prefix),
            trace_id = trace_id(&call.headers),
            %silence,
            "a write's outcome is unknown"
        );
    }

    pub fn effort(&self) -> Effort {
        Effort {
            queue: self.arrived.elapsed().saturating_sub(self.upstream_time),
            upstream: self.upstream_time,
            attempts: self.attempts,
        }
    }

    fn timing(&self) -> HeaderValue {
        let Effort {
            queue, upstream, ..
        } = self.effort();
        let mut timing = String::with_capacity(48);
        for (name, time) in [("queue;dur=", queue), (", upstream;dur=", upstream)] {
            let (mut digits, tenths) = (itoa::Buffer::new(), time.as_micros() as u64 / 100);
            timing.extend([name, digits.format(tenths / 10), "."]);
            timing += digits.format(tenths % 10);
        }
        HeaderValue::try_from(timing).expect("digits and letters are a valid header")
    }
}

impl Pool {
    /// Sends the call, again if that is safe and useful, and returns the answer to relay.
    pub fn send(
        self: &Arc<Self>,
        call: Call,
    ) -> impl Future<Output = Result<StreamedAnswer, Failure>> + use<> {
        let mut exchange = self.exchange(call, Sender::Caller);
        async move { exchange.finish().await }
    }

    /// The steps of [`Self::send`], for a sender that keeps a record between them.
    pub fn exchange(self: &Arc<Self>, call: Call, sender: Sender) -> Exchange {
        Exchange::new(self.clone(), call, sender)
    }
}
