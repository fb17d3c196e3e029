//! Hands an answer's body to its reader, who may be slow or gone, without holding up the upstream.

use std::io;
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::response::Parts;
use tokio::sync::mpsc;
use tokio::time::{timeout, timeout_at};

use super::download::Download;
use super::reservation::Reservation;
use crate::pool::call::StreamedAnswer;
use crate::wire::{Payload, Spool};

/// How long in all a slow reader may hold up the upstream, before the rest goes to a spool.
const READER_GRACE: Duration = Duration::from_secs(1);
const LARGEST_SPOOL: u64 = 1 << 30;

/// The reservation lasts until the body has arrived, or until `deadline`, whatever the reader does.
pub fn relay(
    head: Parts,
    mut download: Box<Download>,
    reservation: Reservation,
    deadline: Instant,
) -> StreamedAnswer {
    let (status, start) = (head.status, Body::from(std::mem::take(&mut download.start)));
    if download.has_ended() {
        complete(reservation, status, &download);
        return StreamedAnswer::from_parts(head, start);
    }
    let (reader, mut pieces) = mpsc::channel(2);
    tokio::spawn(async move {
        let pumped = timeout_at(deadline.into(), pump(&mut download, &reader)).await;
        let last = match pumped.map_err(io::Error::from).flatten() {
            Ok(spooled) => {
                complete(reservation, status, &download);
                spooled.body()
            }
            Err(error) => {
                drop((download, reservation));
                tracing::debug!(%error, "an answer broke off");
                Body::from_stream(stream::iter([Err::<Bytes, _>(error)]))
            }
        };
        let _ = reader.send(last).await;
    });
    let pieces = stream::iter([start]).chain(stream::poll_fn(move |cx| pieces.poll_recv(cx)));
    StreamedAnswer::from_parts(
        head,
        Body::from_stream(pieces.flat_map(Body::into_data_stream)),
    )
}

fn complete(mut reservation: Reservation, status: StatusCode, download: &Download) {
    // A proxy that has given up waiting says nothing of the server behind it.
    if !matches!(
        status,
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT
    ) {
        reservation.settle();
    }
    // An outer 429 has been reported already.
    if let Some(throttle) = download
        .throttle()
        .filter(|_| status != StatusCode::TOO_MANY_REQUESTS)
    {
        reservation.credential.throttled(throttle);
    }
}

/// Feeds the reader while it keeps up, and returns what it was too slow to take.
async fn pump(download: &mut Download, reader: &mpsc::Sender<Body>) -> io::Result<Payload> {
    let (mut grace, mut spool) = (READER_GRACE, Spool::default());
    while !download.has_ended() {
        let chunk = download.next().await?;
        if chunk.is_empty() || reader.is_closed() {
            continue;
        }
        if !grace.is_zero() {
            let asked = Instant::now();
            if let Ok(Ok(room)) = timeout(grace, reader.reserve()).await {
                grace = grace.saturating_sub(asked.elapsed());
                room.send(chunk.into());
                continue;
            }
            grace = Duration::ZERO;
        }
        if spool.written() >= LARGEST_SPOOL || spool.write(chunk.clone()).await.is_err() {
            // With no room to get ahead of the reader, the upstream waits for it after all.
            let _ = reader
                .send(std::mem::take(&mut spool).finish().body())
                .await;
            let _ = reader.send(chunk.into()).await;
        }
    }
    Ok(spool.finish())
}
