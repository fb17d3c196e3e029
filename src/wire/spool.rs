//! Collects a [`Payload`]: in memory while the budget lasts, on disk beyond it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::memory::{self, MemoryPermit, Use};
use super::payload::{CHUNK, Payload};
use super::temp_file::{TempError, TempFile, TempUse};
use crate::outage::Outage;

const SMALL: usize = 16 << 10;
/// A larger body goes to disk at once, so that a few uploads cannot take the whole budget.
const LARGEST_IN_MEMORY: usize = 2 << 20;
const ASK_EVERY: Duration = Duration::from_millis(250);

static NO_ROOM: Outage = Outage::new();

/// The default one is for a job that has been accepted.
#[derive(Default)]
pub struct Spool {
    owner: Option<TempUse>,
    file: Option<Arc<TempFile>>,
    /// What follows the part on disk. The permit covers its capacity.
    tail: Vec<u8>,
    permit: MemoryPermit,
}

impl Spool {
    /// For a body that counts against a caller's share of the disk.
    pub fn owned_by(owner: &TempUse) -> Self {
        Self {
            owner: Some(owner.clone()),
            ..Self::default()
        }
    }

    pub fn written(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.size()) + self.tail.len() as u64
    }

    /// After an error the spool is as it was, so the chunk can be written again.
    pub async fn write(&mut self, chunk: Bytes) -> Result<(), TempError> {
        if self.try_keep_in_memory(&chunk) {
            return Ok(());
        }
        let mut spool = std::mem::take(self);
        let spilling = spawn_blocking(move || (spool.spill(&chunk), spool));
        let spilled;
        (spilled, *self) = spilling.await.map_err(io::Error::from)?;
        match &spilled {
            Ok(()) if let Some(failures) = NO_ROOM.ended() => {
                info!(failures, "the temporary folder takes bodies again");
            }
            Err(error) if let Some(failures) = NO_ROOM.failed() => {
                warn!(%error, failures, "no room for a body in the temporary folder");
            }
            _ => {}
        }
        spilled
    }

    pub async fn write_when_there_is_room(&mut self, chunk: Bytes) {
        while self.write(chunk.clone()).await.is_err() {
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    fn try_keep_in_memory(&mut self, chunk: &[u8]) -> bool {
        // TLS brings 16 KiB at a time, which is too little for a trip to another thread.
        let most = if self.file.is_some() {
            CHUNK
        } else {
            LARGEST_IN_MEMORY
        };
        let (needed, capacity) = (self.tail.len() + chunk.len(), self.tail.capacity());
        if needed > capacity {
            let grown = needed.max(most.min(capacity * 2));
            let purpose = match self.file {
                None if grown <= SMALL => Use::SmallBody,
                _ => Use::LargeBody,
            };
            if grown > most || !self.permit.try_resize(grown, purpose) {
                return false;
            }
            self.tail.reserve_exact(grown - self.tail.len());
        }
        self.tail.extend_from_slice(chunk);
        true
    }

    fn spill(&mut self, chunk: &[u8]) -> Result<(), TempError> {
        let file = match &self.file {
            Some(file) => file,
            None => self
                .file
                .insert(TempFile::create(self.owner.clone())?.into()),
        };
        file.append([&self.tail, chunk])?;
        (self.tail, self.permit) = Default::default();
        Ok(())
    }

    pub fn finish(self) -> Payload {
        Payload::new(self.file, memory::guarded(self.tail, self.permit))
    }
}
