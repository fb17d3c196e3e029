//! An answer that is held whole.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use crate::dataverse::Refusal;
use crate::pool::{Silence, StreamedAnswer};
use crate::wire::{Backoff, Payload, Problem, Spool, TempError, names};

const LARGEST_ANSWER: u64 = 256 << 20;
/// The temporary folder may be full for only a moment. These add up to about half a minute.
const PAUSES_FOR_ROOM: Backoff = Backoff {
    first: Duration::from_millis(50),
    longest: Duration::from_millis(500),
};
const TRIES_FOR_ROOM: u32 = 64;

#[derive(Clone, Debug)]
pub struct BufferedAnswer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Payload,
}

/// Why a [`BufferedAnswer`] holds only the start of its body.
#[derive(Debug, thiserror::Error)]
pub enum Cut {
    #[error("{}", Silence::ConnectionLost)]
    ConnectionLost,
    #[error("the upstream's answer is larger than {} MiB", LARGEST_ANSWER >> 20)]
    TooLarge,
    #[error("the upstream's answer could not be kept: {0}")]
    NoRoom(TempError),
}

impl BufferedAnswer {
    /// Reads as much of the answer as comes, at once, so that its slot is soon free.
    pub async fn read(answer: StreamedAnswer) -> (Self, Option<Cut>) {
        let (head, body) = answer.into_parts();
        let (mut chunks, mut spool) = (body.into_data_stream(), Spool::default());
        let copy = async {
            let mut tries = 0;
            while let Some(chunk) = chunks.try_next().await.or(Err(Cut::ConnectionLost))? {
                if spool.written() + chunk.len() as u64 > LARGEST_ANSWER {
                    return Err(Cut::TooLarge);
                }
                while let Err(error) = spool.write(chunk.clone()).await {
                    if tries == TRIES_FOR_ROOM {
                        return Err(Cut::NoRoom(error));
                    }
                    tokio::time::sleep(PAUSES_FOR_ROOM.pause(tries)).await;
                    tries += 1;
                }
            }
            Ok(())
        };
        let cut = copy.await.err();
        (
            Self {
                status: head.status,
                headers: head.headers,
                body: spool.finish(),
            },
            cut,
        )
    }

    pub fn empty(status: StatusCode) -> Self {
        Self {
            status,
            headers: HeaderMap::new(),
            body: Payload::default(),
        }
    }

    pub fn json(status: StatusCode, body: &serde_json::Value) -> Self {
        let label = (
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        Self {
            status,
            headers: HeaderMap::from_iter([label]),
            body: Bytes::from(body.to_string()).into(),
        }
    }

    /// The head alone, marked so that nobody takes the missing body for an empty one.
    pub fn without_body(mut self) -> Self {
        self.headers.remove(header::CONTENT_TYPE);
        self.headers
            .insert(&names::BODY, HeaderValue::from_static("dropped"));
        Self {
            body: Payload::default(),
            ..self
        }
    }

    /// As much of the body as an error can have. What cannot be read back is no evidence.
    pub(super) async fn start(&self) -> Bytes {
        self.body
            .start(Refusal::BODY_LIMIT)
            .await
            .unwrap_or_default()
    }
}

impl From<Problem> for BufferedAnswer {
    fn from(problem: Problem) -> Self {
        let (status, headers, body) = problem.render();
        Self {
            status,
            headers,
            body: body.into(),
        }
    }
}

impl IntoResponse for BufferedAnswer {
    fn into_response(mut self) -> Response {
        self.headers
            .insert(header::CONTENT_LENGTH, self.body.len().into());
        let mut response = Response::new(match self.body.in_memory() {
            Some(whole) => whole.clone().into(),
            None => Body::from_stream(self.body.chunks()),
        });
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }
}
