//! The rows of a CSV file, each with the number that a spreadsheet shows and the text that it had.

use std::io::{self, Read};

use csv::{ErrorKind, ReaderBuilder, StringRecord};

use crate::records::json::LARGEST_ITEM;

/// A fault after which no further row can be read.
#[derive(Debug, thiserror::Error)]
pub enum SheetError {
    #[error("the file is empty")]
    Empty,
    #[error("the text in row {0} is not UTF-8")]
    NotUtf8(u64),
    #[error("row {0} is larger than {size} MiB; is a quote in it never closed?", size = LARGEST_ITEM >> 20)]
    TooLarge(u64),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a row's cells cannot be matched with the header's names.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    #[error(
        "a quote is never closed, or text follows it; put the whole cell in quotes, and double the quotes inside"
    )]
    Quotes,
    #[error(
        "it ends after cell {found} of {wanted}; add the missing delimiters, or remove the row if it is no record"
    )]
    TooFewCells { found: usize, wanted: usize },
    #[error(
        "cell {0} has no name in the header; name its column, or put quotes around a value that holds the delimiter"
    )]
    Unnamed(usize),
}

pub struct Row<'a> {
    pub number: u64,
    pub cells: &'a StringRecord,
    /// As in the file, without the line's end.
    pub text: &'a [u8],
}

impl Row<'_> {
    /// The parser mends a stray quote without a word, by dropping it or by joining rows.
    pub(super) fn has_sound_quotes(&self) -> bool {
        if memchr::memchr(b'"', self.text).is_none() {
            return true;
        }
        let mut start = 0;
        self.cells.iter().all(|cell| {
            let is_quoted = self.text.get(start) == Some(&b'"');
            let quotes = match is_quoted {
                true => 2 + memchr::memchr_iter(b'"', cell.as_bytes()).count(),
                false => 0,
            };
            let end = start + cell.len() + quotes;
            start = end + 1;
            !is_quoted || self.text.get(end - 1) == Some(&b'"')
        }) && start == self.text.len() + 1
    }
}

pub struct Rows<R> {
    reader: csv::Reader<Recorder<R>>,
    cells: StringRecord,
    number: u64,
    /// The parser leaves the second half of a CRLF for the next row.
    ended_in_cr: bool,
}

impl<R: Read> Rows<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        let recorder = Recorder {
            input,
            bytes: Vec::new(),
            taken: 0,
        };
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false);
        Self {
            reader: builder.flexible(true).from_reader(recorder),
            cells: StringRecord::new(),
            number: 0,
            ended_in_cr: false,
        }
    }

    /// Lines with nothing on them are counted, but not returned.
    pub fn read(&mut self) -> Result<Option<Row<'_>>, SheetError> {
        let start = self.reader.position().byte();
        let read = self.reader.read_record(&mut self.cells);
        let len = self.reader.position().byte() - start;
        let text = self.reader.get_mut().take_row(len as usize);

        let is_line_end = |byte: &&u8| b"\r\n".contains(byte);
        let (before, text) = text.split_at(text.iter().take_while(is_line_end).count());
        for &byte in before {
            self.number += u64::from(byte == b'\r' || !self.ended_in_cr);
            self.ended_in_cr = byte == b'\r';
        }
        self.number += 1;
        self.ended_in_cr = text.ends_with(b"\r");
        let line_end = text.iter().rev().take(1).filter(is_line_end).count();

        let number = self.number;
        match read {
            Ok(is_row) => Ok(is_row.then(|| Row {
                number,
                cells: &self.cells,
                text: &text[..text.len() - line_end],
            })),
            Err(error) => Err(match error.kind() {
                ErrorKind::Utf8 { .. } => SheetError::NotUtf8(number),
                ErrorKind::Io(cause) if cause.kind() == io::ErrorKind::FileTooLarge => {
                    SheetError::TooLarge(number)
                }
                _ => SheetError::Io(error.into()),
            }),
        }
    }
}

/// Keeps the bytes that the parser has read until their row is taken.
struct Recorder<R> {
    input: R,
    bytes: Vec<u8>,
    taken: usize,
}

impl<R> Recorder<R> {
    fn take_row(&mut self, len: usize) -> &[u8] {
        self.taken += len;
        &self.bytes[self.taken - len..self.taken]
    }
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        if self.bytes.len() as u64 > LARGEST_ITEM {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let len = self.input.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..len]);
        Ok(len)
    }
}
