//! Running a split: reads a little ahead, packs what is ready, and keeps the pool busy with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::batch_call::{BatchCall, BatchResult, ItemResult, Packing, Recipe, unnamed_stop};
use super::faults::Faults;
use super::plan::{ITEM_OVERHEAD, Order, Plan, SplitItem};
use super::shape::Shape;
use super::source::{Next, Source};
use crate::config::PoolConfig;
use crate::dataverse::Operation;
use crate::dataverse::pack::AfterFailure;
use crate::jobs::request::JobRequest;
use crate::jobs::run::handle::Run;
use crate::pack::{BatchProbe, Judge, Outcome, Sizer};
use crate::pool::Pool;
use crate::protocol::Protocol;
use crate::store::{Item, ItemState, OnError, Step, StoredBody};
use crate::wire::memory::{MemoryPermit, Use};
use crate::wire::{Payload, Repeat};

const READ_AHEAD_BYTES: usize = 4 << 20;
const IN_FLIGHT_BYTES: usize = 16 << 20;
/// What a split may hold while the memory budget is spent, so that each one moves.
const UNPAID_BYTES: usize = 512 << 10;
const PAID_STEP: usize = 64 << 10;
/// So few of a split's calls wait in the pool's queue that a later job is never far behind, and each
/// is packed with fresh measurements.
const MOST_WAITING: usize = 8;
/// A longer wait for a turn, with slots free, shows that a budget binds.
const HELD_BACK: Duration = Duration::from_millis(10);
const UNSENT_A_STEP: usize = 512;
const FIRST_BATCH: usize = 10;
const FIRST_BULK: usize = 100;
const TRIAL: Duration = Duration::from_millis(250);
const TRIAL_CALLS: usize = 4;

/// Returns nothing if the run stopped first.
pub async fn run(run: &Arc<Run>, request: JobRequest, input: StoredBody) -> Option<()> {
    let pool = run.pool()?;
    let config = pool.config();
    let protocol = Protocol::of(&config);
    let shape = Shape::new(&request, protocol).ok()?;
    let in_order = config.is_serial() || request.pace.parallelism.is_some_and(|n| n.get() == 1);
    let order = if in_order {
        Order::Strict
    } else {
        Order::ByRecord
    };
    let packing = choose_packing(run, &request, &config, &shape, order);
    if let Packing::Batch(probe, _) = &packing {
        confirm(run, probe, &pool, request.repeat).await?;
    }
    let parallelism = request
        .pace
        .parallelism
        .map_or(pool.capacity(), |n| n.get() as usize);
    let counts = run.counts();
    let item_bytes = ITEM_OVERHEAD + (input.size() / counts.total.max(1).unsigned_abs()) as usize;
    let at_once = (counts.pending as usize).min(IN_FLIGHT_BYTES / item_bytes);
    let spread = at_once.div_ceil(parallelism.clamp(1, pool.capacity().max(1)));
    let first = if shape.bulk { FIRST_BULK } else { FIRST_BATCH };
    let (turn_taken, turns) = mpsc::channel(MOST_WAITING);
    let mut fanout = Fanout {
        run,
        source: Some(Source::new(run, input, shape)),
        plan: Plan::new(order),
        sizer: Sizer::new(first, spread, config.timeout),
        recipe: Arc::new(Recipe {
            request,
            protocol,
            packing,
        }),
        order,
        calls: JoinSet::new(),
        bytes_in_flight: 0,
        memory: MemoryPermit::default(),
        waiting: 0,
        turn_taken,
        turns,
        unsent: Vec::new(),
        barrier: None,
        faults: Faults::default(),
        began: Instant::now(),
    };
    fanout.drive().await;
    Some(())
}

fn choose_packing(
    run: &Run,
    request: &JobRequest,
    pool: &PoolConfig,
    shape: &Shape,
    order: Order,
) -> Packing {
    if shape.bulk {
        return Packing::Bulk;
    }
    let protocol = Protocol::of(pool);
    let Some(batch) = protocol.batch_target(&request.target) else {
        return Packing::None;
    };
    let like = request.call(protocol, &run.job.caller, batch.clone(), Payload::default());
    let batch = Box::new(BatchProbe::new(like, pool, batch));
    match (order, run.job.on_error()) {
        (Order::ByRecord, OnError::Continue) => Packing::Batch(batch, AfterFailure::Continue),
        // The service would go on with the other batches in flight after an item has failed.
        (Order::ByRecord, OnError::Stop) if request.pace.batch_size.is_none() => Packing::None,
        // A batch that went on past a throttled item would put later items before it.
        _ => Packing::Batch(batch, AfterFailure::Stop),
    }
}

