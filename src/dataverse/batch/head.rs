//! The header blocks inside a multipart body.

use std::iter;

use http::StatusCode;

use super::BatchError;
use crate::dataverse::content::is_multipart;
use crate::dataverse::text::{after, is_one_of, mentions, split_once};

const LONGEST_BOUNDARY: usize = 200;

/// Lines up to a blank one, each with the line end it came with.
#[derive(Clone, Copy)]
pub(super) struct Head<'a>(pub &'a [u8]);

impl<'a> Head<'a> {
    pub fn lines(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        iter::from_fn(move || {
            let len = memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1);
            rest.split_off(..len).filter(|line| !line.is_empty())
        })
    }

    /// The request or status line, and the headers after it.
    pub fn split_first(self) -> (&'a [u8], Self) {
        let first = self.lines().next().unwrap_or_default();
        (first, Self(&self.0[first.len()..]))
    }

    pub fn status(self) -> Option<StatusCode> {
        let code = after(self.0, "HTTP/")?
            .split(u8::is_ascii_whitespace)
            .nth(1)?;
        StatusCode::from_bytes(code).ok()
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.lines().filter_map(field)
    }

    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.lines().find_map(|line| value_of(line, name))
    }
}

/// The line's value, if it is the header of that name.
pub(super) fn value_of<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let has_colon = line.get(name.len()) == Some(&b':');
    let rest = has_colon.then(|| after(line, name))??;
    Some(rest[1..].trim_ascii())
}

/// A header's name, as written, and its value.
pub(super) fn field(line: &[u8]) -> Option<(&[u8], &[u8])> {
    split_once(line, b':').map(|(name, value)| (name, value.trim_ascii()))
}

pub(super) fn without_line_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n")
        .or_else(|| line.strip_suffix(b"\n"))
        .unwrap_or(line)
}

pub(super) struct RequestLine<'a> {
    pub method: &'a [u8],
    /// May hold raw spaces and UTF-8.
    pub target: &'a [u8],
    /// From the space before the version to the line end.
    pub tail: &'a [u8],
}

impl<'a> RequestLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (method, rest) = split_once(line, b' ')?;
        let (target, tail) = rest.split_at(memchr::memrchr(b' ', rest.trim_ascii_end())?);
        let is_method = !method.is_empty() && method.iter().all(u8::is_ascii_alphabetic);
        (is_method && tail.starts_with(b" HTTP/")).then_some(Self {
            method,
            target,
            tail,
        })
    }
}

/// The boundary of a multipart `Content-Type`, if there is only one way to read it.
pub fn boundary(content_type: &[u8]) -> Result<&[u8], BatchError> {
    if !is_multipart(content_type) {
        return Err(BatchError::NotMultipart);
    }
    let mut found = None;
    for parameter in parameters(content_type) {
        let (name, value) = parameter?;
        if name.eq_ignore_ascii_case(b"boundary") && found.is_none() && is_boundary(value) {
            found = Some(value);
        } else if mentions(name, "boundary") || mentions(value, "boundary") {
            return Err(BatchError::AmbiguousType);
        }
    }
    check_charset(content_type)?;
    found.ok_or(BatchError::NotMultipart)
}

/// In any other charset, the service would find lines that a search for bytes does not.
pub(super) fn check_charset(content_type: &[u8]) -> Result<(), BatchError> {
    parameters(content_type).try_for_each(|parameter| {
        let (name, value) = parameter?;
        let is_foreign = mentions(name, "charset")
            && !is_one_of(value, &["utf-8", "utf8", "us-ascii", "iso-8859-1"]);
        if is_foreign {
            Err(BatchError::Encoded)
        } else {
            Ok(())
        }
    })
}

fn parameters(content_type: &[u8]) -> impl Iterator<Item = Result<(&[u8], &[u8]), BatchError>> {
    let parameters = content_type
        .split(|&byte| byte == b';')
        .skip(1)
        .map(<[u8]>::trim_ascii);
    parameters
        .filter(|parameter| !parameter.is_empty())
        .map(|parameter| {
            let (name, value) = split_once(parameter, b'=').ok_or(BatchError::AmbiguousType)?;
            let (value, forbidden): (_, &[u8]) = match value {
                [b'"', quoted @ .., b'"'] => (quoted, b"\"\\"),
                bare => (bare, b"\"\\ \t,()'"),
            };
            let is_plain = !value.iter().any(|byte| forbidden.contains(byte));
            is_plain
                .then_some((name, value))
                .ok_or(BatchError::AmbiguousType)
        })
}

fn is_boundary(text: &[u8]) -> bool {
    (1..=LONGEST_BOUNDARY).contains(&text.len())
        && text.trim_ascii() == text
        && text.iter().all(|byte| (b' '..=b'~').contains(byte))
        // The opening of an encoded word, which mail parsers would decode.
        && !text.starts_with(b"=?")
}
