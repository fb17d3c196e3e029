//! A split's items as they are stored: each one after its length.

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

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

/// The items as one JSON array, from the pieces of the stored input.
pub fn as_array<E>(
    pieces: impl Stream<Item = Result<Bytes, E>>,
) -> impl Stream<Item = Result<Bytes, E>> {
    let (mut length, mut missing, mut comma) = (Vec::new(), 0, None);
    let items = pieces.map_ok(move |mut piece| {
        let mut json = Vec::with_capacity(piece.len());
        while !piece.is_empty() {
            if missing > 0 {
                let part = piece.split_to(missing.min(piece.len()));
                missing -= part.len();
                json.extend_from_slice(&part);
                continue;
            }
            length.push(piece.get_u8());
            if let Ok(whole) = length[..].try_into() {
                missing = u32::from_be_bytes(whole) as usize;
                length.clear();
                json.extend(comma.replace(b','));
            }
        }
        json.into()
    });
    let bracket = |text: &'static str| stream::iter([Ok(text.into())]);
    bracket("[").chain(items).chain(bracket("]"))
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
