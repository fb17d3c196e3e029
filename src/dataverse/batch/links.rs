//! Rewrites the links inside the parts of a `$batch`.

use std::iter;
use std::ops::Range;

use super::head::{Head, RequestLine, field, value_of, without_line_end};
use super::inspect::Inspection;
use super::reader::{Piece, Reader};
use super::{BatchError, BatchSummary};
use crate::dataverse::Links;
use crate::dataverse::content::{is_json, is_upload, marks_a_file};
use crate::dataverse::links::JsonLinks;
use crate::dataverse::text::{after, is_one_of};

/// A part that states its length is held back until the new length is known. A longer one than
/// this loses the header instead, which a part does not need: the boundary ends it.
const LONGEST_HELD_BODY: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Side {
    Request,
    Answer,
}

#[derive(Debug)]
pub struct BatchLinks {
    reader: Reader,
    parts: Parts,
}

impl BatchLinks {
    pub fn new(boundary: &[u8], side: Side) -> Self {
        let parts = Parts {
            side,
            inspection: Inspection::new(),
            json: None,
            held: None,
        };
        Self {
            reader: Reader::new(boundary),
            parts,
        }
    }

    pub fn push(&mut self, links: &Links, chunk: &[u8], out: &mut Vec<u8>) {
        self.reader
            .push(chunk, &mut |piece| self.parts.write(links, piece, out));
    }

    /// What a request has asked for so far.
    pub fn summary_so_far(&self) -> Result<BatchSummary, BatchError> {
        self.parts.inspection.so_far
    }

    pub fn finish(mut self, links: &Links, out: &mut Vec<u8>) -> Result<BatchSummary, BatchError> {
        self.reader
            .finish(&mut |piece| self.parts.write(links, piece, out));
        self.parts.end(out);
        self.parts.inspection.so_far
    }
}

#[derive(Debug)]
struct Parts {
    side: Side,
    inspection: Inspection,
    /// Present while the current part's body is one that holds links.
    json: Option<JsonLinks>,
    held: Option<Held>,
}

impl Parts {
    fn write(&mut self, links: &Links, piece: Piece, out: &mut Vec<u8>) {
        if self.side == Side::Request {
            self.inspection.add(&piece);
        }
        match piece {
            Piece::Frame(bytes) | Piece::SameEnvelope(Head(bytes)) => out.extend_from_slice(bytes),
            Piece::Envelope(head) => {
                // A length here would span the links that change below.
                head.lines()
                    .filter(|line| value_of(line, "content-length").is_none())
                    .for_each(|line| out.extend_from_slice(line));
            }
            Piece::Message(head) => self.begin(links, head, out),
            Piece::Body(bytes) => self.body(links, bytes, out),
            Piece::End => self.end(out),
            Piece::ChangeSetEnd | Piece::Doubt(_) => {}
        }
    }

    fn begin(&mut self, links: &Links, head: Head, out: &mut Vec<u8>) {
        let (first, headers) = head.split_first();
        let is_request = self.side == Side::Request;
        let request = is_request.then(|| RequestLine::parse(first)).flatten();
        let mut is_file =
            (request.as_ref()).is_some_and(|it| is_upload(it.method, it.target, iter::empty()));

        let start = out.len();
        match request.and_then(|request| Some((links.moved_target(request.target)?, request))) {
            Some((target, request)) => append(out, [request.method, b" ", &target, request.tail]),
            None => out.extend_from_slice(first),
        }
        let (mut length, mut content_type) = (None, None);
        for line in headers.lines() {
            let (name, value) = field(line).unwrap_or_default();
            if is_request && is_for_the_gateway(name) {
                continue;
            }
            is_file |=
                marks_a_file(name) || !is_request && is_one_of(name, &["content-disposition"]);
            if is_one_of(name, &["content-type"]) {
                content_type.get_or_insert(value);
            } else if is_one_of(name, &["content-length"]) {
                let stated = str::from_utf8(value)
                    .ok()
                    .and_then(|digits| digits.parse().ok());
                let at = out.len() - start;
                length = stated.map(|stated| (stated, at..at + line.len()));
            }
            let moved = match is_one_of(name, &["host"]) {
                true => links.moved_host(value).map(|host| [host, b""]),
                false => links.moved_header(name, value),
            };
            match moved {
                Some([base, rest]) => append(out, [name, b": ", base, rest, line_end(line)]),
                None => out.extend_from_slice(line),
            }
        }
        self.json = (!is_file && content_type.is_none_or(is_json)).then(JsonLinks::default);
        if let Some((stated, line)) = length.filter(|_| self.json.is_some()) {
            let message = out.split_off(start);
            self.held = Some(Held {
                head_len: message.len(),
                message,
                line,
                stated,
                read: 0,
            });
        }
    }

    fn body(&mut self, links: &Links, bytes: &[u8], out: &mut Vec<u8>) {
        if let Some(mut held) = self
            .held
            .take_if(|held| held.read + bytes.len() > LONGEST_HELD_BODY)
        {
            held.message.drain(held.line);
            out.append(&mut held.message);
        }
        match (&mut self.json, &mut self.held) {
            (Some(json), Some(held)) => {
                held.read += bytes.len();
                json.push(links, bytes, &mut held.message);
            }
            (Some(json), None) => json.push(links, bytes, out),
            (None, _) => out.extend_from_slice(bytes),
        }
    }

    fn end(&mut self, out: &mut Vec<u8>) {
        if let Some(json) = self.json.take() {
            json.finish(self.held.as_mut().map_or(out, |held| &mut held.message));
        }
        if let Some(held) = self.held.take() {
            out.append(&mut held.with_new_length());
        }
    }
}

/// A rewritten part whose `Content-Length` is still the old one.
#[derive(Debug)]
struct Held {
    message: Vec<u8>,
    head_len: usize,
    line: Range<usize>,
    stated: usize,
    read: usize,
}

impl Held {
    fn with_new_length(mut self) -> Vec<u8> {
        let written = self.message.len() - self.head_len;
        if written != self.read {
            let length = self
                .stated
                .saturating_add(written)
                .saturating_sub(self.read);
            let line = with_value(
                &self.message[self.line.clone()],
                length.to_string().as_bytes(),
            );
            self.message.splice(self.line, line);
        }
        self.message
    }
}

/// Some clients repeat their credentials in every part.
fn is_for_the_gateway(name: &[u8]) -> bool {
    is_one_of(name, &["authorization", "cookie"])
        || ["dvgate-", "ocp-apim-"]
            .iter()
            .any(|prefix| after(name, prefix).is_some())
}

fn with_value(line: &[u8], value: &[u8]) -> Vec<u8> {
    let (name, _) = field(line).unwrap_or_default();
    [name, b": ", value, line_end(line)].concat()
}

fn line_end(line: &[u8]) -> &[u8] {
    &line[without_line_end(line).len()..]
}

fn append<const N: usize>(out: &mut Vec<u8>, pieces: [&[u8]; N]) {
    for piece in pieces {
        out.extend_from_slice(piece);
    }
}
