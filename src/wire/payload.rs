//! Bodies that can be sent any number of times: in memory while a shared budget lasts, on disk
//! beyond it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use bytes::{Buf, Bytes};
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

/// What all the bodies of the process may hold in memory together, a permit a byte.
static MEMORY: Semaphore = Semaphore::const_new(32 << 20);
/// A larger body goes to disk at once, so that a few uploads cannot evict every small call.
const LARGEST_IN_MEMORY: usize = 2 << 20;
const CHUNK: usize = 128 << 10;

/// A complete body. Clones and slices share it.
#[derive(Clone, Debug, Default)]
pub struct Payload {
    on_disk: Option<Stretch>,
    /// What follows the part on disk.
    tail: Bytes,
}

#[derive(Clone, Debug)]
struct Stretch {
    file: SharedFile,
    bytes: Range<u64>,
}

impl Payload {
    pub fn len(&self) -> u64 {
        self.disk_len() + self.tail.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// As much of `range` as there is.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let (split, end) = (self.disk_len(), range.end.min(self.len()));
        let start = range.start.min(end);
        let on_disk = self
            .on_disk
            .as_ref()
            .filter(|_| start < split)
            .map(|it| Stretch {
                file: it.file.clone(),
                bytes: it.bytes.start + start..it.bytes.start + end.min(split),
            });
        let in_tail = |at: u64| at.saturating_sub(split) as usize;
        Self {
            on_disk,
            tail: self.tail.slice(in_tail(start)..in_tail(end)),
        }
    }

    /// Up to `most` bytes from the start.
    pub async fn start(&self, most: usize) -> io::Result<Bytes> {
        let start = self.slice(0..most as u64);
        if start.on_disk.is_none() {
            return Ok(start.tail);
        }
        blocking(move || {
            let mut bytes = Vec::with_capacity(start.len() as usize);
            start.reader().read_to_end(&mut bytes).map(|_| bytes.into())
        })
        .await
    }

    /// The content, a bounded piece at a time.
    pub fn chunks(&self) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin + use<> {
        Box::pin(stream::try_unfold(self.clone(), async |rest| {
            let chunk = rest.start(CHUNK).await?;
            let rest = rest.slice(chunk.len() as u64..u64::MAX);
            Ok((!chunk.is_empty()).then_some((chunk, rest)))
        }))
    }

    pub fn body(&self) -> Body {
        match self.on_disk {
            None => Body::from(self.tail.clone()),
            Some(_) => Body::from_stream(self.chunks()),
        }
    }

    /// The content, for a thread that may block.
    pub fn reader(&self) -> Box<dyn Read + Send> {
        let tail = self.tail.clone().reader();
        match self.on_disk.clone() {
            None => Box::new(tail),
            Some(stretch) => Box::new(stretch.chain(tail)),
        }
    }

    fn disk_len(&self) -> u64 {
        self.on_disk
            .as_ref()
            .map_or(0, |it| it.bytes.end - it.bytes.start)
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self {
            on_disk: None,
            tail: bytes,
        }
    }
}

/// Collects a [`Payload`].
#[derive(Default)]
pub struct Spool {
    on_disk: Option<Stretch>,
    memory: Reserved,
}

impl Spool {
    pub fn written(&self) -> u64 {
        self.on_disk.as_ref().map_or(0, |it| it.bytes.end) + self.memory.bytes.len() as u64
    }

    /// After an error the spool is as it was, so the chunk can be written again.
    pub async fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        // TLS brings 16 KiB at a time, which is too little for a trip to another thread.
        let most = match self.on_disk {
            Some(_) => CHUNK,
            None => LARGEST_IN_MEMORY,
        };
        if self.memory.try_extend(&chunk, most) {
            return Ok(());
        }
        let mut spool = std::mem::take(self);
        let spilled;
        (spilled, *self) = spawn_blocking(move || (spool.spill(&chunk), spool)).await?;
        spilled
    }

    fn spill(&mut self, chunk: &[u8]) -> io::Result<()> {
        let stretch = match &mut self.on_disk {
            Some(stretch) => stretch,
            None => self.on_disk.insert(Stretch {
                file: SharedFile::create()?,
                bytes: 0..0,
            }),
        };
        let mut file = stretch.file.0.lock();
        file.seek(SeekFrom::Start(stretch.bytes.end))?;
        file.write_all(&self.memory.bytes)?;
        file.write_all(chunk)?;
        stretch.bytes.end += (self.memory.bytes.len() + chunk.len()) as u64;
        self.memory = Reserved::default();
        Ok(())
    }

    pub fn finish(self) -> Payload {
        Payload {
            on_disk: self.on_disk,
            tail: Bytes::from_owner(self.memory),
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
}

/// Each reader has its own position, because a replay can start while an abandoned send still reads.
impl Read for Stretch {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.0.lock();
        file.seek(SeekFrom::Start(self.bytes.start))?;
        let read = (&mut *file)
            .take(self.bytes.end - self.bytes.start)
            .read(buffer)?;
        self.bytes.start += read as u64;
        Ok(read)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}
