//! Brings an answer's body from the upstream to its reader, decoded and with its links rewritten.

use std::io;
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::response::Parts;
use http::{Method, Request, Response, Version, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tokio::time::{timeout, timeout_at};

use super::call::Call;
use super::dispatcher::Permit;
use super::serial::Slot;
use super::transport::{Connection, SendError};
use super::upstream::Upstream;
use super::{Payload, Spool, gzip, headers};
use crate::dataverse::{AnswerRewriter, Links};
use crate::schedule::{Feedback, Learned};

/// The upstream's answer. Its body may still be on its way.
pub type Answer = Response<Body>;

/// An answer up to this size is read whole, so that a lost connection can still be handled.
const SMALL: usize = 64 << 10;
/// How long an answer of unknown size has to turn out small.
const SMALL_GRACE: Duration = Duration::from_millis(20);
/// How long in all a slow reader may hold up the upstream, before the rest goes to a spool.
const READER_GRACE: Duration = Duration::from_secs(1);
const LARGEST_SPOOL: u64 = 1 << 30;

/// What a call holds until the upstream is done with it.
pub(super) struct Lease {
    connection: Connection,
    /// Freed before the permit, so that the next call finds it free.
    serial: Option<Box<Slot>>,
    permit: Permit,
}

impl Lease {
    pub fn new(permit: Permit, connection: Connection, serial: Option<Box<Slot>>) -> Self {
        Self {
            connection,
            serial,
            permit,
        }
    }

    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Incoming>, SendError> {
        if let Some(slot) = &mut self.serial
            && !Box::pin(slot.depart()).await
        {
            return Err(SendError::Unsent);
        }
        self.permit.spend();
        let sent = self.connection.send(request).await;
        if let (Some(slot), Err(SendError::Unsent)) = (&mut self.serial, &sent) {
            slot.answered();
        }
        sent
    }

    pub fn answered(&mut self, feedback: Feedback) -> Option<Learned> {
        self.permit.answered(feedback)
    }

    /// The answer has been read to its end. A lease that is only dropped got no whole answer.
    fn complete(mut self) {
        self.serial.iter_mut().for_each(|slot| slot.answered());
        self.connection.recycle(Instant::now());
    }

    /// The whole body. The lease lasts until `rest` has arrived, whatever the reader does.
    pub fn relay(self, start: Bytes, rest: Option<Download>, deadline: Instant) -> Body {
        let Some(rest) = rest else {
            self.complete();
            return start.into();
        };
        let (reader, mut pieces) = mpsc::channel(2);
        tokio::spawn(async move {
            let pumped = timeout_at(deadline.into(), rest.pump(&reader)).await;
            let last = match pumped.map_err(io::Error::from).flatten() {
                Ok(spooled) => {
                    self.complete();
                    spooled.body()
                }
                Err(error) => {
                    drop(self);
                    tracing::debug!(%error, "an answer broke off");
                    Body::from_stream(stream::iter([Err::<Bytes, _>(error)]))
                }
            };
            let _ = reader.send(last).await;
        });
        let pieces = stream::poll_fn(move |cx| pieces.poll_recv(cx));
        let pieces = stream::iter([Body::from(start)]).chain(pieces);
        Body::from_stream(pieces.flat_map(Body::into_data_stream))
    }
}

/// The part of an answer's body that has yet to arrive.
pub(super) struct Download {
    body: Body,
    rewriter: Option<AnswerRewriter>,
}

impl Download {
    /// Also makes `head` describe the body that comes out.
    pub fn open(upstream: &Upstream, call: &Call, head: &mut Parts, body: Incoming) -> Self {
        let links = Links::to_caller(upstream.url.clone(), call.public_base.clone());
        let has_content = call.method != Method::HEAD && !body.is_end_stream();
        let headers = &mut head.headers;
        head.version = Version::default();
        headers::strip_answer(headers);
        links.rewrite_headers(headers);

        let (mut body, mut rewriter) = (Body::new(body), None);
        if upstream.is_dataverse() {
            // Clients would go and get a token for the environment that it names.
            headers.remove(header::WWW_AUTHENTICATE);
        }
        if upstream.is_dataverse() && has_content {
            let coding = headers.get(header::CONTENT_ENCODING);
            let gzipped = coding.is_some_and(|coding| gzip::is_gzip(coding.as_bytes()))
                && !headers.contains_key(header::CONTENT_RANGE);
            if gzipped {
                headers.remove(header::CONTENT_ENCODING);
                body = gzip::decode(body);
            }
            rewriter = AnswerRewriter::new(links, call.target.as_str(), headers);
            if gzipped || rewriter.is_some() {
                headers.remove(header::CONTENT_LENGTH);
            }
        }
        Self { body, rewriter }
    }

    /// Reads until the body ends or `limit` is passed.
    pub async fn read_up_to(mut self, limit: usize) -> io::Result<(Bytes, Option<Self>)> {
        let mut start = Vec::new();
        let ended = self.fill(&mut start, limit).await?;
        Ok((start.into(), (!ended).then_some(self)))
    }

    /// Reads a small body whole, without holding up one that is large or trickles.
    pub async fn read_if_small(mut self) -> io::Result<(Bytes, Option<Self>)> {
        match self.body.size_hint().exact() {
            Some(size) if size <= SMALL as u64 => self.read_up_to(usize::MAX).await,
            Some(_) => Ok((Bytes::new(), Some(self))),
            None => {
                let mut start = Vec::new();
                let ended = Box::pin(timeout(SMALL_GRACE, self.fill(&mut start, SMALL))).await;
                let ended = ended.unwrap_or(Ok(false))?;
                Ok((start.into(), (!ended).then_some(self)))
            }
        }
    }

    /// Returns whether the body has ended.
    async fn fill(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
        while buffer.len() <= limit {
            match self.next().await? {
                Some(chunk) if buffer.is_empty() => *buffer = chunk.into(),
                Some(chunk) => buffer.extend_from_slice(&chunk),
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let frame = self
            .body
            .frame()
            .await
            .transpose()
            .map_err(io::Error::other)?;
        // Trailers end the data too.
        let data = frame.and_then(|frame| frame.into_data().ok());
        let mut rewritten = Vec::new();
        match (data, &mut self.rewriter) {
            (data, None) => return Ok(data),
            (Some(data), Some(rewriter)) => {
                rewritten.reserve(data.len() + 256);
                rewriter.push(&data, &mut rewritten);
            }
            (None, rewriter) => {
                self.body = Body::empty();
                rewriter
                    .take()
                    .into_iter()
                    .for_each(|last| last.finish(&mut rewritten));
            }
        }
        Ok(Some(rewritten.into()))
    }

    /// Feeds the reader while it keeps up, and returns what it was too slow to take.
    async fn pump(mut self, reader: &mpsc::Sender<Body>) -> io::Result<Payload> {
        let (mut grace, mut spool) = (READER_GRACE, Spool::default());
        while let Some(chunk) = self.next().await? {
            if reader.is_closed() {
                continue;
            }
            if !grace.is_zero() {
                let asked = Instant::now();
                let room = timeout(grace, reader.reserve()).await;
                grace = grace.saturating_sub(asked.elapsed());
                if let Ok(Ok(room)) = room {
                    room.send(chunk.into());
                    continue;
                }
                grace = Duration::ZERO;
            }
            spool.write(chunk).await?;
            if spool.written() > LARGEST_SPOOL {
                return Err(io::Error::other("the reader is more than 1 GiB behind"));
            }
        }
        Ok(spool.finish())
    }
}
