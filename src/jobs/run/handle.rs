//! One job in this replica's hands. Nothing is sent before it is recorded as being sent.

use std::ops::Deref;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error};

use super::last_error::LastError;
use super::outage::wait_out;
use crate::background::unless_panicked;
use crate::config::{Config, PoolConfig};
use crate::dataverse::Links;
use crate::jobs::context::{Context, Running};
use crate::jobs::needs::{Hold, Needs};
use crate::pool::{
    self, Call, Failure, Patience, Pool, Sender, StreamedAnswer, Trial, Turn, map_answer,
};
use crate::protocol::Protocol;
use crate::store::{self, Claim, Counts, Item, ItemState, Job, Kind, Recording, Step, Store};
use crate::wire::{Code, Problem, Repeat};

pub struct Run {
    pub context: Arc<Context>,
    pub last_error: LastError,
    running: Arc<Running>,
    counts: Mutex<Counts>,
    /// Unset for a call whose caller waits, which was checked as a direct call is.
    needs: OnceLock<Needs>,
    hold: OnceLock<Hold>,
}

impl Deref for Run {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

pub enum Delivery {
    /// The items are recorded as being sent, and what came of them must be recorded too.
    Sent(Result<StreamedAnswer, Failure>),
    Unsent(Failure),
    Stopped,
}

impl Run {
    pub fn new(
        context: &Arc<Context>,
        claim: Claim,
        job: Job,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let counts = Mutex::new(job.counts());
        let running = Arc::new(Running { claim, job, stop });
        context.add_running(&running);
        Arc::new(Self {
            context: context.clone(),
            last_error: LastError::default(),
            running,
            counts,
            needs: OnceLock::new(),
            hold: OnceLock::new(),
        })
    }

    /// Runs `work`, and ends the job if that panics.
    pub async fn guarding(&self, work: impl Future<Output = ()>) {
        if unless_panicked(work).await.is_none() {
            error!(job = %self.job.id, "a job's run has panicked; its calls in flight are unknown, and the rest is skipped");
            self.last_error
                .set("a fault of the gateway's own; see its log");
            self.record(Step::Abort).await;
        }
    }

    /// From now on, nothing is sent unless the configuration meets these.
    pub fn keep_to(&self, needs: Needs) -> &Needs {
        self.needs.get_or_init(|| needs)
    }

    /// Stops the run unless `config`, and the `pool` that a call would go to, meet the job's needs.
    pub fn may_send(&self, config: &Config, pool: Option<&PoolConfig>) -> bool {
        let Some(needs) = self.needs.get() else {
            return true;
        };
        let checked = needs.check(config, &self.job);
        let checked = checked.and_then(|()| pool.map_or(Ok(()), |pool| needs.check_url(pool)));
        if let Err(hold) = checked {
            self.hold.get_or_init(|| hold);
            self.stop.cancel();
        }
        checked.is_ok()
    }

    /// Gives back a job that has items left: to the queue, or to wait for a change of the configuration.
    pub async fn put_down(&self) {
        match (self.counts().pending, self.hold.get()) {
            (0, _) => {}
            (_, None) => self.record(Step::Release).await,
            (_, Some(hold)) => {
                debug!(job = %self.job.id, reason = %hold, "a job is held");
                self.record(Step::Hold).await;
                // A reload may have reviewed the held jobs just before this one joined them.
                if self.may_send(&self.context.config.load_full(), None) {
                    let _ = self.store().requeue([self.job.id].into()).await;
                }
            }
        }
    }

    /// Whether running an item again could do no harm, and is all that it takes to get its answer.
    pub fn only_reads(&self) -> bool {
        self.needs.get().is_some_and(|needs| !needs.demand.writes)
    }

    pub fn store(&self) -> &Store {
        &self.context.store
    }

    pub fn counts(&self) -> Counts {
        *self.counts.lock()
    }

    /// Stops the run if the pool has left the configuration.
    pub fn pool(&self) -> Option<Arc<Pool>> {
        let pool = self.context.pools.get(&self.job.pool);
        if pool.is_none() {
            self.stop.cancel();
        }
        pool
    }

