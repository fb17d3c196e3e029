//! A split's items as they are stored: each one after its length.

use bytes::{Buf, Bytes, BytesMut};

use crate::jobs::run::handle::Run;
use crate::store::StoredBody;

const LENGTH_BYTES: usize = size_of::<u32>();

pub fn append(frames: &mut Vec<u8>, item: &[u8]) {
    frames.extend((item.len() as u32).to_be_bytes());
    frames.extend(item);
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
    pub async fn next(&mut self, run: &Run) -> Option<Option<Bytes>> {
        loop {
            if let Some((length, rest)) = self.buffer.split_first_chunk()
                && let Some(item) = rest.get(..u32::from_be_bytes(*length) as usize)
            {
                // A copy, so that one waiting item does not keep a whole chunk in memory.
                let item = Bytes::copy_from_slice(item);
                self.buffer.advance(LENGTH_BYTES + item.len());
                return Some(Some(item));
            }
            let piece = run
                .read(|| run.store().piece(&self.input, self.read))
                .await?;
            if piece.is_empty() {
                return Some(None);
            }
            self.read += piece.len() as u64;
            self.buffer.extend_from_slice(&piece);
        }
    }
}