/// Settles the items of stopped batches that an earlier run had no time to probe for.
async fn confirm(run: &Run, probe: &BatchProbe, pool: &Arc<Pool>, repeat: Repeat) -> Option<()> {
    let indexes = run.read(|| run.store().unconfirmed_items(&run.job)).await?;
    if indexes.is_empty() {
        return Some(());
    }
    let lists_successes = run
        .stop
        .run_until_cancelled(probe.lists_successes(pool))
        .await?;
    let judge = Judge {
        protocol: Protocol::WebApi,
        operation: Operation::Packed,
        repeat,
    };
    for indexes in indexes.chunks(UNSENT_A_STEP) {
        let mut rows = Vec::new();
        for &index in indexes {
            rows.push(match unnamed_stop(judge) {
                Outcome::Unknown(answer) if !lists_successes => {
                    run.ended(index, ItemState::Unknown, &answer).await
                }
                _ => Item::unanswered(index, ItemState::Pending),
            });
        }
        run.record(Step::Unsent(rows.into())).await;
    }
    Some(())
}

struct Fanout<'a> {
    run: &'a Arc<Run>,
    /// Until there is nothing more to read.
    source: Option<Source>,
    plan: Plan,
    sizer: Sizer,
    recipe: Arc<Recipe>,
    order: Order,
    calls: JoinSet<BatchResult>,
    bytes_in_flight: usize,
    memory: MemoryPermit,
    /// Calls that have not had their turn.
    waiting: usize,
    turn_taken: mpsc::Sender<Duration>,
    turns: mpsc::Receiver<Duration>,
    unsent: Vec<Item>,
    /// An item that fails unsent and stops the split, once those before it have run.
    barrier: Option<Item>,
    faults: Faults,
    began: Instant,
}