    /// Takes the call through the pool. `on_turn` hears how long it was queued.
    pub async fn deliver(
        &self,
        pool: &Arc<Pool>,
        call: Call,
        public_base: &Arc<str>,
        indexes: Arc<[u32]>,
        mut on_turn: impl FnMut(Duration),
    ) -> Delivery {
        let (target, caller) = (call.target.clone(), call.caller.clone());
        let is_queued = call.patience == Patience::Job;
        let is_at_risk = is_queued && call.repeat == Repeat::Never;
        let sender = match self.job.kind {
            Kind::Call => Sender::Ticket,
            Kind::Split => Sender::Split,
        };
        let mut exchange = pool.exchange(call, sender);
        let may_send = |pool: Option<&PoolConfig>| self.may_send(&self.context.config.load(), pool);
        while may_send(None) {
            if !self.store().is_reachable() {
                return unrecordable();
            }
            let trial = match is_at_risk {
                true => self.stop.run_until_cancelled(wait_out(pool, &caller)).await,
                false => Some(None),
            };
            let Some(mut trial) = trial else { break };
            let turn = match self.stop.run_until_cancelled(exchange.turn()).await {
                // The outage began while the call was queued.
                Some(Ok(_)) if is_at_risk && trial.is_none() && pool.health.is_failing() => {
                    continue;
                }
                Some(Err(Failure::NotExecuted(it))) if it.code == Code::Paused && is_queued => {
                    self.stop.cancel();
                    break;
                }
                Some(Ok(turn)) if !self.stop.is_cancelled() && may_send(Some(turn.config())) => {
                    turn
                }
                Some(Err(failure)) => return Delivery::Unsent(failure),
                _ => break,
            };
            on_turn(exchange.last_wait());
            let (protocol, links) = (
                Protocol::of(turn.config()),
                Links::to_caller(turn.config().url.as_str(), public_base.clone()),
            );
            match self.mark(turn, &indexes).await {
                Ok(Some(turn)) => {
                    if let pool::Step::Done(result) = exchange.send(turn).await {
                        trial.iter_mut().for_each(Trial::was_sent);
                        return Delivery::Sent(map_answer(result, |answer| {
                            protocol.relink(answer, links, target.as_str())
                        }));
                    }
                }
                Ok(None) => {}
                Err(delivery) => return delivery,
            }
            if let Some(status) = exchange.last_status() {
                self.last_error.set(&status.to_string());
            }
            let pending = |&index| Item::unanswered(index, ItemState::Pending);
            self.record(Step::Sent(indexes.iter().map(pending).collect()))
                .await;
        }
        Delivery::Stopped
    }

    /// Records the items as being sent. Returns the turn unless that took too long to use it.
    async fn mark(&self, turn: Turn, indexes: &Arc<[u32]>) -> Result<Option<Turn>, Delivery> {
        let mut start = pin!(
            self.context
                .writer
                .record(self.claim, Step::Start(indexes.clone()))
        );
        let (recording, turn) = tokio::select! {
            biased;
            recording = &mut start => (recording, Some(turn)),
            () = self.store().unreachable() => {
                // Direct calls need the slot, and the recording may be an outage away.
                drop(turn);
                (start.await, None)
            }
        };
        if !self.note(recording.map_err(|_| unrecordable())?) {
            return Err(Delivery::Stopped);
        }
        // After a long pause the job may have a new owner, who takes these items for unknown.
        Ok(turn.filter(|_| self.store().holds_lease(self.claim.owner)))
    }

    /// Records a step, through any outage of the store.
    pub async fn record(&self, step: Step) {
        self.save_last_error().await;
        if self.note(self.persist(&step).await)
            && let Step::Sent(items) | Step::Unsent(items) = step
        {
            for alike in items.chunk_by(|a, b| a.state == b.state) {
                if !matches!(alike[0].state, ItemState::Pending | ItemState::Unconfirmed) {
                    self.context
                        .metrics
                        .ended(&self.job.pool, alike[0].state, alike.len());
                }
            }
        }
    }

    pub async fn save_last_error(&self) {
        if let Some(error) = self.last_error.take_unsaved() {
            self.persist(&Step::LastError(error)).await;
        }
    }

    async fn persist(&self, step: &Step) -> Recording {
        let write = || self.context.writer.record(self.claim, step.clone());
        self.store()
            .persist(write)
            .await
            .unwrap_or(Recording::Denied)
    }

    /// Returns whether the step was recorded.
    fn note(&self, recording: Recording) -> bool {
        let Recording::Recorded { state, counts } = recording else {
            self.stop.cancel();
            return false;
        };
        let newly_unknown = {
            let mut known = self.counts.lock();
            // The calls of a split may get here in another order than they were recorded in.
            if counts.pending > known.pending {
                return true;
            }
            counts.unknown - std::mem::replace(&mut *known, counts).unknown
        };
        if newly_unknown > 0 {
            self.context
                .log(&self.job)
                .unknown(newly_unknown.unsigned_abs());
        }
        if counts.pending == 0 {
            self.context.metrics.finished(&self.job.pool, state);
            self.context.log(&self.job).ended(state, counts);
        }
        true
    }

    /// Sleeps, unless the run stops first.
    pub async fn pause(&self, pause: Duration) {
        self.stop
            .run_until_cancelled(tokio::time::sleep(pause))
            .await;
    }

    /// Repeats a read through an outage of the store, unless the run stops first.
    pub async fn read<T, F: Future<Output = store::Result<T>>>(
        &self,
        read: impl FnMut() -> F,
    ) -> Option<T> {
        let read = self.stop.run_until_cancelled(self.store().persist(read));
        read.await?.ok()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.context.remove_running(&self.running);
    }
}

fn unrecordable() -> Delivery {
    Delivery::Unsent(Failure::NotExecuted(Problem::store_unavailable()))
}
