//! Takes an answer's body from its source at once, however slowly the caller reads it.
//!
//! What the caller has yet to read is paid for out of the memory budget, or waits on disk.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use http::header::CONTENT_LENGTH;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::wire::memory::{self, MemoryPermit, Use};
use crate::wire::{Spool, TempUse};

/// A socket takes this much at once.
const SMALL: u64 = 16 << 10;
/// How long in all a slow reader may hold up the source, before the rest goes to a spool.
const READER_GRACE: Duration = Duration::from_secs(1);
const LARGEST_SPOOL: u64 = 1 << 30;

/// `owner` is asked only for a body that may go to disk.
pub fn decouple(response: Response, owner: impl FnOnce() -> TempUse) -> Response {
    let size = response.body().size_hint().exact();
    if size.is_some_and(|size| size <= SMALL) {
        return response;
    }
    let (mut head, mut body) = response.into_parts();
    let first = size.and_then(|size| {
        head.headers.insert(CONTENT_LENGTH, size.into());
        body.frame().now_or_never().flatten()
    });
    let first = first.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()));
    if let Some(Ok(whole)) = &first
        && body.is_end_stream()
        && let Some(permit) = MemoryPermit::try_new(whole.len(), Use::LargeBody)
    {
        return Response::from_parts(head, memory::guarded(whole.clone(), permit).into());
    }
    let source = Body::from_stream(stream::iter(first).chain(body.into_data_stream()));
    let (reader, mut pieces) = mpsc::channel(2);
    let outlet = Outlet {
        reader,
        owner: owner(),
        grace: READER_GRACE,
    };
    tokio::spawn(outlet.run(source));
    let pieces = stream::poll_fn(move |cx| pieces.poll_recv(cx));
    Response::from_parts(
        head,
        Body::from_stream(pieces.flat_map(Body::into_data_stream)),
    )
}

struct Outlet {
    reader: mpsc::Sender<Body>,
    owner: TempUse,
    grace: Duration,
}

impl Outlet {
    async fn run(mut self, source: Body) {
        let failed = |error| Body::from_stream(stream::iter([Err::<Bytes, _>(error)]));
        let reader = self.reader.clone();
        tokio::select! {
            rest = self.pump(source) => drop(reader.send(rest.unwrap_or_else(failed)).await),
            () = reader.closed() => {}
        }
    }

    /// Feeds the reader while it keeps up, and returns what it was too slow to take.
    async fn pump(&mut self, source: Body) -> Result<Body, axum::Error> {
        let (mut chunks, mut spool) = (source.into_data_stream(), Spool::owned_by(&self.owner));
        while let Some(chunk) = chunks.try_next().await? {
            let Some(chunk) = self.hand_over(chunk).await else {
                continue;
            };
            if spool.written() >= LARGEST_SPOOL || spool.write(chunk.clone()).await.is_err() {
                // With no room to get ahead of the reader, the source waits for it after all.
                let spooled = std::mem::replace(&mut spool, Spool::owned_by(&self.owner));
                let (chunk, freed) = memory::watched(chunk);
                let _ = self.reader.send(spooled.finish().body()).await;
                let _ = self.reader.send(chunk.into()).await;
                let _ = freed.await;
            }
        }
        Ok(spool.finish().body())
    }

    /// Gives the chunk back once the reader has proved slow, or memory short.
    async fn hand_over(&mut self, chunk: Bytes) -> Option<Bytes> {
        let asked = Instant::now();
        if !self.grace.is_zero()
            && let Some(permit) = MemoryPermit::try_new(chunk.len(), Use::LargeBody)
            && let Ok(Ok(room)) = timeout(self.grace, self.reader.reserve()).await
        {
            self.grace = self.grace.saturating_sub(asked.elapsed());
            // A copy, because a chunk keeps the whole buffer that it was read into.
            room.send(memory::guarded(chunk.to_vec(), permit).into());
            return None;
        }
        self.grace = Duration::ZERO;
        Some(chunk)
    }
}
