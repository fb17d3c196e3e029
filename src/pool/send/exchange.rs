//! One call's way through a pool: its turns, its attempts and the decisions between them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use http::{HeaderName, HeaderValue, header};

use super::attempt::{Attempt, Attempted};
use super::detach::run_to_end;
use super::failure::Failure;
use super::replay::{Action, AttemptResult, Circumstances, Tries};
use super::reservation::Reservation;
use super::serial::Slot;
use crate::config::PoolConfig;
use crate::dataverse::retry_after;
use crate::pool::call::{Call, Patience, StreamedAnswer};
use crate::pool::credentials::credential::{Access, HeldToken};
use crate::pool::handle::Pool;
use crate::pool::metrics::ReplayReason;
use crate::pool::upstream::{PooledConnection, Upstream};
use crate::schedule::{Affinity, Denial, DenialReason, Place, Request};
use crate::wire::{Code, Problem, Repeat, root_cause};

const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
/// What a caller is told to wait when the upstream has named no time.
const COME_BACK: Duration = Duration::from_secs(5);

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
    last_wait: Duration,
}

/// A slot, a token and an open connection. Dropping it gives them back unused.
pub struct Turn(Box<Attempt>, PooledConnection);

impl Turn {
    /// The settings under which the call would be sent, which a reload may have changed since it began to wait.
    pub fn config(&self) -> &PoolConfig {
        &self.0.reservation.upstream.config
    }
}

pub enum Step {
    Done(Result<StreamedAnswer, Failure>),
    /// Nothing was executed that must not run twice, and the call is worth another turn.
    Again,
}

impl Exchange {
    pub fn new(pool: Arc<Pool>, call: Call) -> Self {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let by_number = || Affinity::of(CALLS.fetch_add(1, Relaxed).to_be_bytes());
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
            last_wait: Duration::ZERO,
            call: call.into(),
            pool,
        }
    }

    /// Waits until the call can be sent. Nothing is sent yet, so the future can be dropped.
    pub async fn turn(&mut self) -> Result<Turn, Failure> {
        if let Some(time) = self.not_before {
            Box::pin(tokio::time::sleep_until(time.into())).await;
            self.not_before = None;
        }
        let (mut reservation, token) = self.reservation().await.map_err(Failure::NotExecuted)?;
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
        Ok(Turn(attempt.into(), connection))
    }

    async fn reservation(&mut self) -> Result<(Reservation, Option<Arc<HeldToken>>), Problem> {
        loop {
            let queued = Instant::now();
            let request = Request {
                affinity: self.affinity,
                caller: &self.call.caller,
                priority: self.call.priority,
                unmarked: self.call.unmarked,
                operations: self.call.operations,
                deadline: self.deadline,
                place: self.place,
                replay: self.place.is_some(),
            };
            let granted = self.pool.dispatcher.acquire(request).await;
            let now = Instant::now();
            self.last_wait = now - queued;
            self.pool.metrics.waited(self.call.priority, self.last_wait);
            let permit = granted?;
            self.place = Some(permit.place);

            // A reload or a refused token can overtake a grant. Then the call asks again.
            let setup = self.pool.setup.load();
            let Some(credential) = setup.credentials.get(&permit.credential) else {
                continue;
            };
            let token = match credential.access(now) {
                Access::Open => None,
                Access::Bearer(token) => Some(token),
                Access::Withdrawn => continue,
            };
            let reservation = Reservation {
                upstream: setup.upstream.clone(),
                credential: credential.clone(),
                serial: None,
                permit,
            };
            return Ok((reservation, token));
        }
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
                return Err(unreachable(&error));
            };
            Box::pin(tokio::time::sleep(self.history.pause(reason))).await;
        }
    }

    /// How long the scheduler kept the latest turn waiting.
    pub fn last_wait(&self) -> Duration {
        self.last_wait
    }

    /// Sends the call once. If the future is dropped, the attempt still runs to its end and keeps
    /// its slot, since the upstream is still working on it.
    pub async fn send(&mut self, turn: Turn) -> Step {
        let Attempted {
            outcome,
            mut answer,
            latency,
        } = run_to_end(turn.0.run(turn.1)).await;
        self.upstream_time += latency;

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
                Repeat::Never => Failure::OutcomeUnknown(silence),
            },
            (AttemptResult::NeverSent, _) => {
                unreachable("it closes each connection before a request")
            }
            _ => refused(DenialReason::NoCredential, COME_BACK),
        }
    }

    /// All the time since arrival that the upstream did not take counts as queueing.
    fn timing(&self) -> HeaderValue {
        let queue = self
            .arrived
            .elapsed()
            .saturating_sub(self.upstream_time)
            .as_micros();
        let upstream = self.upstream_time.as_micros();
        let timing = format!(
            "queue;dur={}.{}, upstream;dur={}.{}",
            queue / 1000,
            queue / 100 % 10,
            upstream / 1000,
            upstream / 100 % 10,
        );
        HeaderValue::try_from(timing).expect("digits and letters are a valid header")
    }
}

fn unreachable(cause: &str) -> Failure {
    let message = format!("the call was not sent, because the upstream is unreachable: {cause}");
    Failure::NotExecuted(
        Code::UpstreamUnreachable
            .because(message)
            .retry_after(COME_BACK),
    )
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        let problem = match denial.reason {
            DenialReason::QueueFull => {
                Code::QueueFull.because("the call was not executed: the pool's queue is full")
            }
            DenialReason::QueueTimeout => Code::QueueTimeout
                .because("the call was not executed: no credential is free within max_wait"),
            DenialReason::NoCredential => Code::NoCredential.because(
                "the call was not executed: no credential of the pool works; the gateway's log says why",
            ),
        };
        problem.retry_after(denial.retry_after)
    }
}

impl Pool {
    /// Sends the call, again if that is safe and useful, and returns the answer to relay.
    pub fn send(
        self: &Arc<Self>,
        call: Call,
    ) -> impl Future<Output = Result<StreamedAnswer, Failure>> + use<> {
        let mut exchange = self.exchange(call);
        async move {
            loop {
                let turn = exchange.turn().await?;
                if let Step::Done(result) = exchange.send(turn).await {
                    return result;
                }
            }
        }
    }

    /// The steps of [`Self::send`], for a sender that keeps a record between them.
    pub fn exchange(self: &Arc<Self>, call: Call) -> Exchange {
        Exchange::new(self.clone(), call)
    }
}