impl Fanout<'_> {
    async fn drive(&mut self) {
        loop {
            while self.launch().await.is_some() {}
            self.record_unsent().await;
            tokio::select! {
                biased;
                Some(waited) = self.turns.recv() => self.note_turn(waited),
                () = sleep_until((self.began + TRIAL).into()), if self.is_on_trial() && !self.calls.is_empty() => {}
                result = self.calls.join_next() => match result {
                    Some(Ok(result)) => self.note_result(result),
                    Some(Err(panic)) => std::panic::resume_unwind(panic.into_panic()),
                    None => break,
                },
            }
        }
        if let Some(item) = self
            .barrier
            .take()
            .filter(|_| !self.run.stop.is_cancelled())
        {
            self.run.record(Step::Unsent([item].into())).await;
        }
    }

    /// Starts one more call, if there is room and anything to carry.
    async fn launch(&mut self) -> Option<()> {
        let pool = self.run.pool()?;
        let parallelism = match (self.order, self.recipe.request.pace.parallelism) {
            (Order::Strict, _) => 1,
            (_, asked) => asked
                .map_or(usize::MAX, |n| n.get() as usize)
                .min(pool.capacity()),
        };
        let full = self.calls.len() >= parallelism.max(1)
            || self.waiting >= MOST_WAITING
            || self.bytes_in_flight >= IN_FLIGHT_BYTES;
        // After a common fault, the calls in flight show whether it is everybody's.
        let waits_for_answers = (self.is_on_trial() && self.calls.len() >= TRIAL_CALLS)
            || (self.faults.standing().is_some() && !self.calls.is_empty());
        if full || waits_for_answers || self.run.stop.is_cancelled() {
            return None;
        }
        let size = match (&self.recipe.packing, self.recipe.request.pace.batch_size) {
            (Packing::None, _) => 1,
            (Packing::Batch(probe, AfterFailure::Stop), _) if probe.has_failed() => 1,
            (_, Some(size)) => size.get() as usize,
            (_, None) => self.sizer.size(),
        };
        self.read_ahead(size).await?;
        // A short pack would waste a request, when a call in flight is about to free memory.
        if self.plan.ready() < size && !self.pay_for_items() && !self.calls.is_empty() {
            return None;
        }
        let items = self.plan.take(size);
        if items.is_empty() {
            return None;
        }
        let items = self.without_doomed(items).await;
        if items.is_empty() {
            return Some(());
        }
        self.bytes_in_flight += items.iter().map(SplitItem::bytes).sum::<usize>();
        let call = BatchCall {
            run: self.run.clone(),
            recipe: self.recipe.clone(),
            pool,
            items,
        };
        self.waiting += 1;
        self.calls.spawn(call.run(self.turn_taken.clone()));
        Some(())
    }

    /// A bulk split sends only a few calls until it has an answer, which may be a fault of every row.
    fn is_on_trial(&self) -> bool {
        matches!(self.recipe.packing, Packing::Bulk)
            && !self.faults.has_seen_success()
            && self.began.elapsed() < TRIAL
    }

    /// Fails the items that a standing fault is sure to hit, and returns the others.
    async fn without_doomed(&mut self, items: Vec<SplitItem>) -> Vec<SplitItem> {
        let Some(fault) = self.faults.standing().cloned() else {
            return items;
        };
        let (doomed, others): (Vec<_>, _) = items
            .into_iter()
            .partition(|item| fault.blame.falls_on(item.body_in_memory()));
        for item in doomed {
            self.unsent.push(
                self.run
                    .ended(item.index, ItemState::Failed, &fault.answer)
                    .await,
            );
            self.plan.finish(&item, false);
        }
        self.record_unsent().await;
        others
    }

    /// Whether the budget covers the items that are held. Each is there twice once it is packed.
    fn pay_for_items(&mut self) -> bool {
        let owed = (self.plan.waiting_bytes() + self.bytes_in_flight).saturating_sub(UNPAID_BYTES);
        self.memory
            .try_resize(2 * owed.next_multiple_of(PAID_STEP), Use::ReadAhead)
    }

    async fn read_ahead(&mut self, wanted: usize) -> Option<()> {
        while self.plan.ready() < wanted
            && self.plan.waiting_bytes() < READ_AHEAD_BYTES
            && self.pay_for_items()
            && let Some(source) = &mut self.source
        {
            match source.next(self.run).await? {
                Next::Item(item) => self.plan.add(item),
                Next::Broken(item) => self.plan.add_broken(&item),
                Next::End => self.source = None,
                Next::Unfit(index, problem) => {
                    let item = self
                        .run
                        .ended(index, ItemState::Failed, &problem.into())
                        .await;
                    match self.run.job.on_error() {
                        OnError::Continue => self.unsent.push(item),
                        OnError::Stop => (self.barrier, self.source) = (Some(item), None),
                    }
                }
            }
            if self.unsent.len() + self.plan.skipped() >= UNSENT_A_STEP {
                self.record_unsent().await;
            }
        }
        Some(())
    }

    async fn record_unsent(&mut self) {
        let skipped = self.plan.take_skipped().into_iter();
        self.unsent
            .extend(skipped.map(|index| Item::unanswered(index, ItemState::Skipped)));
        for items in std::mem::take(&mut self.unsent).chunks(UNSENT_A_STEP) {
            self.run.record(Step::Unsent(items.into())).await;
        }
    }

    fn note_turn(&mut self, waited: Duration) {
        let running = self.calls.len().saturating_sub(self.waiting);
        // Larger packs do not help a split that waits for the database.
        let has_slots =
            |pool: Arc<Pool>| running < pool.capacity() * 3 / 4 && !pool.waits_for_database();
        let slots_free = self.run.pool().is_some_and(has_slots);
        self.sizer.note_turn(slots_free && waited > HELD_BACK);
        self.waiting -= 1;
    }

    fn note_result(&mut self, result: BatchResult) {
        self.bytes_in_flight -= result
            .items
            .iter()
            .map(|(item, _)| item.bytes())
            .sum::<usize>();
        let succeeded =
            |(_, result): &(_, _)| matches!(result, ItemResult::Ended(ItemState::Succeeded));
        self.faults
            .note(result.items.iter().any(succeeded), result.common_fault);
        if let Some((took, answer_bytes)) = result.measured {
            self.sizer
                .note_answer(result.items.len(), took, answer_bytes);
        }
        let mut halved = Vec::new();
        for (item, result) in result.items {
            match result {
                ItemResult::Ended(state) => self.plan.finish(&item, state == ItemState::Succeeded),
                ItemResult::Again => self.plan.put_back(item),
                ItemResult::Divide => halved.push(item),
            }
        }
        self.plan.divide(halved);
        self.pay_for_items();
    }
}
