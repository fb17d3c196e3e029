//! An answer held whole, and its way into and out of the store.

use std::io;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio_util::io::StreamReader;

use crate::dataverse::pack::PartAnswer;
use crate::store::{Claim, Store, StoredAnswer, StoredBody};
use crate::wire::{Payload, Spool};

const LARGEST_ANSWER: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub struct BufferedAnswer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Payload,
}

/// Why a [`BufferedAnswer`] holds only the start of its body.
#[derive(Debug, thiserror::Error)]
pub enum Cut {
    #[error("the connection to the upstream was lost before its answer was complete")]
    ConnectionLost,
    #[error("the upstream's answer is larger than {} MiB", LARGEST_ANSWER >> 20)]
    TooLarge,
    #[error("the upstream's answer could not be kept: {0}")]
    NoRoom(io::Error),
}

impl BufferedAnswer {
    /// Reads as much of the answer as comes, at once, so that its slot is soon free.
    pub async fn read(response: Response) -> (Self, Option<Cut>) {
        let (head, body) = response.into_parts();
        let (mut chunks, mut spool) = (body.into_data_stream(), Spool::default());
        let copy = async {
            while let Some(chunk) = chunks.try_next().await.or(Err(Cut::ConnectionLost))? {
                if spool.written() + chunk.len() as u64 > LARGEST_ANSWER {
                    return Err(Cut::TooLarge);
                }
                spool.write(chunk).await.map_err(Cut::NoRoom)?;
            }
            Ok(())
        };
        let cut = copy.await.err();
        let reply = Self {
            status: head.status,
            headers: head.headers,
            body: spool.finish(),
        };
        (reply, cut)
    }

    /// One of the gateway's own errors.
    pub async fn of(error: impl IntoResponse) -> Self {
        Self::read(error.into_response()).await.0
    }

    pub fn json(status: StatusCode, body: &serde_json::Value) -> Self {
        let label = (CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self {
            status,
            headers: HeaderMap::from_iter([label]),
            body: Bytes::from(body.to_string()).into(),
        }
    }

    /// Up to `most` bytes from the start of the body.
    pub async fn start(&self, most: usize) -> Vec<u8> {
        let (mut chunks, mut start) = (self.body.body().into_data_stream(), Vec::new());
        while start.len() < most
            && let Ok(Some(chunk)) = chunks.try_next().await
        {
            start.extend_from_slice(&chunk);
        }
        start
    }

    pub async fn keep(&self, store: &Store, claim: Claim, index: u32) -> io::Result<StoredAnswer> {
        let chunks = self.body.body().into_data_stream();
        let source = StreamReader::new(chunks.map_err(io::Error::other));
        Ok(StoredAnswer {
            status: self.status.as_u16(),
            headers: write_headers(&self.headers).into(),
            body: store.put_answer(claim, index, source).await?,
        })
    }
}

impl From<PartAnswer> for BufferedAnswer {
    fn from(part: PartAnswer) -> Self {
        Self {
            status: part.status,
            headers: part.headers,
            body: Bytes::from(part.body).into(),
        }
    }
}

impl IntoResponse for BufferedAnswer {
    fn into_response(self) -> Response {
        respond(self.status, self.headers, self.body.len(), self.body.body())
    }
}

/// A stored answer, as the upstream gave it.
pub fn replay(store: &Store, answer: StoredAnswer) -> Response {
    let status = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let size = answer.body.size();
    let body = match answer.body {
        StoredBody::Inline(bytes) => bytes.into(),
        chunked => axum::body::Body::from_stream(store.stream(chunked)),
    };
    respond(status, read_headers(&answer.headers), size, body)
}

fn respond(
    status: StatusCode,
    mut headers: HeaderMap,
    size: u64,
    body: axum::body::Body,
) -> Response {
    // The answer to a HEAD states a length that it does not have, and a poll is a GET.
    headers.insert(CONTENT_LENGTH, size.into());
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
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
