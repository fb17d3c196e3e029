//! The slot of a serial pool, kept in the store so that it outlasts a crash and binds every replica.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::config::PoolConfig;
use crate::store::{ReplicaId, SlotHolder, SlotNames, SlotWatch, Store, Topic};
use crate::wire::{Code, Problem};

/// A call must leave this soon after it was recorded, or be recorded again.
const FIRST_GRACE: Duration = Duration::from_millis(250);
/// Covers for a lost signal, and keeps this replica's place in line.
const POLL: Duration = Duration::from_millis(400);

const WATCH_EVERY: Duration = Duration::from_millis(100);

/// Dropping it frees the slot, unless a call was sent and got no whole answer. The upstream may then
/// still be working, and the slot stays taken until the call's `timeout` and `settle` have passed.
pub struct Slot {
    store: Store,
    names: SlotNames,
    holder: SlotHolder,
    hold: Duration,
    replica: Option<ReplicaId>,
    recorded: Instant,
    grace: Duration,
    unanswered: bool,
}

impl Slot {
    pub async fn take(
        store: &Store,
        pool: &PoolConfig,
        deadline: Option<Instant>,
    ) -> Result<Self, Problem> {
        let mut slot = Self {
            store: store.clone(),
            names: SlotNames::of(&pool.name, pool.url.as_str()),
            holder: SlotHolder::unique(),
            hold: pool.timeout.saturating_add(pool.settle),
            replica: None,
            recorded: Instant::now(),
            grace: FIRST_GRACE,
            unanswered: false,
        };
        let mut freed = store.subscribe(Topic::Slot);
        while let Err(taken_for) = slot.record().await? {
            let left = deadline.map_or(POLL, |at| at.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                let message =
                    "the call was not executed: an earlier call still holds the serial pool";
                return Err(Code::QueueTimeout.because(message).retry_after(taken_for));
            }
            let next_look = if taken_for.is_zero() {
                POLL
            } else {
                taken_for.min(POLL)
            };
            let _ = timeout(next_look.min(left), freed.changed()).await;
        }
        slot.replica = store.replica();
        Ok(slot)
    }

    /// Whether the call may leave now. If so, the slot is kept until [`Self::answered`].
    pub async fn depart(&mut self) -> bool {
        while self.recorded.elapsed() > self.grace {
            // Doubled, so that a slow store is not asked for ever.
            self.grace *= 2;
            let kept = matches!(self.record().await, Ok(Ok(())));
            if !kept || self.store.replica() != self.replica {
                return false;
            }
        }
        self.unanswered = true;
        true
    }

    /// The upstream is known not to be working on the call.
    pub fn answered(&mut self) {
        self.unanswered = false;
    }

    async fn record(&mut self) -> Result<Result<(), Duration>, Problem> {
        self.recorded = Instant::now();
        let hold = self.hold.saturating_add(self.grace);
        tokio::select! {
            biased;
            taken = self.store.take_slot(self.names.clone(), self.holder, hold) => taken.map_err(|_| Problem::store_unavailable()),
            () = self.store.unreachable() => Err(Problem::store_unavailable()),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.unanswered {
            self.store.free_slot(self.names.clone(), self.holder);
        }
    }
}

/// Frees the slots of calls that never ended, here or on a replica that is gone.
pub async fn free_lapsed_slots(store: Store, is_any_serial: impl Fn() -> bool) {
    let mut watch = SlotWatch::default();
    loop {
        if is_any_serial() && store.is_reachable() {
            // The store reports its own trouble.
            let _ = watch.free_lapsed(&store).await;
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}
