//! Rewrites the links inside the parts of a `$batch`.

use std::ops::Range;

use super::head::{Head, RequestLine, field, without_line_end};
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
            summary_so_far: Ok(BatchSummary::default()),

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
        self.parts.summary_so_far
    }

    pub fn finish(mut self, links: &Links, out: &mut Vec<u8>) -> Result<BatchSummary, BatchError> {
        self.reader
            .finish(&mut |piece| self.parts.write(links, piece, out));
        self.parts.end(out);
        self.parts.summary_so_far
    }
}

#[derive(Debug)]
struct Parts {
    side: Side,
    summary_so_far: Result<BatchSummary, BatchError>,

    /// Present while the current part's body is one that holds links.
    json: Option<JsonLinks>,
    held: Option<Held>,
}

impl Parts {
    fn write(&mut self, links: &Links, piece: Piece, out: &mut Vec<u8>) {
        if self.side == Side::Request {
            self.summary_so_far = self.summary_so_far.and_then(|summary| summary.with(&piece));
        }
        match piece {
            Piece::Frame(bytes) => out.extend_from_slice(bytes),
            Piece::Envelope(head) => {
                // A length here would span the links that change below.
                let is_length = |line| {
                    field(line).is_some_and(|(name, _)| is_one_of(name, &["content-length"]))
                };
                head.lines()
                    .filter(|line| !is_length(line))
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
        let request = RequestLine::parse(first).filter(|_| self.side == Side::Request);
        let mut names = headers.fields().map(|(name, _)| name);
        let is_file = match &request {
            Some(request) => is_upload(request.method, request.target, names),
            None => {
                names.any(|name| marks_a_file(name) || is_one_of(name, &["content-disposition"]))
            }
        };
        self.json =
            (!is_file && headers.get("content-type").is_none_or(is_json)).then(JsonLinks::default);

        let start = out.len();
        match request.and_then(|request| Some((links.moved_target(request.target)?, request))) {
            Some((target, request)) => {
                out.extend([request.method, b" ", &target, request.tail].concat())
            }
            None => out.extend_from_slice(first),
        }
        let mut length = None;
        for line in headers.lines() {
            let (name, value) = field(line).unwrap_or_default();
            if self.side == Side::Request && is_for_the_gateway(name) {
                continue;
            }
            let at = out.len() - start;
            if is_one_of(name, &["content-length"]) {
                let stated = str::from_utf8(value)
                    .ok()
                    .and_then(|digits| digits.parse().ok());
                length = stated.map(|stated| (stated, at..at + line.len()));
            }
            let moved_host = || links.moved_host(value).map(<[u8]>::to_vec);
            match if is_one_of(name, &["host"]) {
                moved_host()
            } else {
                links.moved_header(name, value)
            } {
                Some(moved) => out.extend(with_value(line, &moved)),
                None => out.extend_from_slice(line),
            }
        }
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
    [name, b": ", value, &line[without_line_end(line).len()..]].concat()
}
