//! Reads a request's body to its end, before the call may take a slot.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, Method, header};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::limits::{MAX_BODY, MAX_SPLIT_BODY};
use crate::dataverse::{BatchError, BatchSummary, Links, RequestRewriter, room_for};
use crate::wire::{Code, Payload, Problem, Spool, Target, TempUse, gzip};

const STALL: Duration = Duration::from_secs(60);

pub struct Intake {
    gzipped: bool,
    rewriter: Option<RequestRewriter>,
    limit: u64,
}

impl Intake {
    /// Keeps the body byte for byte.
    pub const VERBATIM: Self = Self {
        gzipped: false,
        rewriter: None,
        limit: MAX_BODY,
    };

    /// Decodes and rewrites a body that can hold links or `$batch` parts, and leaves a file alone.
    pub fn odata(
        links: Links,
        method: &Method,
        target: &Target,
        headers: &mut HeaderMap,
    ) -> Result<Self, Problem> {
        let gzipped = take_gzip(headers);
        let rewriter = RequestRewriter::new(links, method, target.as_str(), headers)?;
        if rewriter.is_none() {
            headers.extend(gzipped.then_some((header::CONTENT_ENCODING, gzip::GZIP)));
            return Ok(Self::VERBATIM);
        }
        Ok(Self {
            gzipped,
            rewriter,
            limit: MAX_BODY,
        })
    }

    /// Only decodes a SOAP envelope.
    pub fn envelope(headers: &mut HeaderMap) -> Self {
        Self {
            gzipped: take_gzip(headers),
            ..Self::VERBATIM
        }
    }

    /// Only decodes the array of a split.
    pub fn split(headers: &mut HeaderMap) -> Self {
        Self {
            gzipped: take_gzip(headers),
            rewriter: None,
            limit: MAX_SPLIT_BODY,
        }
    }

    /// The body, and what its parts ask for if it is a `$batch`.
    pub async fn read(
        mut self,
        body: Incoming,
        owner: &TempUse,
    ) -> Result<(Payload, Option<BatchSummary>), Problem> {
        self.check_size(body.size_hint().lower())?;
        let mut chunks = match self.gzipped {
            true => gzip::decode(Body::new(body)).into_data_stream(),
            false => Body::new(body).into_data_stream(),
        };
        let (mut spool, mut size) = (Spool::owned_by(owner), 0);
        while let Some(chunk) = timeout(STALL, chunks.next()).await.map_err(|_| stalled())? {
            let chunk = chunk.map_err(|error| {
                Code::BadRequest.because(format_args!("the body could not be read: {error}"))
            })?;
            size += chunk.len() as u64;
            self.check_size(size)?;
            spool.write(self.rewrite(chunk)?).await?;
        }
        let mut tail = Vec::new();
        let batch = self
            .rewriter
            .map(|rewriter| rewriter.finish(&mut tail))
            .transpose()?;
        spool.write(tail.into()).await?;
        Ok((spool.finish(), batch.flatten()))
    }

    fn rewrite(&mut self, chunk: Bytes) -> Result<Bytes, BatchError> {
        let Some(rewriter) = &mut self.rewriter else {
            return Ok(chunk);
        };
        let mut rewritten = room_for(&chunk);
        rewriter.push(&chunk, &mut rewritten)?;
        Ok(rewritten.into())
    }

    fn check_size(&self, size: u64) -> Result<(), Problem> {
        if size > self.limit {
            let message = format!("the body is larger than {} MiB", self.limit >> 20);
            return Err(Code::BodyTooLarge.because(message));
        }
        Ok(())
    }
}

/// Removes `Content-Encoding` if gzip is the only coding.
fn take_gzip(headers: &mut HeaderMap) -> bool {
    let mut codings = headers.get_all(header::CONTENT_ENCODING).iter();
    let gzipped = matches!((codings.next(), codings.next()), (Some(only), None) if gzip::is_gzip(only.as_bytes()));
    gzipped && headers.remove(header::CONTENT_ENCODING).is_some()
}

fn stalled() -> Problem {
    Code::BadRequest.because("no more of the body came for a minute")
}

impl From<BatchError> for Problem {
    fn from(error: BatchError) -> Self {
        Code::BadRequest.because(error)
    }
}
