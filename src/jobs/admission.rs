//! Admits jobs and their answers against each caller's `backlog` and the room on the store's disk.
//!
//! Counting in the store takes as long as the queue is, so figures are kept here that only ever grow.
//! They are counted anew before they refuse anything.

use std::collections::HashMap;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use crate::config::BacklogLimit;
use crate::outage::Outage;
use crate::store::{self, ITEM_BYTES, Store};
use crate::wire::{Code, Disk, NoRoom, Portion, Problem};

/// A count that takes longer is not made for every refusal.
const QUICK_COUNT: Duration = Duration::from_millis(20);
/// Other replicas accept jobs too. This close to its `backlog`, a caller is counted for each job.
const NEAR: Usage = Usage {
    jobs: 100,
    input_bytes: 16 << 20,
    stored_bytes: 0,
};
/// How long answers wait for room, in case jobs are about to expire or the disk to be cleared.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(30);
const ASK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Unfinished ones, and the bytes of their inputs.
    pub jobs: u64,
    pub input_bytes: u64,
    /// Of finished jobs too, and of the answers still to come.
    pub stored_bytes: u64,
}

impl Usage {
    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            jobs: by(self.jobs, other.jobs),
            input_bytes: by(self.input_bytes, other.input_bytes),
            stored_bytes: by(self.stored_bytes, other.stored_bytes),
        }
    }

    fn check(self, limit: BacklogLimit) -> Result<(), Refusal> {
        if self.jobs > limit.jobs.into() {
            Err(Refusal::Jobs(limit))
        } else if self.input_bytes > limit.bytes.0 {
            Err(Refusal::Bytes(limit))
        } else {
            Ok(())
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the caller's `backlog` of {} unfinished jobs is full; nothing was sent", .0.jobs)]
    Jobs(BacklogLimit),
    #[error("the job does not fit the caller's `backlog` of {}; nothing was sent", .0.bytes)]
    Bytes(BacklogLimit),
    #[error("the job is larger than the caller's whole `backlog` of {}; nothing was sent", .0.bytes)]
    TooLarge(BacklogLimit),
    #[error(transparent)]
    Disk(#[from] NoRoom),
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Disk(no_room) => no_room.into(),
            // Only a change of the configuration makes it fit.
            Refusal::TooLarge(_) => Code::CallerLimit
                .because(refusal)
                .retry_after(Duration::from_hours(1)),
            backlog => Code::CallerLimit
                .because(backlog)
                .retry_after(Duration::from_secs(5)),
        }
    }
}

pub struct Admission {
    store: Store,
    ledger: Arc<Mutex<Ledger>>,
    counting: Semaphore,
    outage: Outage,
}

#[derive(Default)]
struct Ledger {
    accounts: HashMap<Arc<str>, Account>,
    /// Room that is promised, or may be in use, although the disk shows it as free.
    promised: u64,
    /// Room inside the store's file.
    reusable: u64,
    being_written: u64,
}

#[derive(Default)]
struct Account {
    written: Usage,
    being_written: Usage,
    /// When the last count began, and how long it took.
    counted: Option<(Instant, Duration)>,
    answers_wait_since: Option<Instant>,
}

/// Room for what is being written. To be dropped once that is done, or given up.
pub struct Admitted {
    ledger: Arc<Mutex<Ledger>>,
    caller: Arc<str>,
    usage: Usage,
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut ledger = self.ledger.lock();
        ledger.being_written -= self.usage.stored_bytes;
        ledger.promised += self.usage.stored_bytes;
        let account = ledger.account(&self.caller);
        account.being_written = account.being_written - self.usage;
        account.written = account.written + self.usage;
    }
}

impl Ledger {
    fn account(&mut self, caller: &Arc<str>) -> &mut Account {
        self.accounts.entry(caller.clone()).or_default()
    }

    fn room_on(&self, disk: Disk) -> Disk {
        let free = (disk.free + self.reusable).saturating_sub(self.promised + self.being_written);
        Disk { free, ..disk }
    }
}

