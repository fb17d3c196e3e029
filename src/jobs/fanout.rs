//! Running a split: reads a little ahead, packs what is ready, and keeps the pool busy with it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::batch_call::{BatchCall, BatchResult, ItemResult, Route};
use super::packing::Packing;
use super::plan::{ITEM_OVERHEAD, Order, Plan};
use super::probe::BatchProbe;
use super::reply::BufferedAnswer;
use super::request::Request;
use super::run::Run;
use super::sizing::Sizer;
use super::source::{Next, Shape, Source};
use crate::config::PoolKind;
use crate::dataverse::pack;
use crate::pool::Pool;
use crate::store::{Item, ItemState, OnError, Step, StoredBody};
use crate::wire::Target;

const READ_AHEAD_BYTES: usize = 4 << 20;
const IN_FLIGHT_BYTES: usize = 16 << 20;
/// So few of a split's calls wait in the pool's queue that a later job is never far behind, and each
/// is packed with fresh measurements.
const MOST_WAITING: usize = 8;
/// A longer wait for a turn, with slots free, shows that a budget binds.
const HELD_BACK: Duration = Duration::from_millis(10);
const UNSENT_A_STEP: usize = 512;
const FIRST_BATCH: usize = 10;
const FIRST_BULK: usize = 100;

/// Returns nothing if the run stopped first.
pub async fn run(run: &Arc<Run>, request: Request, input: StoredBody) -> Option<()> {
    let pool = run.pool()?;
    let config = pool.config();
    let shape = Shape::new(&request, config.clone()).ok()?;
    let in_order = config.is_serial() || request.pace.parallelism.is_some_and(|n| n.get() == 1);
    let order = if in_order {
        Order::Strict
    } else {
        Order::ByRecord
    };
    let packing = choose_packing(run, &request, &pool, &shape, order);
    let parallelism = request
        .pace
        .parallelism
        .map_or(pool.capacity(), |n| n.get() as usize);
    let counts = run.job.counts();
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
        route: Arc::new(Route { request, packing }),
        order,
        calls: JoinSet::new(),
        bytes_in_flight: 0,
        waiting: 0,
        turn_taken,
        turns,
        unsent: Vec::new(),
        barrier: None,
    };
    fanout.drive().await;
    Some(())
}

fn choose_packing(
    run: &Run,
    request: &Request,
    pool: &Pool,
    shape: &Shape,
    order: Order,
) -> Packing {
    if shape.bulk {
        return Packing::Bulk;
    }
    let config = pool.config();
    let batch = pack::batch_target(&request.target).and_then(|it| Target::parse(&it, &config).ok());
    let Some(batch) = batch.filter(|_| config.kind == PoolKind::Dataverse) else {
        return Packing::None;
    };
    let batch = Box::new(BatchProbe::new(request, &run.job.caller, pool, batch));
    match (order, run.job.on_error()) {
        (Order::ByRecord, OnError::Continue) => Packing::Batch(batch, pack::OnError::Continue),
        // The service would go on with the other batches in flight after an item has failed.
        (Order::ByRecord, OnError::Stop) if request.pace.batch_size.is_none() => Packing::None,
        // A batch that went on past a throttled item would put later items before it.
        _ => Packing::Batch(batch, pack::OnError::Stop),
    }
}

struct Fanout<'a> {
    run: &'a Arc<Run>,
    /// Until there is nothing more to read.
    source: Option<Source>,
    plan: Plan,
    sizer: Sizer,
    route: Arc<Route>,
    order: Order,
    calls: JoinSet<BatchResult>,
    bytes_in_flight: usize,
    /// Flights that have not had their turn.
    waiting: usize,
    turn_taken: mpsc::Sender<Duration>,
    turns: mpsc::Receiver<Duration>,
    unsent: Vec<Item>,
    /// An item that fails unsent and stops the split, once those before it have run.
    barrier: Option<Item>,
}

impl Fanout<'_> {
    async fn drive(&mut self) {
        loop {
            while self.launch().await.is_some() {}
            self.record_unsent().await;
            tokio::select! {
                biased;
                Some(waited) = self.turns.recv() => self.note_turn(waited),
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
        let parallelism = match (self.order, self.route.request.pace.parallelism) {
            (Order::Strict, _) => 1,
            (_, asked) => asked
                .map_or(usize::MAX, |n| n.get() as usize)
                .min(pool.capacity()),
        };
        let full = self.calls.len() >= parallelism.max(1)
            || self.waiting >= MOST_WAITING
            || self.bytes_in_flight >= IN_FLIGHT_BYTES;
        if full || self.run.stop.is_cancelled() {
            return None;
        }
        let size = match (&self.route.packing, self.route.request.pace.batch_size) {
            (Packing::None, _) => 1,
            (Packing::Batch(probe, pack::OnError::Stop), _) if probe.is_known_to_hide() => 1,
            (_, Some(size)) => size.get() as usize,
            (_, None) => self.sizer.size(),
        };
        self.read_ahead(size).await?;
        let pieces = self.plan.take(size);
        if pieces.is_empty() {
            return None;
        }
        let call = BatchCall::new(self.run.clone(), self.route.clone(), pool, pieces);
        self.bytes_in_flight += call.bytes;
        self.waiting += 1;
        self.calls.spawn(call.run(self.turn_taken.clone()));
        Some(())
    }

    async fn read_ahead(&mut self, wanted: usize) -> Option<()> {
        while self.plan.ready() < wanted
            && self.plan.waiting_bytes() < READ_AHEAD_BYTES
            && let Some(source) = &mut self.source
        {
            match source.next(self.run).await? {
                Next::SplitItem(piece) => self.plan.add(piece),
                Next::Broken(piece) => self.plan.add_broken(&piece),
                Next::End => self.source = None,
                Next::Unfit(index, problem) => {
                    let reply = BufferedAnswer::of(problem).await;
                    let item = self.run.ended(index, ItemState::Failed, &reply).await;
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
        let slots = self.run.pool().map_or(0, |pool| pool.capacity());
        let slots_free = self.calls.len().saturating_sub(self.waiting) < slots * 3 / 4;
        self.sizer.note_turn(slots_free && waited > HELD_BACK);
        self.waiting -= 1;
    }

    fn note_result(&mut self, result: BatchResult) {
        self.bytes_in_flight -= result.bytes;
        if let Some((took, answer_bytes)) = result.measured {
            self.sizer
                .note_answer(result.pieces.len(), took, answer_bytes);
        }
        let mut suspects = Vec::new();
        for (piece, fate) in result.pieces {
            match fate {
                ItemResult::Ended(state) => self.plan.finish(&piece, state == ItemState::Succeeded),
                ItemResult::Again => self.plan.put_back(piece),
                ItemResult::Suspect => suspects.push(piece),
            }
        }
        self.plan.divide(suspects);
    }
}
