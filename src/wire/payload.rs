//! Bodies that can be sent any number of times: in memory while a shared budget lasts, on disk
//! beyond it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use axum::body::Body;
use bytes::{Buf, Bytes};
use futures_util::stream;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

/// What all the bodies of the process may hold in memory together, a permit a byte.
static MEMORY: Semaphore = Semaphore::const_new(32 << 20);
/// A larger body goes to disk at once, so that a few uploads cannot evict every small call.
const LARGEST_IN_MEMORY: usize = 2 << 20;
const DISK_CHUNK: u64 = 128 << 10;

/// A complete body. Clones share it.
#[derive(Clone, Debug)]
pub struct Payload(Storage);

#[derive(Clone, Debug)]
enum Storage {
    Memory(Bytes),
    /// The file's content, and then `tail`.
    Disk {
        file: SharedFile,
        tail: Bytes,
        len: u64,
    },
}

impl Payload {
    pub fn len(&self) -> u64 {
        match &self.0 {
            Storage::Memory(bytes) => bytes.len() as u64,
            Storage::Disk { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The content from its start, as a stream.
    pub fn body(&self) -> Body {
        match &self.0 {
            Storage::Memory(bytes) => Body::from(bytes.clone()),
            Storage::Disk { .. } => {
                Body::from_stream(stream::try_unfold(self.reader(), |mut reader| {
                    blocking(move || {
                        let mut chunk = Vec::with_capacity(DISK_CHUNK as usize);
                        let read = (&mut reader).take(DISK_CHUNK).read_to_end(&mut chunk)?;
                        Ok((read > 0).then_some((chunk, reader)))
                    })
                }))
            }
        }
    }

    /// The content from its start, for a thread that may block.
    pub fn reader(&self) -> Box<dyn Read + Send> {
        match &self.0 {
            Storage::Memory(bytes) => Box::new(bytes.clone().reader()),
            Storage::Disk { file, tail, .. } => {
                Box::new(file.reader().chain(tail.clone().reader()))
            }
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self(Storage::Memory(bytes))
    }
}

/// Collects a [`Payload`].
#[derive(Default)]
pub struct Spool {
    memory: Reserved,
    file: Option<SharedFile>,
    len: u64,
}

impl Spool {
    pub fn written(&self) -> u64 {
        self.len
    }

    pub async fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        self.len += chunk.len() as u64;
        // TLS brings 16 KiB at a time, which is too little for a trip to another thread.
        let most = match self.file {
            Some(_) => DISK_CHUNK as usize,
            None => LARGEST_IN_MEMORY,
        };
        if self.memory.try_extend(&chunk, most) {
            return Ok(());
        }
        let (file, earlier) = (self.file.clone(), std::mem::take(&mut self.memory));
        let file = blocking(move || {
            let file = file.map_or_else(SharedFile::create, Ok)?;
            file.append(earlier.as_ref())?;
            file.append(&chunk)?;
            Ok(file)
        });
        self.file = Some(file.await?);
        Ok(())
    }

    pub fn finish(self) -> Payload {
        let Self { memory, file, len } = self;
        let tail = Bytes::from_owner(memory);
        match file {
            Some(file) => Payload(Storage::Disk { file, tail, len }),
            None => tail.into(),
        }
    }
}

/// A buffer whose capacity is paid for out of [`MEMORY`] until it is dropped.
#[derive(Default)]
struct Reserved {
    bytes: Vec<u8>,
    paid: Vec<SemaphorePermit<'static>>,
}

impl Reserved {
    fn try_extend(&mut self, chunk: &[u8], most: usize) -> bool {
        let (needed, capacity) = (self.bytes.len() + chunk.len(), self.bytes.capacity());
        if needed > most {
            return false;
        }
        if needed > capacity {
            let grown = needed.max(capacity * 2).min(most);
            let Ok(permit) = MEMORY.try_acquire_many((grown - capacity) as u32) else {
                return false;
            };
            self.paid.push(permit);
            self.bytes.reserve_exact(grown - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        true
    }
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A nameless temporary file: private, and gone with its last handle even after a crash.
#[derive(Clone, Debug)]
struct SharedFile(Arc<Mutex<File>>);

impl SharedFile {
    fn create() -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(tempfile::tempfile()?))))
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().write_all(bytes)
    }

    fn reader(&self) -> FileReader {
        FileReader {
            file: self.clone(),
            position: 0,
        }
    }
}

/// Keeps its own position, because a replay can start while an abandoned send still reads.
struct FileReader {
    file: SharedFile,
    position: u64,
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.0.lock();
        file.seek(SeekFrom::Start(self.position))?;
        let read = file.read(buffer)?;
        self.position += read as u64;
        Ok(read)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}