impl Admission {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            ledger: Arc::default(),
            counting: Semaphore::new(1),
            outage: Outage::new(),
        }
    }

    pub async fn admit_job(
        &self,
        caller: &Arc<str>,
        usage: Usage,
        limit: BacklogLimit,
    ) -> Result<Admitted, Refusal> {
        if usage.input_bytes > limit.bytes.0 {
            return Err(Refusal::TooLarge(limit));
        }
        if self.is_due(caller, usage, limit) {
            self.count(caller).await;
        }
        self.admit(caller, usage, Some(limit), Portion::NewWork)
            .await
    }

    /// Room for the items of a job that has its place in the backlog already.
    pub async fn admit_items(&self, caller: &Arc<str>, items: u32) -> Result<Admitted, Refusal> {
        let usage = Usage {
            stored_bytes: u64::from(items) * ITEM_BYTES,
            ..Usage::default()
        };
        self.admit(caller, usage, None, Portion::NewWork).await
    }

    /// Waits a while for room, but only once for all the answers of a shortage.
    pub async fn admit_answers(&self, caller: &Arc<str>, bytes: u64) -> Result<Admitted, Refusal> {
        let usage = Usage {
            stored_bytes: bytes,
            ..Usage::default()
        };
        if self.ledger.lock().account(caller).counted.is_none() && !self.store.is_shared() {
            self.count(caller).await;
        }
        loop {
            let admitted = self.admit(caller, usage, None, Portion::AcceptedWork).await;
            let waited = {
                let mut ledger = self.ledger.lock();
                let since = &mut ledger.account(caller).answers_wait_since;
                *since = admitted
                    .is_err()
                    .then(|| since.unwrap_or_else(Instant::now));
                since.map(|since| since.elapsed())
            };
            match waited {
                Some(waited) if waited < WAIT_FOR_ROOM => tokio::time::sleep(ASK_EVERY).await,
                _ => return admitted,
            }
        }
    }

    async fn admit(
        &self,
        caller: &Arc<str>,
        usage: Usage,
        limit: Option<BacklogLimit>,
        portion: Portion,
    ) -> Result<Admitted, Refusal> {
        let mut admitted = self.try_admit(caller, usage, limit, portion);
        if admitted.is_err() {
            self.count(caller).await;
            admitted = self.try_admit(caller, usage, limit, portion);
        }
        match &admitted {
            Ok(_) if let Some(refusals) = self.outage.ended() => {
                info!(refusals, "the store has room again")
            }
            Err(Refusal::Disk(cause)) if let Some(refusals) = self.outage.failed() => {
                warn!(%cause, caller = &**caller, refusals, "no room in the store; enlarge its disk, or shorten `job_retention`");
            }
            _ => {}
        }
        admitted
    }

    fn try_admit(
        &self,
        caller: &Arc<str>,
        usage: Usage,
        limit: Option<BacklogLimit>,
        portion: Portion,
    ) -> Result<Admitted, Refusal> {
        let disk = self.store.disk();
        let mut ledger = self.ledger.lock();
        let room = disk.map(|disk| ledger.room_on(disk));
        let account = ledger.account(caller);
        let held = account.written + account.being_written;
        limit.map_or(Ok(()), |limit| (held + usage).check(limit))?;
        if let Some(room) = room {
            room.admit(held.stored_bytes, usage.stored_bytes, portion)?;
        }
        account.being_written = account.being_written + usage;
        ledger.being_written += usage.stored_bytes;
        Ok(Admitted {
            ledger: self.ledger.clone(),
            caller: caller.clone(),
            usage,
        })
    }

    fn is_due(&self, caller: &Arc<str>, usage: Usage, limit: BacklogLimit) -> bool {
        let mut ledger = self.ledger.lock();
        let account = ledger.account(caller);
        account.counted.is_none_or(|(began, took)| {
            let is_stale = began.elapsed() > Duration::from_secs(1).max(took * 50)
                && self.counting.available_permits() > 0;
            self.store.is_shared()
                && (is_stale || (account.written + usage + NEAR).check(limit).is_err())
        })
    }

    /// One count serves all who waited for it. After an error the figures stay as they are.
    async fn count(&self, caller: &Arc<str>) {
        let asked = Instant::now();
        let is_needed = || {
            let counted = self.ledger.lock().account(caller).counted;
            counted.is_none_or(|(began, took)| {
                began < asked && (took < QUICK_COUNT || began.elapsed() > took * 10)
            })
        };
        if is_needed()
            && let Ok(_turn) = self.counting.acquire().await
            && is_needed()
        {
            let began = Instant::now();
            let _ = self.correct(caller).await;
            self.ledger.lock().account(caller).counted = Some((began, began.elapsed()));
        }
    }

    async fn correct(&self, caller: &Arc<str>) -> store::Result<()> {
        let (written_before, promised_before) = {
            let mut ledger = self.ledger.lock();
            (ledger.account(caller).written, ledger.promised)
        };
        let unfinished = self.store.count_unfinished(caller).await?;
        let promised = unfinished.all_items * ITEM_BYTES;
        let (mut stored_bytes, mut reusable) = (0, 0);
        if let Some(disk) = self.store.disk() {
            let pages = self.store.pages().await?;
            (stored_bytes, reusable) = (pages.used + promised, pages.reusable);
            // With room to spare it does no harm to take the whole store for this caller's.
            if stored_bytes > disk.free.saturating_sub(disk.reserve()) / 8 {
                stored_bytes = self.store.stored_bytes(caller).await?;
            }
        }
        let counted = Usage {
            jobs: unfinished.own_jobs,
            input_bytes: unfinished.own_input_bytes,
            stored_bytes,
        };
        let mut ledger = self.ledger.lock();
        (ledger.promised, ledger.reusable) =
            (ledger.promised - promised_before + promised, reusable);
        let account = ledger.account(caller);
        // The count may or may not include the jobs that were being written meanwhile. So it only
        // bounds the figures, and those that lie within the bounds stand.
        let (least, most) = (
            counted - account.being_written,
            account.written - written_before + counted,
        );
        account.written = Usage {
            stored_bytes: most.stored_bytes,
            ..account
                .written
                .combine(least, u64::max)
                .combine(most, u64::min)
        };
        Ok(())
    }
}
