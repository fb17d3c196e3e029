//! A split's items as they are stored: each one after its length.

use bytes::{Buf, Bytes, BytesMut};

use crate::jobs::parsing::LARGE_ITEM;
use crate::jobs::run::handle::Run;
use crate::store::StoredBody;
use crate::wire::{Payload, Spool};

const LENGTH_BYTES: usize = size_of::<u32>();

/// Appends the item that `write` appends, which has about `size` bytes.
pub fn append<E>(
    frames: &mut Vec<u8>,
    size: usize,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    frames.reserve(LENGTH_BYTES + size + size / 16);
    frames.extend([0; LENGTH_BYTES]);
    let start = frames.len();
    write(frames)?;
    let length = (frames.len() - start) as u32;
    frames[start - LENGTH_BYTES..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Reads the items in order, holding one chunk of the input at a time.
pub struct Frames {
    input: StoredBody,
    read: u64,
    buffer: BytesMut,
}

impl Frames {
    pub fn new(input: StoredBody) -> Self {
        Self {
            input,
            read: 0,
            buffer: BytesMut::new(),
        }
    }

    /// The next item, if there is one; nothing at all if the run stopped first.
    pub async fn next(&mut self, run: &Run) -> Option<Option<Payload>> {
        if !self.fill(run, LENGTH_BYTES).await? {
            return Some(None);
        }
        let length = self.buffer.get_u32() as usize;
        if length <= LARGE_ITEM {
            let is_whole = self.fill(run, length).await?;
            return Some(is_whole.then(|| self.take(length).into()));
        }
        let mut spool = Spool::default();
        while let missing @ 1.. = length - spool.written() as usize {
            if !self.fill(run, 1).await? {
                return Some(None);
            }
            let piece = self.take(missing.min(self.buffer.len()));
            run.stop
                .run_until_cancelled(spool.write_when_there_is_room(piece))
                .await?;
        }
        Some(Some(spool.finish()))
    }

    /// A copy, so that one waiting item does not keep a whole chunk in memory.
    fn take(&mut self, length: usize) -> Bytes {
        let taken = Bytes::copy_from_slice(&self.buffer[..length]);
        self.buffer.advance(length);
        taken
    }

    /// Whether the input has so many more bytes.
    async fn fill(&mut self, run: &Run, wanted: usize) -> Option<bool> {
        while self.buffer.len() < wanted {
            let piece = run
                .read(|| run.store().piece(&self.input, self.read))
                .await?;
            if piece.is_empty() {
                return Some(false);
            }
            self.read += piece.len() as u64;
            self.buffer.extend_from_slice(&piece);
        }
        Some(true)
    }
}
