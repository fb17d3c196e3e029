//! What the policy needs to know of a `$batch` request.

use http::HeaderName;

use super::BatchError;
use super::head::{Head, RequestLine, check_charset, field, without_line_end};
use super::reader::Piece;
use crate::dataverse::content::is_multipart;
use crate::dataverse::operation::Operation;
use crate::dataverse::privilege::{in_query, is_write, overrides_to_write};
use crate::dataverse::text::{is_one_of, mentions};
use crate::dataverse::{Privilege, Privileges, is_batch};

/// The service's limit, with room for an origin that grows when it is rewritten.
const LONGEST_URL: usize = (64 << 10) + 512;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BatchSummary {
    /// The requests in the batch, those in change sets included.
    pub parts: u64,
    pub writes: bool,
    /// Asked for by any request or MIME header inside the batch.
    pub privileges: Privileges,
    /// The change sets, and the requests outside them: what succeeds or fails by itself.
    units: u64,
    in_change_set: bool,
    has_actions: bool,
}

/// Builds the summary. Most parts repeat the headers of the one before, which then add nothing.
#[derive(Debug)]
pub(super) struct Inspection {
    pub so_far: Result<BatchSummary, BatchError>,
    last_headers: Vec<u8>,
}

impl Inspection {
    pub fn new() -> Self {
        Self {
            so_far: Ok(BatchSummary::default()),
            last_headers: Vec::new(),
        }
    }

    pub fn add(&mut self, piece: &Piece) {
        if let Err(error) = self.try_add(piece) {
            self.so_far = Err(error);
        }
    }

    fn try_add(&mut self, piece: &Piece) -> Result<(), BatchError> {
        let summary = self.so_far.as_mut().map_err(|error| *error)?;
        match *piece {
            Piece::Envelope(head) => summary.add_envelope(head)?,
            Piece::Message(head) => {
                let (line, headers) = head.split_first();
                summary.add_request_line(line)?;
                if headers.0 != self.last_headers {
                    summary.add_headers(headers)?;
                    headers.0.clone_into(&mut self.last_headers);
                }
            }
            Piece::Doubt(doubt) => return Err(doubt),
            Piece::ChangeSetEnd => summary.in_change_set = false,
            Piece::SameEnvelope(_) | Piece::Frame(_) | Piece::Body(_) | Piece::End => {}
        }
        Ok(())
    }
}

impl BatchSummary {
    /// Whether a failure anywhere in it undoes all of it.
    pub fn is_atomic(self) -> bool {
        self.units == 1 && !self.has_actions
    }

    fn add_envelope(&mut self, head: Head) -> Result<(), BatchError> {
        self.add_headers(head)?;
        match head.get("content-type") {
            Some(content_type) if is_multipart(content_type) => {
                self.units += 1;
                self.in_change_set = true;
                Ok(())
            }
            // As in `application/http, multipart/mixed`, which could open a change set unseen.
            Some(content_type) if mentions(content_type, "multipart") => {
                Err(BatchError::AmbiguousType)
            }
            content_type => check_charset(content_type.unwrap_or_default()),
        }
    }

    fn add_request_line(&mut self, line: &[u8]) -> Result<(), BatchError> {
        check_characters(line)?;
        let request = RequestLine::parse(line).ok_or(BatchError::RequestLine)?;
        if request.target.len() > LONGEST_URL {
            return Err(BatchError::TooLong);
        }
        if is_batch(request.target) {
            return Err(BatchError::Nested);
        }
        self.parts += 1;
        self.units += u64::from(!self.in_change_set);
        self.has_actions |= Operation::of(request.method, request.target) != Operation::Record;
        self.writes |= is_write(request.method);
        self.privileges.extend(in_query(request.target));
        Ok(())
    }

    fn add_headers(&mut self, head: Head) -> Result<(), BatchError> {
        let mut content_type = None;
        for line in head
            .lines()
            .filter(|line| !without_line_end(line).is_empty())
        {
            check_characters(line)?;
            // A folded line, or a space before the colon, makes the name invalid.
            let is_named = |(name, _): &(&[u8], _)| HeaderName::from_bytes(name).is_ok();
            let (name, value) = field(line).filter(is_named).ok_or(BatchError::Header)?;
            if is_one_of(
                name,
                &[
                    "content-transfer-encoding",
                    "content-encoding",
                    "transfer-encoding",
                ],
            ) && !is_one_of(value, &["binary", "8bit", "7bit", "identity"])
            {
                return Err(BatchError::Encoded);
            }
            if is_one_of(name, &["content-type"])
                && content_type
                    .replace(value)
                    .is_some_and(|first| is_multipart(first) || mentions(value, "multipart"))
            {
                return Err(BatchError::AmbiguousType);
            }
            self.writes |= overrides_to_write(name, value);
            self.privileges.extend(Privilege::of_header(name, value));
        }
        Ok(())
    }
}

fn check_characters(line: &[u8]) -> Result<(), BatchError> {
    // Without an early exit, the compiler can test many bytes at once.
    let has_control = without_line_end(line).iter().fold(false, |found, &byte| {
        found | (byte.is_ascii_control() & (byte != b'\t'))
    });
    if has_control {
        Err(BatchError::ControlCharacter)
    } else {
        Ok(())
    }
}
