//! An answer's body as it arrives, decoded and with its links rewritten.

use std::io;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use bytes::Bytes;
use http::response::Parts;
use http::{Version, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::dataverse::{AnswerRewriter, Links, Refusal};
use crate::pool::call::Call;
use crate::pool::upstream::Upstream;
use crate::schedule::Throttle;
use crate::wire::{gzip, headers};

/// An answer up to this size is read whole, so that a lost connection can still be handled.
const SMALL: usize = 64 << 10;
/// How long an answer of unknown size has to turn out small.
const SMALL_GRACE: Duration = Duration::from_millis(20);

pub struct Download {
    /// What has been read ahead.
    pub start: Vec<u8>,
    /// A limit that a part of a `$batch` met. Known at the end.
    pub throttle: Option<Throttle>,
    /// `None` once it has ended.
    rest: Option<Body>,
    rewriter: Option<AnswerRewriter>,
}

impl Download {
    /// Also makes `head` describe the body that comes out.
    pub fn open(upstream: &Upstream, call: &Call, head: &mut Parts, mut body: Body) -> Box<Self> {
        let links = Links::to_caller(upstream.url.clone(), call.public_base.clone());
        let headers = &mut head.headers;
        head.version = Version::default();
        headers::strip_answer(headers);
        links.rewrite_headers(headers);

        let mut rewriter = None;
        if upstream.is_dataverse() && head.status.is_client_error() {
            // Clients would go and get a token for the environment that it names.
            headers.remove(header::WWW_AUTHENTICATE);
        }
        if upstream.is_dataverse() && !body.is_end_stream() {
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
        Box::new(Self {
            start: Vec::new(),
            throttle: None,
            rest: Some(body),
            rewriter,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.rest.is_none()
    }

    /// Reads a refusal, or a small body, without holding up one that is large or trickles.
    pub async fn read_ahead(&mut self, head: &Parts) -> io::Result<()> {
        let size = self.rest.as_ref().and_then(|body| body.size_hint().exact());
        match size {
            _ if Refusal::is_possible(head.status) => self.fill(Refusal::BODY_LIMIT).await,
            Some(size) if size <= SMALL as u64 => self.fill(usize::MAX).await,
            Some(_) => Ok(()),
            None => Box::pin(timeout(SMALL_GRACE, self.fill(SMALL)))
                .await
                .unwrap_or(Ok(())),
        }
    }

    async fn fill(&mut self, limit: usize) -> io::Result<()> {
        while !self.has_ended() && self.start.len() <= limit {
            let unchanged = self.advance().await?;
            self.start.extend_from_slice(&unchanged);
        }
        Ok(())
    }

    /// What follows [`Self::start`], which must have been taken.
    pub async fn next(&mut self) -> io::Result<Bytes> {
        let unchanged = self.advance().await?;
        Ok(match self.start.is_empty() {
            true => unchanged,
            false => std::mem::take(&mut self.start).into(),
        })
    }

    /// Reads one chunk. It is rewritten onto [`Self::start`] or, with no rewriter, returned.
    async fn advance(&mut self) -> io::Result<Bytes> {
        let frame = match &mut self.rest {
            Some(body) => body.frame().await.transpose().map_err(io::Error::other)?,
            None => None,
        };
        // Trailers end the data too.
        match (
            frame.and_then(|frame| frame.into_data().ok()),
            &mut self.rewriter,
        ) {
            (Some(chunk), None) => return Ok(chunk),
            (Some(chunk), Some(rewriter)) => {
                self.start.reserve(chunk.len() + 128);
                rewriter.push(&chunk, &mut self.start);
            }
            (None, rewriter) => {
                self.rest = None;
                if let Some(rewriter) = rewriter.take() {
                    self.throttle = rewriter.throttle(SystemTime::now);
                    rewriter.finish(&mut self.start);
                }
            }
        }
        Ok(Bytes::new())
    }
}
