//! Notices the 429s among the parts of a reply as it streams past.

use http::StatusCode;

use super::pack::PartAnswer;
use super::reader::Piece;

const MOST_KEPT: usize = 16;
const BODY_KEPT: usize = 2 << 10;

/// The first few refused parts and the last one, each with the start of its body.
#[derive(Debug, Default)]
pub(super) struct Refused {
    pub parts: Vec<PartAnswer>,
    in_last: bool,
}

impl Refused {
    pub fn watch(&mut self, piece: &Piece) {
        match *piece {
            Piece::Message(head) => {
                self.in_last = head.status() == Some(StatusCode::TOO_MANY_REQUESTS);
                if self.in_last {
                    self.parts.truncate(MOST_KEPT - 1);
                    self.parts.extend(PartAnswer::from_head(head));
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
