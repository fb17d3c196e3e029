//! Bodies that can be sent any number of times, from memory or from disk.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::memory::{self, MemoryPermit, Use};
use super::temp_file::TempFile;

pub(super) const CHUNK: usize = 128 << 10;
/// What a socket gets at a time while the memory budget is spent.
const UNPAID_CHUNK: usize = 4 << 10;

/// A complete body. Clones and slices share it.
#[derive(Clone, Debug, Default)]
pub struct Payload {
    on_disk: Option<Stretch>,
    /// What follows the part on disk.
    tail: Bytes,
}

#[derive(Clone, Debug)]
struct Stretch {
    file: Arc<TempFile>,
    bytes: Range<u64>,
}

impl Payload {
    pub(super) fn new(file: Option<Arc<TempFile>>, tail: Bytes) -> Self {
        let on_disk = file.map(|file| Stretch {
            bytes: 0..file.size(),
            file,
        });
        Self {
            on_disk: on_disk.filter(|it| !it.bytes.is_empty()),
            tail,
        }
    }

    /// The content, if none of it is on disk.
    pub fn in_memory(&self) -> Option<&Bytes> {
        self.on_disk.is_none().then_some(&self.tail)
    }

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
        spawn_blocking(move || {
            let mut bytes = vec![0; start.len() as usize];
            start.reader().read_exact(&mut bytes).map(|()| bytes.into())
        })
        .await?
    }

    /// The content, a bounded piece at a time.
    pub fn chunks(&self) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin + use<> {
        Box::pin(stream::try_unfold(self.clone(), async |rest| {
            let chunk = rest.start(CHUNK).await?;
            let rest = rest.slice(chunk.len() as u64..u64::MAX);
            Ok((!chunk.is_empty()).then_some((chunk, rest)))
        }))
    }

    /// The content, for a socket. Its peer may stall, so what the socket buffers is paid for.
    pub fn body(&self) -> Body {
        if let Some(whole) = self.in_memory() {
            return whole.clone().into();
        }
        let chunks = stream::try_unfold(
            (self.clone(), None::<oneshot::Receiver<()>>),
            async |(rest, unpaid)| {
                if let Some(freed) = unpaid {
                    let _ = freed.await;
                }
                let (chunk, unpaid) = match MemoryPermit::try_new(CHUNK, Use::LargeBody) {
                    _ if rest.is_empty() => return io::Result::Ok(None),
                    Some(permit) => (memory::guarded(rest.start(CHUNK).await?, permit), None),
                    None => {
                        let (chunk, freed) = memory::watched(rest.start(UNPAID_CHUNK).await?);
                        (chunk, Some(freed))
                    }
                };
                let rest = rest.slice(chunk.len() as u64..u64::MAX);
                Ok(Some((chunk, (rest, unpaid))))
            },
        );
        Body::from_stream(chunks)
    }

    /// The same with `new` in place of the range `old`, and its length.
    pub fn body_with(&self, old: Range<u64>, new: Bytes) -> (Body, u64) {
        let pieces = [
            self.slice(0..old.start),
            new.into(),
            self.slice(old.end..u64::MAX),
        ];
        let length = pieces.iter().map(Self::len).sum();
        let chunks = stream::iter(pieces).flat_map(|piece| piece.body().into_data_stream());
        (Body::from_stream(chunks), length)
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

/// Each reader has its own position, because a replay can start while an abandoned send still reads.
impl Read for Stretch {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.bytes.end - self.bytes.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(self.bytes.start, &mut buffer[..most])?;
        self.bytes.start += read as u64;
        Ok(read)
    }
}
