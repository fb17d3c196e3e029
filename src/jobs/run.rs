//! One job in this replica's hands. Nothing is sent before it is recorded as being sent.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::reply::BufferedAnswer;
use super::request::Request;
use super::{Shared, fanout, single};
use crate::pool::{self, Call, Failure, Pool, StreamedAnswer, Turn};
use crate::store::{
    self, Claim, Counts, Item, ItemState, Job, JobState, Kind, Recording, Step, Store, StoredBody,
};
use crate::wire::Problem;

/// How long a job that this replica cannot run stays with it, so that it is not claimed in a tight loop.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(30);

pub struct Run {
    pub shared: Arc<Shared>,
    pub claim: Claim,
    /// As it stood when it was claimed.
    pub job: Job,
    /// Once cancelled, no further item starts; those in flight run to their end.
    pub stop: CancellationToken,
    progress: Mutex<(JobState, Counts)>,
}

pub enum Delivery {
    /// The items are recorded as being sent, and what came of them must be recorded too.
    Sent(Result<StreamedAnswer, Failure>),
    Unsent(Failure),
    Stopped,
}

impl Run {
    pub fn start(
        shared: &Arc<Shared>,
        claim: Claim,
        job: Job,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let run = Arc::new(Self {
            shared: shared.clone(),
            claim,
            progress: Mutex::new((job.state(), job.counts())),
            job,
            stop,
        });
        shared.runs.lock().insert(claim, Arc::downgrade(&run));
        shared.metrics.running.inc();
        run
    }

    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    pub fn progress(&self) -> (JobState, Counts) {
        *self.progress.lock()
    }

    /// Stops the run if the pool has left the configuration.
    pub fn pool(&self) -> Option<Arc<Pool>> {
        let pool = self.shared.pools.get(&self.job.pool);
        if pool.is_none() {
            self.stop.cancel();
        }
        pool
    }

    /// Runs a job from the queue to its end, or to a clean point and then back into the queue.
    pub async fn queued(self: Arc<Self>, request: &[u8], input: StoredBody) {
        match (Request::decode(request), self.job.kind) {
            (Some(request), Kind::Call) => _ = single::run(&self, &request, &input).await,
            (Some(request), Kind::Split) => _ = Box::pin(fanout::run(&self, request, input)).await,
            (None, _) => {
                error!(job = %self.job.id, "this version cannot read the job, and leaves it in the queue");
                self.pause(UNREADABLE_PAUSE).await;
            }
        }
        if self.progress().1.pending > 0 {
            self.record(Step::Release).await;
        }
    }

    /// Takes the call through the pool. `on_turn` hears how long it was queued.
    pub async fn deliver(
        &self,
        pool: &Arc<Pool>,
        call: Call,
        indexes: Arc<[u32]>,
        mut on_turn: impl FnMut(Duration),
    ) -> Delivery {
        let mut exchange = pool.exchange(call);
        loop {
            if !self.store().is_reachable() {
                return unrecordable();
            }
            let turn = match self.stop.run_until_cancelled(exchange.turn()).await {
                Some(Ok(turn)) if !self.stop.is_cancelled() => turn,
                Some(Err(failure)) => return Delivery::Unsent(failure),
                _ => return Delivery::Stopped,
            };
            on_turn(exchange.last_wait());
            match self.mark(turn, &indexes).await {
                Ok(Some(turn)) => {
                    if let pool::Step::Done(result) = exchange.send(turn).await {
                        return Delivery::Sent(result);
                    }
                }
                Ok(None) => {}
                Err(delivery) => return delivery,
            }
            let pending = |&index| Item::unanswered(index, ItemState::Pending);
            self.record(Step::Sent(indexes.iter().map(pending).collect()))
                .await;
        }
    }

    /// Records the items as being sent. Returns the turn unless that took too long to use it.
    async fn mark(&self, turn: Turn, indexes: &Arc<[u32]>) -> Result<Option<Turn>, Delivery> {
        let mut start = pin!(
            self.shared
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
        if matches!(&step, Step::Unsent(items) if items.iter().all(|it| it.state == ItemState::Pending))
        {
            return;
        }
        let store = self.store();
        let recording = store
            .persist(|| self.shared.writer.record(self.claim, step.clone()))
            .await;
        if self.note(recording.unwrap_or(Recording::Denied))
            && let Step::Sent(items) | Step::Unsent(items) = step
        {
            for alike in items.chunk_by(|a, b| a.state == b.state) {
                if alike[0].state != ItemState::Pending {
                    self.shared
                        .metrics
                        .ended(&self.job.pool, alike[0].state, alike.len());
                }
            }
        }
    }

    /// Returns whether the step was recorded.
    fn note(&self, recording: Recording) -> bool {
        let Recording::Recorded { state, counts } = recording else {
            self.stop.cancel();
            return false;
        };
        *self.progress.lock() = (state, counts);
        if counts.pending == 0 {
            self.shared.metrics.finished(&self.job.pool, state);
            if self.job.kind == Kind::Split {
                let Counts {
                    total,
                    failed,
                    unknown,
                    skipped,
                    ..
                } = counts;
                let (caller, state) = (&self.job.caller, state.as_str());
                info!(job = %self.job.id, caller, state, total, failed, unknown, skipped, "a split ended");
            }
        }
        true
    }

    /// The item with its reply in the store.
    pub async fn ended(&self, index: u32, state: ItemState, reply: &BufferedAnswer) -> Item {
        let kept = reply.keep(self.store(), self.claim, index).await;
        let answer =
            kept.inspect_err(|error| error!(job = %self.job.id, %error, "an answer is lost"));
        Item {
            index,
            state,
            answer: answer.ok(),
        }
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
        let mut runs = self.shared.runs.lock();
        // A job that was released can be claimed again before its first run is dropped.
        if runs
            .get(&self.claim)
            .is_some_and(|run| std::ptr::eq(run.as_ptr(), self))
        {
            runs.remove(&self.claim);
        }
        self.shared.metrics.running.dec();
    }
}

fn unrecordable() -> Delivery {
    Delivery::Unsent(Failure::NotExecuted(Problem::store_unavailable()))
}
