//! Notices the 429s among the parts of a reply as it streams past.

use http::{HeaderMap, StatusCode};

use super::answer::PartAnswer;
use super::head;
use super::reader::{Piece, Reader};
use crate::dataverse::content::content_type;

const MOST_KEPT: usize = 16;
const BODY_KEPT: usize = 2 << 10;

#[derive(Debug)]
pub struct RefusedParts {
    reader: Reader,
    found: Refused,
}

impl RefusedParts {
    /// `None` if the answer is not multipart.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let reader = Reader::new(head::boundary(content_type(headers)?).ok()?);
        Some(Self {
            reader,
            found: Refused::default(),
        })
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.reader
            .push(chunk, &mut |piece| self.found.watch(&piece));
    }

    pub fn so_far(&self) -> &[PartAnswer] {
        &self.found.parts
    }
}

/// The first few refused parts and the last one, each with the start of its body.
#[derive(Debug, Default)]
struct Refused {
    parts: Vec<PartAnswer>,
    in_last: bool,
}

impl Refused {
    pub fn watch(&mut self, piece: &Piece) {
        match *piece {
            Piece::Message(head) => {
                self.in_last = head.status() == Some(StatusCode::TOO_MANY_REQUESTS);
                if self.in_last {
                    self.parts.truncate(MOST_KEPT - 1);
                    self.parts.extend(PartAnswer::from_head(head, Vec::new()));
                }
            }
            Piece::Body(bytes) if self.in_last => {
                if let Some(PartAnswer { body, .. }) = self.parts.last_mut() {
                    body.extend(bytes.iter().take(BODY_KEPT - body.len()));
                }
            }
            _ => {}
        }
    }
}
