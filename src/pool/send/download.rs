//! An answer's body as it arrives, and decoded.

use std::io;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use bytes::Bytes;
use http::response::Parts;
use http::{Version, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::dataverse::{Refusal, RefusedParts, throttle_among};
use crate::pool::call::Call;
use crate::protocol::Protocol;
use crate::schedule::Throttle;
use crate::wire::{gzip, headers};

/// An answer up to this size is read whole, so that a lost connection can still be handled.
const SMALL: usize = 64 << 10;
/// How long an answer of unknown size has to turn out small.
const SMALL_GRACE: Duration = Duration::from_millis(20);

pub struct Download {
    /// What has been read ahead.
    pub start: Vec<u8>,

    /// `None` once it has ended.
    rest: Option<Body>,
    refused: Option<Box<RefusedParts>>,
    needs_body: bool,
}

impl Download {
    /// Also makes `head` describe the body that comes out.
    pub fn open(protocol: Protocol, call: &Call, head: &mut Parts, mut body: Body) -> Box<Self> {
        let headers = &mut head.headers;
        head.version = Version::default();
        headers::strip_answer(headers);
        if protocol.has_users() && head.status.is_client_error() {
            // Clients would go and get a token for the environment that it names.
            headers.remove(header::WWW_AUTHENTICATE);
        }
        let is_gzipped = || {
            let coding = headers.get(header::CONTENT_ENCODING);
            coding.is_some_and(|coding| gzip::is_gzip(coding.as_bytes()))
                && !headers.contains_key(header::CONTENT_RANGE)
        };
        if protocol.has_links() && !body.is_end_stream() && is_gzipped() {
            headers.remove(header::CONTENT_ENCODING);
            headers.remove(header::CONTENT_LENGTH);
            body = gzip::decode(body);
        }
        let refused = call.operation.is_batch().then(|| RefusedParts::of(headers));
        Box::new(Self {
            start: Vec::new(),
            rest: Some(body),
            refused: refused.flatten().map(Box::new),
            needs_body: protocol.needs_body(head.status),
        })
    }

    /// The user's limit that a part of a `$batch` has met so far, whatever the outer status.
    pub fn throttle(&self) -> Option<Throttle> {
        throttle_among(self.refused.as_ref()?.so_far(), SystemTime::now())
    }

    pub fn has_ended(&self) -> bool {
        self.rest.is_none()
    }

    /// Reads an error, or a small body, without holding up one that is large or trickles.
    pub async fn read_ahead(&mut self) -> io::Result<()> {
        let size = self.rest.as_ref().and_then(|body| body.size_hint().exact());
        match size {
            _ if self.needs_body => self.fill(Refusal::BODY_LIMIT).await,
            Some(size) if size <= SMALL as u64 => self.fill(usize::MAX).await,
            Some(_) => Ok(()),
            None => Box::pin(timeout(SMALL_GRACE, self.fill(SMALL)))
                .await
                .unwrap_or(Ok(())),
        }
    }

    async fn fill(&mut self, limit: usize) -> io::Result<()> {
        while !self.has_ended() && self.start.len() <= limit {
            let chunk = self.next().await?;
            self.start.extend_from_slice(&chunk);
        }
        Ok(())
    }

    /// The next chunk after [`Self::start`].
    pub async fn next(&mut self) -> io::Result<Bytes> {
        let frame = match &mut self.rest {
            Some(body) => body.frame().await.transpose().map_err(io::Error::other)?,
            None => None,
        };
        // Trailers end the data too.
        let Some(chunk) = frame.and_then(|frame| frame.into_data().ok()) else {
            self.rest = None;
            return Ok(Bytes::new());
        };
        if let Some(refused) = &mut self.refused {
            refused.push(&chunk);
        }
        Ok(chunk)
    }
}
