//! Answers and headers on their way into and out of the store.

use std::io;

use axum::response::Response;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use tokio_util::io::StreamReader;

use crate::pack::BufferedAnswer;
use crate::store::{self, Claim, Store, StoredAnswer, StoredBody};
use crate::wire::{Payload, Spool};

pub async fn keep(
    answer: &BufferedAnswer,
    store: &Store,
    claim: Claim,
    index: u32,
) -> io::Result<StoredAnswer> {
    Ok(StoredAnswer {
        status: answer.status.as_u16(),
        headers: write_headers(&answer.headers).into(),
        body: store
            .put_answer(claim, index, StreamReader::new(answer.body.chunks()))
            .await?,
    })
}

/// A stored answer, as the upstream gave it.
pub fn replay(store: &Store, answer: StoredAnswer) -> Response {
    let mut headers = read_headers(&answer.headers);
    // The answer to a HEAD states a length that it does not have, and a poll is a GET.
    headers.insert(header::CONTENT_LENGTH, answer.body.size().into());
    let mut response = Response::new(match answer.body {
        StoredBody::Inline(bytes) => bytes.into(),
        chunked => axum::body::Body::from_stream(store.stream(chunked)),
    });
    *response.status_mut() = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = headers;
    response
}

/// A stored body, as one that can be sent. It waits through an outage of the store, and for room.
pub async fn load(store: &Store, body: &StoredBody) -> store::Result<Payload> {
    if let StoredBody::Inline(bytes) = body {
        return Ok(bytes.clone().into());
    }
    let mut spool = Spool::default();
    while spool.written() < body.size() {
        let piece = store.persist(|| store.piece(body, spool.written())).await;
        spool.write_when_there_is_room(piece?).await;
    }
    Ok(spool.finish())
}

/// A `name:value` line for each. A value can hold any byte but a line end.
pub fn write_headers(headers: &HeaderMap) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in headers {
        for piece in [name.as_ref(), b":".as_slice(), value.as_bytes(), b"\n"] {
            block.extend_from_slice(piece);
        }
    }
    block
}

pub fn read_headers(block: &[u8]) -> HeaderMap {
    let fields = block.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        let name = HeaderName::from_bytes(name).ok()?;
        Some((name, HeaderValue::from_bytes(&value[1..]).ok()?))
    });
    fields.collect()
}
