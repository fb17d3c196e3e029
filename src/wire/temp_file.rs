//! Where a body waits when it is not in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::descriptors;
use super::disk::{Disk, NoRoom, Portion};

static FILES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(descriptors::for_temp_files()));

/// The bytes that one caller has in temporary files.
#[derive(Clone, Debug, Default)]
pub struct TempUse(Arc<AtomicU64>);

#[derive(Debug, thiserror::Error)]
pub enum TempError {
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error("the gateway has as many temporary files open as its limit on open files allows")]
    TooManyFiles,
    #[error("cannot write to the temporary folder: {0}")]
    Io(#[from] io::Error),
}

/// Has no name, so it is private, and gone with its last handle even after a crash. Its methods block.
#[derive(Debug)]
pub struct TempFile {
    file: Mutex<File>,
    size: AtomicU64,
    /// Without one, the file serves a job that has been accepted.
    owner: Option<TempUse>,
    _descriptor: SemaphorePermit<'static>,
}

impl TempFile {
    pub fn create(owner: Option<TempUse>) -> Result<Self, TempError> {
        Ok(Self {
            _descriptor: FILES.try_acquire().or(Err(TempError::TooManyFiles))?,
            file: Mutex::new(tempfile::tempfile()?),
            size: AtomicU64::new(0),
            owner,
        })
    }

    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    /// Appends all of `pieces` or none.
    pub fn append(&self, pieces: [&[u8]; 2]) -> Result<(), TempError> {
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        let mut disk = Disk::of(&tempfile::env::temp_dir())?;
        match &self.owner {
            Some(TempUse(held)) => disk.admit(held.load(Relaxed), bytes, Portion::NewWork)?,
            None => {
                // The other half of the reserve is the store's, which may be on this disk.
                disk.free += disk.reserve() / 2;
                disk.admit(0, bytes, Portion::AcceptedWork)?;
            }
        }
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.size()))?;
        pieces.iter().try_for_each(|piece| file.write_all(piece))?;
        self.size.fetch_add(bytes, Relaxed);
        if let Some(TempUse(held)) = &self.owner {
            held.fetch_add(bytes, Relaxed);
        }
        Ok(())
    }

    pub fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(position))?;
        file.read(buffer)
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        if let Some(TempUse(held)) = &self.owner {
            held.fetch_sub(self.size(), Relaxed);
        }
    }
}
