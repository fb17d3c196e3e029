//! Takes the answer to a `$batch` apart.

use std::ops::Range;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::error::BatchError;
use super::head;
use super::head::Head;
use super::reader::{Piece, Reader};
use crate::dataverse::content::{content_type, is_multipart};

/// What the heads of all parts may take together, since they are kept in memory.
const MOST_HEAD_BYTES: usize = 2 << 20;

/// The answer to one request of a batch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartAnswer<B = Vec<u8>> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: B,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct BatchAnswer<B = Vec<u8>> {
    /// The parts that arrived whole, in order, up to the first that did not.
    pub parts: Vec<PartAnswer<B>>,
    /// If not, nothing is known of the requests that have no part here: they may have run.
    pub complete: bool,
}

impl BatchAnswer {
    /// `None` if the answer is not multipart, and so is about the batch as a whole.
    pub fn read(headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let mut finder = PartFinder::of(headers)?;
        finder.push(body);
        let BatchAnswer { parts, complete } = finder.finish();
        let parts = parts.into_iter().map(|part| PartAnswer {
            status: part.status,
            headers: part.headers,
            body: body[part.body.start as usize..part.body.end as usize].to_vec(),
        });
        Some(Self {
            parts: parts.collect(),
            complete,
        })
    }
}

/// Finds where the body of each part lies, in an answer that need not fit in memory.
pub struct PartFinder {
    /// `None` if the boundary cannot be read.
    reader: Option<Reader>,
    found: Found,
}

#[derive(Default)]
struct Found {
    parts: Vec<PartAnswer<Range<u64>>>,
    open: Option<PartAnswer<Range<u64>>>,
    /// Once a part goes unread, later ones would be matched to the wrong requests.
    begun: usize,
    position: u64,
    head_bytes: usize,
    last_bytes: [u8; 2],
}

impl PartFinder {
    /// `None` if the answer is not multipart.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let content_type = content_type(headers).filter(|found| is_multipart(found))?;
        Some(Self {
            reader: head::boundary(content_type).ok().map(Reader::new),
            found: Found::default(),
        })
    }

    pub fn push(&mut self, chunk: &[u8]) {
        if let Some(reader) = &mut self.reader {
            reader.push(chunk, &mut |piece| self.found.note(piece));
        }
    }

    pub fn finish(self) -> BatchAnswer<Range<u64>> {
        let Self { reader, mut found } = self;
        let closed = reader.is_some_and(|reader| reader.finish(&mut |piece| found.note(piece)));
        BatchAnswer {
            complete: closed && found.begun == found.parts.len(),
            parts: found.parts,
        }
    }
}

impl Found {
    fn note(&mut self, piece: Piece) {
        match piece {
            Piece::Frame(bytes) => self.position += bytes.len() as u64,
            Piece::Envelope(head) | Piece::SameEnvelope(head) => {
                self.position += head.0.len() as u64;
                self.begun += usize::from(!head.get("content-type").is_some_and(is_multipart));
            }
            Piece::Message(head) => {
                self.position += head.0.len() as u64;
                self.head_bytes += head.0.len();
                self.last_bytes = [0; 2];
                if self.begun == self.parts.len() + 1 && self.head_bytes <= MOST_HEAD_BYTES {
                    self.open = PartAnswer::from_head(head, self.position..self.position);
                }
            }
            Piece::Body(bytes) => {
                self.position += bytes.len() as u64;
                for &byte in &bytes[bytes.len().saturating_sub(2)..] {
                    self.last_bytes = [self.last_bytes[1], byte];
                }
            }
            Piece::End => {
                if let Some(mut part) = self.open.take() {
                    let line_end = 2 - head::without_line_end(&self.last_bytes).len();
                    part.body.end = self.position - line_end as u64;
                    self.parts.push(part);
                }
            }
            Piece::Doubt(BatchError::TooLong | BatchError::Nested | BatchError::AmbiguousType) => {
                self.begun += 1
            }
            Piece::Doubt(_) | Piece::ChangeSetEnd => {}
        }
    }
}

impl<B> PartAnswer<B> {
    pub(super) fn from_head(head: Head, body: B) -> Option<Self> {
        let headers = head.split_first().1.fields().filter_map(|(name, value)| {
            HeaderName::from_bytes(name)
                .ok()
                .zip(HeaderValue::from_bytes(value).ok())
        });
        // A header map panics beyond some 24,000 names.
        Some(Self {
            status: head.status()?,
            headers: headers.take(1000).collect(),
            body,
        })
    }
}
