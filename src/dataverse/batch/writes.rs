//! Lists the writes inside a `$batch` request, as it streams past.

use http::{HeaderMap, Method};

use super::head;
use super::head::RequestLine;
use super::reader::{Piece, Reader};
use crate::dataverse::content::content_type;
use crate::dataverse::privilege::is_write;

/// A record's id is looked for in a body up to this size.
const BODY_KEPT: usize = 64 << 10;

pub struct Writes {
    reader: Reader,
    open: Option<(Method, String, Vec<u8>)>,
}

impl Writes {
    /// `None` if the request is not multipart.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let reader = Reader::new(head::boundary(content_type(headers)?).ok()?);
        Some(Self { reader, open: None })
    }

    /// Calls `each` with the method, the URL and the start of the body of each write that ends.
    pub fn push(&mut self, chunk: &[u8], each: &mut impl FnMut(&Method, &str, &[u8])) {
        self.reader
            .push(chunk, &mut |piece| match (piece, &mut self.open) {
                (Piece::Message(head), open) => {
                    let line =
                        RequestLine::parse(head.split_first().0).filter(|it| is_write(it.method));
                    *open = line.and_then(|line| {
                        let method = Method::from_bytes(&line.method.to_ascii_uppercase()).ok()?;
                        Some((
                            method,
                            String::from_utf8_lossy(line.target).into(),
                            Vec::new(),
                        ))
                    });
                }
                (Piece::Body(bytes), Some((_, _, body))) => {
                    body.extend(bytes.iter().take(BODY_KEPT - body.len()))
                }
                (Piece::End, open) => open
                    .take()
                    .into_iter()
                    .for_each(|(method, url, body)| each(&method, &url, &body)),
                _ => {}
            });
    }

    /// The closing boundary need not end its line, and is not known to be one until it does.
    pub fn finish(mut self, each: &mut impl FnMut(&Method, &str, &[u8])) {
        self.push(b"\r\n", each);
    }
}
