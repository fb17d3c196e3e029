//! Lets one write for a record wait or be merged at a time.
//!
//! A part may run a second after its batch has left, or be sent again. Without this, a later write
//! for its record could land before it.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::pool::call::Call;
use crate::records::key::RecordKey;

/// Calls of different callers or priorities never share a batch, and do not wait for each other.
type Key = (Arc<str>, usize, RecordKey);

#[derive(Default)]
pub struct RecordLocks {
    records: Mutex<HashMap<Key, Weak<Record>>>,
    any: AtomicBool,
}

/// Lives while a write holds its lock or waits for it.
struct Record {
    key: Key,
    lock: Arc<tokio::sync::Mutex<()>>,
    all: Arc<RecordLocks>,
}

#[derive(Clone)]
pub struct RecordLock {
    _held: Arc<(OwnedMutexGuard<()>, Arc<Record>)>,
}

impl RecordLocks {
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Writes get the lock in the order in which they ask.
    pub async fn lock(self: &Arc<Self>, call: &Call, record: RecordKey) -> RecordLock {
        let record = self.record((call.caller.clone(), call.priority as usize, record));
        RecordLock {
            _held: Arc::new((record.lock.clone().lock_owned().await, record)),
        }
    }

    fn record(self: &Arc<Self>, key: Key) -> Arc<Record> {
        let mut records = self.records.lock();
        self.any.store(true, Relaxed);
        let known = records.entry(key.clone()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let record = Arc::new(Record {
                key,
                lock: Arc::default(),
                all: self.clone(),
            });
            *known = Arc::downgrade(&record);
            record
        })
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let mut records = self.all.records.lock();
        // A new one may have taken its place already.
        if records
            .get(&self.key)
            .is_some_and(|it| it.strong_count() == 0)
        {
            records.remove(&self.key);
        }
        self.all.any.store(!records.is_empty(), Relaxed);
    }
}
