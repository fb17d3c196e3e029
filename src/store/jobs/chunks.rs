//! Bodies of any size: a small one lies in its row, a large one in chunks that are streamed.

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, stream};

use super::row::Claim;
use crate::store::error::{Result, StoreError};
use crate::store::handle::Store;
use crate::store::sql::{ReplicaId, Tx};

/// The largest body that is kept in its row.
pub const INLINE_BYTES: usize = 16 * 1024;

/// Each chunk is a write of its own, so this bounds how long a large body delays the others.
const CHUNK_BYTES: usize = 256 * 1024;

/// Stands for the item's index in the chunks of an input.
const INPUT: i64 = -1;

/// A stored body.
#[derive(Clone, Debug)]
pub enum StoredBody {
    Inline(Bytes),
    Chunked { job: i64, index: i64, size: u64 },
}

impl StoredBody {
    pub(in crate::store) fn of_row(
        inline: Option<Vec<u8>>,
        job: i64,
        index: i64,
        size: i64,
    ) -> Self {
        let size = size.cast_unsigned();
        inline.map_or(Self::Chunked { job, index, size }, |bytes| {
            Self::Inline(bytes.into())
        })
    }

    pub(in crate::store) fn of_input(
        inline: Option<Vec<u8>>,
        draft: Option<i64>,
        size: i64,
    ) -> Self {
        Self::of_row(inline, draft.unwrap_or_default(), INPUT, size)
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Chunked { size, .. } => *size,
        }
    }

    pub(in crate::store) fn inline(&self) -> Option<&[u8]> {
        match self {
            Self::Inline(bytes) => Some(bytes),
            Self::Chunked { .. } => None,
        }
    }
}

/// A job's input while it is written. Unless a job is accepted with it, its chunks are removed.
pub struct Input {
    store: Store,
    draft: Option<Draft>,
    written: u64,
    unwritten: BytesMut,
}

/// The row that owns an input's chunks until there is a job.
#[derive(Clone, Copy)]
pub struct Draft {
    pub(in crate::store) seq: i64,
    pub(in crate::store) owner: ReplicaId,
}

impl Draft {
    pub(in crate::store) async fn hand_over(self, tx: &Tx) -> Result<()> {
        let delete = tx.sql("DELETE FROM jobs WHERE seq = ?").bind(self.seq);
        delete.run().await.map(drop)
    }
}

impl Input {
    pub async fn append(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(CHUNK_BYTES) {
            self.unwritten.extend_from_slice(piece);
            if self.unwritten.len() >= CHUNK_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    /// Makes the input ready for a [`super::NewJob`].
    pub async fn finish(&mut self) -> Result<()> {
        let fits_row = self.draft.is_none() && self.unwritten.len() <= INLINE_BYTES;
        if fits_row || self.unwritten.is_empty() {
            return Ok(());
        }
        self.flush().await
    }

    async fn flush(&mut self) -> Result<()> {
        let draft = match self.draft {
            Some(draft) => draft,
            None => *self.draft.insert(self.store.new_draft().await?),
        };
        let chunk = std::mem::take(&mut self.unwritten).freeze();
        let start = self.written;
        self.written += chunk.len() as u64;
        let place = (draft.seq, INPUT, start);
        self.store.put_chunk(draft.owner, place, chunk).await
    }

    pub fn size(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    pub(in crate::store) fn draft(&self) -> Option<Draft> {
        self.draft
    }

    pub(in crate::store) fn inline(&self) -> Option<&[u8]> {
        self.draft.is_none().then_some(&self.unwritten)
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if let Some(draft) = self.draft {
            // The row is gone already if a job was accepted with this input.
            self.store.write_later(move |tx| async move {
                let sql =
                    "UPDATE jobs SET phase = 'discarded', owner = NULL, finished = 0 WHERE seq = ?";
                tx.sql(sql).bind(draft.seq).run().await.map(drop)
            });
        }
    }
}

impl Store {
    pub fn new_input(&self) -> Input {
        Input {
            store: self.clone(),
            draft: None,
            written: 0,
            unwritten: BytesMut::new(),
        }
    }

    async fn new_draft(&self) -> Result<Draft> {
        self.write(|tx| async move {
            let sql = "INSERT INTO jobs (phase, owner, created) VALUES ('draft', ?, NOW_MS)
                       RETURNING seq";
            let owner = tx.replica();
            let (seq,) = tx.sql(sql).bind(owner.0).one().await?;
            Ok(Draft { seq, owner })
        })
        .await
    }

    /// Does nothing if `owner` was taken for dead; the write that would use the chunks then fails.
    async fn put_chunk(&self, owner: ReplicaId, place: (i64, i64, u64), data: Bytes) -> Result<()> {
        self.write(move |tx| async move {
            if tx.replica() == owner {
                let sql = "INSERT INTO chunks (job, idx, start, data) VALUES (?, ?, ?, ?)
                           ON CONFLICT (job, idx, start) DO UPDATE SET data = excluded.data";
                let (job, index, start) = place;
                let query = tx.sql(sql).bind(job).bind(index).bind(start.cast_signed());
                query.bind(&data[..]).run().await?;
            }
            Ok(())
        })
        .await
    }

    /// Stores the answer to an item in flight, through any outage, for a [`super::Step`] to refer to.
    pub async fn put_answer(
        &self,
        claim: Claim,
        index: u32,
        source: impl tokio::io::AsyncRead + Unpin,
    ) -> std::io::Result<StoredBody> {
        use tokio::io::AsyncReadExt;
        let (job, index, mut size) = (claim.id.seq, i64::from(index), 0);
        let mut source = source.take(0);
        loop {
            let mut chunk = Vec::new();
            source.set_limit(CHUNK_BYTES as u64);
            let length = source.read_to_end(&mut chunk).await?;
            let chunk = Bytes::from(chunk);
            if size == 0 && length <= INLINE_BYTES {
                return Ok(StoredBody::Inline(chunk));
            } else if length == 0 {
                return Ok(StoredBody::Chunked { job, index, size });
            }
            let put = || self.put_chunk(claim.owner, (job, index, size), chunk.clone());
            self.persist(put).await.map_err(std::io::Error::other)?;
            size += length as u64;
        }
    }

    /// The next piece of `body` after those that add up to `start` bytes; empty at the end.
    pub async fn piece(&self, body: &StoredBody, start: u64) -> Result<Bytes> {
        match body {
            _ if start >= body.size() => Ok(Bytes::new()),
            StoredBody::Inline(bytes) => Ok(bytes.clone()),
            StoredBody::Chunked { job, index, .. } => {
                let sql = "SELECT data FROM chunks WHERE job = ? AND idx = ? AND start = ?";
                let query = self.read().sql(sql).bind(*job).bind(*index);
                let (data,): (Vec<u8>,) = query.bind(start.cast_signed()).one().await?;
                Ok(data.into())
            }
        }
    }

    pub fn stream(&self, body: StoredBody) -> impl Stream<Item = Result<Bytes>> + Send + use<> {
        stream::try_unfold((self.clone(), body, 0), async |(store, body, start)| {
            let piece = store.piece(&body, start).await?;
            let next = start + piece.len() as u64;
            Ok::<_, StoreError>((!piece.is_empty()).then_some((piece, (store, body, next))))
        })
    }
}
