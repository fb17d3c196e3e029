//! The input file: checked to its end, then read again in chunks.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::io::Seek;
use std::mem;
use std::path::Path;

use anyhow::{bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::records::json::{SplitLimits, SplitOn, split};

/// A chunk ends once it has this many bytes.
const CHUNK_BYTES: usize = 16 << 20;

pub type Chunk = Vec<Vec<u8>>;

pub struct Records {
    file: File,
    on: SplitOn,
    count: u64,
    digest: Sha256,
}

impl Records {
    /// Locks the file against a second run for as long as this value lives.
    pub fn check(path: &Path, on: SplitOn) -> anyhow::Result<Self> {
        ensure!(
            path.metadata()?.is_file(),
            "this is not a regular file, and it has to be read twice"
        );
        let file = File::open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another `dvgate send` is sending this file");
        }
        let mut digest = Sha256::new();
        let count = split(&file, &on, SplitLimits::NONE, |record| {
            digest.update(record);
            digest.update([0]);
            Ok::<_, Infallible>(())
        })?;
        Ok(Self {
            file,
            on,
            count,
            digest,
        })
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Names these records sent by this `call`.
    pub fn fingerprint(&self, call: &[u8]) -> String {
        BASE64_STANDARD.encode(self.digest.clone().chain_update(call).finalize())
    }

    /// The records after the first `skip`, read ahead on another thread. `first_len` repeats the
    /// length of a chunk that was cut before.
    pub fn chunks(
        &self,
        skip: u64,
        first_len: Option<u64>,
        len: u64,
    ) -> anyhow::Result<mpsc::Receiver<anyhow::Result<Chunk>>> {
        let (mut file, on, count) = (self.file.try_clone()?, self.on.clone(), self.count);
        file.rewind()?;
        let (sender, receiver) = mpsc::channel(1);
        let runtime = Handle::current();
        std::thread::spawn(move || {
            let (mut chunk, mut bytes, mut index, mut wanted) =
                (Chunk::new(), 0, 0, first_len.unwrap_or(len));
            let read = split(
                file,
                &on,
                SplitLimits {
                    items: count,
                    ..SplitLimits::NONE
                },
                |record| {
                    index += 1;
                    if index <= skip {
                        return Ok(());
                    }
                    chunk.push(record.to_vec());
                    bytes += record.len();
                    if chunk.len() as u64 == wanted || bytes >= CHUNK_BYTES || index == count {
                        (bytes, wanted) = (0, len);
                        // The next chunk waits until this one is taken, so memory holds only two.
                        return runtime.block_on(async {
                            sender.reserve().await?.send(Ok(mem::take(&mut chunk)));
                            sender.reserve().await.map(drop)
                        });
                    }
                    Ok(())
                },
            );
            if read.ok() != Some(count) {
                // If the run has already stopped, nobody is left to tell.
                let _ = sender.blocking_send(Err(anyhow::anyhow!(
                    "the file changed, or became unreadable, while it was being sent"
                )));
            }
        });
        Ok(receiver)
    }
}
