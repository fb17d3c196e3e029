//! Cuts a multipart stream into heads and bodies, in bounded memory, wherever its chunks end.

use std::mem;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::BatchError;
use super::head::{self, Head, without_line_end};
use crate::dataverse::content::is_multipart;
use crate::dataverse::text::{BOM, Undecided};

/// A request line with a URL of 64 KiB, and 128 KiB of headers.
const LONGEST_HEAD: usize = (64 + 1 + 128) << 10;
const LONGEST_PADDING: usize = 256;

static DASHES: LazyLock<Finder> = LazyLock::new(|| Finder::new("--"));

/// Each byte of the stream is in exactly one piece, in order.
pub(super) enum Piece<'a> {
    /// Boundaries, and the text around the parts.
    Frame(&'a [u8]),
    /// The MIME headers of a part or change set.
    Envelope(Head<'a>),
    /// Those of a part, where they repeat an earlier part's and state no length.
    SameEnvelope(Head<'a>),
    /// The start line and headers of a part's request or response.
    Message(Head<'a>),
    /// More of that message's body. Its last line end belongs to the boundary.
    Body(&'a [u8]),
    /// A boundary has ended that message.
    End,
    /// A boundary has ended a change set.
    ChangeSetEnd,
    /// Another parser could read on differently from here.
    Doubt(BatchError),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Preamble,
    Envelope,
    Message,
    Body,
    Epilogue,
}

/// What a pair of dashes turns out to start.
enum Dashes {
    Text,
    Stray,
    Undecided,
    Delimiter {
        level: usize,
        closes: bool,
        len: usize,
    },
}

#[derive(Debug)]
pub(super) struct Reader {
    /// The batch's boundary and, inside a change set, that one's.
    boundaries: Vec<Vec<u8>>,
    place: Place,
    head: Vec<u8>,
    line_start: usize,
    /// Most parts have the same MIME headers, which need reading only once.
    known_envelope: Vec<u8>,
    previous: u8,
    position: u64,
    closed: bool,
    undecided: Undecided,
}

impl Reader {
    pub fn new(boundary: &[u8]) -> Self {
        Self {
            boundaries: vec![boundary.to_vec()],
            place: Place::Preamble,
            head: Vec::new(),
            line_start: 0,
            known_envelope: Vec::new(),
            previous: b'\n',
            position: 0,
            closed: false,
            undecided: Undecided::default(),
        }
    }

    pub fn push(&mut self, chunk: &[u8], emit: &mut impl FnMut(Piece)) {
        self.undecided =
            mem::take(&mut self.undecided).resume(chunk, |input| self.scan(input, false, emit));
    }

    /// Says whether the closing boundary was seen.
    pub fn finish(mut self, emit: &mut impl FnMut(Piece)) -> bool {
        let rest = mem::take(&mut self.undecided).0;
        self.scan(&rest, true, emit);
        self.end_head(emit);
        self.closed
    }

    fn scan(&mut self, input: &[u8], is_last: bool, emit: &mut impl FnMut(Piece)) -> usize {
        let mut at = 0;
        while let Some(found) = DASHES.find(&input[at..]) {
            // The text comes first, since it may declare the boundary that the dashes start.
            self.text(&input[at..at + found], emit);
            at += found;
            match self.judge(&input[at..], is_last) {
                Dashes::Undecided => return at,
                Dashes::Delimiter { level, closes, len } => {
                    self.cross(level, closes, emit);
                    emit(Piece::Frame(&input[at..at + len]));
                    self.pass(&input[at..at + len]);
                    at += len;
                    continue;
                }
                Dashes::Stray => emit(Piece::Doubt(BatchError::StrayBoundary)),
                Dashes::Text => {}
            }
            self.text(b"-", emit);
            at += 1;
        }
        let end = input.len() - usize::from(!is_last && input[at..].ends_with(b"-"));
        self.text(&input[at..end], emit);
        end
    }

    fn judge(&self, dashes: &[u8], is_last: bool) -> Dashes {
        let after_bom = self.position == BOM.len() as u64 && BOM.ends_with(&[self.previous]);
        let starts_line = self.previous == b'\n' || after_bom;
        let mut verdict = Dashes::Text;
        for (level, boundary) in self.boundaries.iter().enumerate() {
            let Some(rest) = dashes[2..].strip_prefix(boundary.as_slice()) else {
                if !is_last && boundary.starts_with(&dashes[2..]) {
                    return Dashes::Undecided;
                }
                continue;
            };
            let closes = rest.starts_with(b"--");
            let rest = if closes { &rest[2..] } else { rest };
            let padding = rest
                .iter()
                .take(LONGEST_PADDING)
                .take_while(|byte| b" \t".contains(byte))
                .count();
            let line_end = match &rest[padding..] {
                [] | [b'\r' | b'-'] if !is_last => return Dashes::Undecided,
                [] => Some(0),
                [b'\n', ..] => Some(1),
                [b'\r', b'\n', ..] => Some(2),
                _ => None,
            };
            if let Some(line_end) = line_end.filter(|_| starts_line) {
                return Dashes::Delimiter {
                    level,
                    closes,
                    len: dashes.len() - rest.len() + padding + line_end,
                };
            }
            // Some parsers ask only that a boundary start a line, and others only that it end one.
            let ends_line = line_end.is_some() || rest[padding].is_ascii_whitespace();
            if starts_line || self.previous == b'\r' || ends_line {
                verdict = Dashes::Stray;
            }
        }
        verdict
    }

    fn cross(&mut self, level: usize, closes: bool, emit: &mut impl FnMut(Piece)) {
        let had_ended = self.closed;
        self.end_head(emit);
        if self.place == Place::Body {
            emit(Piece::End);
        }
        if had_ended {
            emit(Piece::Doubt(BatchError::TextAfterEnd));
        } else if !closes && level + 1 < self.boundaries.len() {
            emit(Piece::Doubt(BatchError::UnclosedChangeSet));
        }
        if self.boundaries.len() > 1 && (closes || level == 0) {
            emit(Piece::ChangeSetEnd);
        }
        self.closed = closes && level == 0;
        self.boundaries.truncate(if closes { 1 } else { level + 1 });
        self.place = if closes {
            Place::Epilogue
        } else {
            Place::Envelope
        };
    }

    fn text(&mut self, mut text: &[u8], emit: &mut impl FnMut(Piece)) {
        self.pass(text);
        while !text.is_empty() {
            let doubt = match self.place {
                Place::Envelope | Place::Message => {
                    text = self.read_head(text, emit);
                    continue;
                }
                Place::Body => return emit(Piece::Body(text)),
                // UTF-16 would hide every boundary from us, and leave nothing but preamble.
                Place::Preamble => text.contains(&0).then_some(BatchError::Encoded),
                Place::Epilogue => {
                    (!text.trim_ascii().is_empty()).then_some(BatchError::TextAfterEnd)
                }
            };
            doubt
                .into_iter()
                .for_each(|doubt| emit(Piece::Doubt(doubt)));
            return emit(Piece::Frame(text));
        }
    }

    /// Reads a head, or one more line of it, and returns the rest.
    fn read_head<'t>(&mut self, text: &'t [u8], emit: &mut impl FnMut(Piece)) -> &'t [u8] {
        let (is_envelope, known) = (self.place == Place::Envelope, &self.known_envelope);
        if is_envelope
            && self.head.is_empty()
            && !known.is_empty()
            && let Some(rest) = text.strip_prefix(known.as_slice())
        {
            emit(Piece::SameEnvelope(Head(known)));
            self.place = Place::Message;
            return rest;
        }
        let Some((head, rest)) = self.whole_head(text) else {
            return self.add_line(text, emit);
        };
        self.emit_head(head, emit);
        if is_envelope && self.place == Place::Message && head.get("content-length").is_none() {
            head.0.clone_into(&mut self.known_envelope);
        }
        rest
    }

    /// A head that lies wholly in `text` needs no copy. Returns it, and what follows it.
    fn whole_head<'t>(&self, text: &'t [u8]) -> Option<(Head<'t>, &'t [u8])> {
        if !self.head.is_empty() || text.first()?.is_ascii_whitespace() {
            return None;
        }
        let blank_line_end = |at| match text[at + 1..] {
            [b'\r', b'\n', ..] => Some(at + 3),
            [b'\n', ..] => Some(at + 2),
            _ => None,
        };
        let len = memchr::memchr_iter(b'\n', text).find_map(blank_line_end)?;
        (len <= LONGEST_HEAD).then(|| (Head(&text[..len]), &text[len..]))
    }

    /// Adds `text` to the head up to the end of a line, and returns the rest.
    fn add_line<'t>(&mut self, text: &'t [u8], emit: &mut impl FnMut(Piece)) -> &'t [u8] {
        let line_len = memchr::memchr(b'\n', text).map_or(text.len(), |at| at + 1);
        let (line, rest) = text.split_at(line_len.min(LONGEST_HEAD + 1 - self.head.len()));
        self.head.extend_from_slice(line);
        if self.head.len() > LONGEST_HEAD {
            emit(Piece::Doubt(BatchError::TooLong));
            self.skip_head(emit);
            self.place = Place::Preamble;
        } else if line.ends_with(b"\n") {
            let line = &self.head[mem::replace(&mut self.line_start, self.head.len())..];
            if self.place == Place::Message && self.head.trim_ascii_start().is_empty() {
                self.skip_head(emit);
            } else if without_line_end(line).is_empty() {
                self.end_head(emit);
            }
        }
        rest
    }

    fn end_head(&mut self, emit: &mut impl FnMut(Piece)) {
        let mut head = mem::take(&mut self.head);
        self.emit_head(Head(&head), emit);
        head.clear();
        (self.head, self.line_start) = (head, 0);
    }

    fn emit_head(&mut self, head: Head, emit: &mut impl FnMut(Piece)) {
        match self.place {
            Place::Envelope => {
                emit(Piece::Envelope(head));
                self.place = Place::Message;
                if let Some(content_type) =
                    head.get("content-type").filter(|found| is_multipart(found))
                {
                    self.place = Place::Preamble;
                    match head::boundary(content_type) {
                        Ok(boundary)
                            if self.boundaries.len() == 1 && self.boundaries[0] != boundary =>
                        {
                            self.boundaries.push(boundary.to_vec());
                        }
                        Ok(_) => emit(Piece::Doubt(BatchError::Nested)),
                        Err(doubt) => emit(Piece::Doubt(doubt)),
                    }
                }
            }
            Place::Message if !head.0.trim_ascii().is_empty() => {
                emit(Piece::Message(head));
                self.place = Place::Body;
            }
            _ => emit(Piece::Frame(head.0)),
        }
    }

    fn skip_head(&mut self, emit: &mut impl FnMut(Piece)) {
        emit(Piece::Frame(&self.head));
        self.head.clear();
        self.line_start = 0;
    }

    fn pass(&mut self, bytes: &[u8]) {
        self.previous = bytes.last().copied().unwrap_or(self.previous);
        self.position += bytes.len() as u64;
    }
}
