//! Hands an answer's body to its reader, and reads it to its end even if that reader has gone.

use std::io;
use std::time::Instant;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::response::Parts;
use tokio::sync::mpsc;
use tokio::time::timeout_at;

use super::download::Download;
use super::reservation::Reservation;
use crate::pool::call::StreamedAnswer;

/// The reservation lasts until the body has arrived, or until `deadline`. So its reader must not dawdle.
pub fn relay(
    head: Parts,
    mut download: Box<Download>,
    reservation: Reservation,
    deadline: Instant,
) -> StreamedAnswer {
    let (status, start) = (
        head.status,
        Bytes::from(std::mem::take(&mut download.start)),
    );
    if download.has_ended() {
        complete(reservation, status, &download);
        return StreamedAnswer::from_parts(head, start.into());
    }
    let (reader, mut chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        let passed = timeout_at(deadline.into(), pass_on(&mut download, &reader)).await;
        match passed.map_err(io::Error::from).flatten() {
            Ok(()) => complete(reservation, status, &download),
            Err(error) => {
                drop((download, reservation));
                tracing::debug!(%error, "an answer broke off");
                let _ = reader.send(Err(error)).await;
            }
        }
    });
    let chunks = stream::iter([Ok(start)]).chain(stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    StreamedAnswer::from_parts(head, Body::from_stream(chunks))
}

async fn pass_on(
    download: &mut Download,
    reader: &mpsc::Sender<io::Result<Bytes>>,
) -> io::Result<()> {
    while !download.has_ended() {
        let room = reader.reserve().await;
        let chunk = download.next().await?;
        if let Ok(room) = room {
            room.send(Ok(chunk));
        }
    }
    Ok(())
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
