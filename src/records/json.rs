//! Cuts a JSON array or JSON Lines into items, holding one item in memory at a time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::str::FromStr;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

const DEEPEST: u32 = 128;
const LARGEST_ITEM: u64 = 256 << 20;

/// Where a body's items are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SplitOn {
    /// A top-level array, or JSON Lines.
    Top,
    /// The array at a JSON Pointer.
    Pointer(String),
}

#[derive(Debug, thiserror::Error)]
#[error("expected `*` or a JSON Pointer such as `/value`")]
pub struct BadPointer;

impl FromStr for SplitOn {
    type Err = BadPointer;

    fn from_str(text: &str) -> Result<Self, BadPointer> {
        let escapes_are_valid = text
            .split('~')
            .skip(1)
            .all(|escaped| escaped.starts_with(['0', '1']));
        match text {
            "*" => Ok(Self::Top),
            _ if text.starts_with('/') && escapes_are_valid => Ok(Self::Pointer(text.to_owned())),
            _ => Err(BadPointer),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct SplitLimits {
    pub items: u64,
    pub bytes: u64,
}

impl SplitLimits {
    pub const JOB: Self = Self {
        items: 1_000_000,
        bytes: 1 << 30,
    };
    pub const NONE: Self = Self {
        items: u64::MAX,
        bytes: u64::MAX,
    };
}

#[derive(Debug, thiserror::Error)]
pub enum SplitError<E> {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Io(io::Error),
    /// The callback's own error.
    #[error(transparent)]
    Stopped(E),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InputError {
    #[error("the input is empty")]
    Empty,
    #[error("the input is UTF-16; save it as UTF-8")]
    Utf16,
    #[error("invalid JSON at line {line} column {column}: {cause}")]
    Syntax {
        line: usize,
        column: usize,
        cause: String,
    },
    #[error(
        "invalid JSON at line {line} column {column}: {cause} (expected a JSON array, or one whole item on each line)"
    )]
    Line {
        line: usize,
        column: usize,
        cause: String,
    },
    #[error("there is no array at `{0}`")]
    NoArray(String),
    #[error("JSON is nested more than {DEEPEST} deep at line {line}")]
    TooDeep { line: usize },
    #[error("a split takes at most {0} items")]
    TooManyItems(u64),
    #[error("a split takes at most {} MiB", .0 >> 20)]
    TooManyBytes(u64),
    #[error("a value is larger than {} MiB at line {line}", LARGEST_ITEM >> 20)]
    ItemTooLarge { line: usize },
}

impl InputError {
    pub fn is_too_large(&self) -> bool {
        matches!(
            self,
            Self::TooManyItems(_) | Self::TooManyBytes(_) | Self::ItemTooLarge { .. }
        )
    }
}

impl<E> From<io::Error> for SplitError<E> {
    fn from(error: io::Error) -> Self {
        error.downcast().map_or_else(Self::Io, Self::Input)
    }
}

/// Hands each item's bytes to `each`, in order, and returns how many there were.
///
/// An error can follow any number of items, so none may be acted on until this has returned.
pub fn split<E>(
    input: impl Read,
    on: &SplitOn,
    limits: SplitLimits,
    mut each: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<u64, SplitError<E>> {
    let item_bytes = Cell::new(0);
    let mut count = 0;
    let mut take = |item: &RawValue| {
        count += 1;
        if count > limits.items {
            return Err(InputError::TooManyItems(limits.items).into());
        }
        item_bytes.set(0);
        each(item.get().as_bytes()).map_err(SplitError::Stopped)
    };
    let (first, input) = open(Guard::new(input, limits.bytes, &item_bytes))?;
    match on {
        SplitOn::Pointer(pointer) => split_array(input, pointer, &mut take)?,
        SplitOn::Top if first == b'[' => split_array(input, "", &mut take)?,
        SplitOn::Top => split_lines(input, &mut take)?,
    }
    Ok(count)
}

type Take<'a, E> = &'a mut dyn FnMut(&RawValue) -> Result<(), SplitError<E>>;

/// Drops a byte-order mark, and finds the first byte that is not blank.
fn open<E>(mut input: impl Read) -> Result<(u8, BufReader<impl Read>), SplitError<E>> {
    let mut start = Vec::new();
    input.by_ref().take(3).read_to_end(&mut start)?;
    match start[..] {
        [0xEF, 0xBB, 0xBF] => start.clear(),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => return Err(InputError::Utf16.into()),
        _ => {}
    }
    let mut input = BufReader::new(io::Cursor::new(start).chain(input));
    let (mut lines, mut columns) = (0, 0);
    let first = loop {
        match *input.fill_buf()?.first().ok_or(InputError::Empty)? {
            b'\n' => (lines, columns) = (lines + 1, 0),
            b' ' | b'\t' | b'\r' => columns += 1,
            first => break first,
        }
        input.consume(1);
    };
    // The blanks are put back, so that errors give true positions.
    let blanks = io::repeat(b'\n')
        .take(lines)
        .chain(io::repeat(b' ').take(columns));
    Ok((
        first,
        BufReader::with_capacity(64 << 10, blanks.chain(input)),
    ))
}

fn split_lines<E>(input: impl BufRead, take: Take<E>) -> Result<(), SplitError<E>> {
    for (line, text) in (1..).zip(input.split(b'\n')) {
        let text = text?;
        if !text.trim_ascii().is_empty() {
            let invalid = |error: serde_json::Error| InputError::Line {
                line,
                column: error.column(),
                cause: cause(&error),
            };
            take(serde_json::from_slice(&text).map_err(invalid)?)?;
        }
    }
    Ok(())
}

fn split_array<E>(input: impl Read, pointer: &str, take: Take<E>) -> Result<(), SplitError<E>> {
    let path: Vec<_> = pointer
        .split('/')
        .skip(1)
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
        .collect();
    let mut stopped = None;
    let mut json = serde_json::Deserializer::from_reader(input);
    let seek = Seek {
        path: &path,
        take: &mut |item| take(item).map_err(|error| stopped = Some(error)).is_ok(),
    };
    let found = seek
        .deserialize(&mut json)
        .and_then(|found| json.end().map(|()| found));
    match (stopped, found) {
        (Some(error), _) => Err(error),
        (None, Ok(true)) => Ok(()),
        (None, Ok(false)) => Err(InputError::NoArray(pointer.to_owned()).into()),
        (None, Err(error)) if error.is_io() => Err(io::Error::from(error).into()),
        (None, Err(error)) => Err(InputError::Syntax {
            line: error.line(),
            column: error.column(),
            cause: cause(&error),
        }
        .into()),
    }
}

/// The parser's message without its position.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause)
        .to_owned()
}

/// Walks down `path`, skipping all else, and says whether it led to an array.
struct Seek<'a> {
    path: &'a [String],
    /// Returns whether to go on.
    take: &'a mut dyn FnMut(&RawValue) -> bool,
}

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.path.is_empty() {
            "the array to split"
        } else {
            "an object that holds the array to split"
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<bool, A::Error> {
        let Some((token, path)) = self.path.split_first() else {
            while let Some(item) = array.next_element::<Box<RawValue>>()? {
                if !(self.take)(&item) {
                    return Err(de::Error::custom("stopped"));
                }
            }
            return Ok(true);
        };
        let (wanted, mut found) = (token.parse::<u64>().ok(), false);
        for index in 0.. {
            let element = if wanted == Some(index) {
                array.next_element_seed(Seek {
                    path,
                    take: self.take,
                })?
            } else {
                array.next_element()?.map(|IgnoredAny| false)
            };
            let Some(has_array) = element else { break };
            found |= has_array;
        }
        Ok(found)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<bool, A::Error> {
        let mut found = None;
        while let Some(key) = object.next_key::<String>()? {
            match self.path.split_first().filter(|(token, _)| **token == key) {
                Some(_) if found.is_some() => {
                    return Err(de::Error::custom(format_args!("`{key}` occurs twice")));
                }
                Some((_, path)) => {
                    found = Some(object.next_value_seed(Seek {
                        path,
                        take: self.take,
                    })?)
                }
                None => object.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(found == Some(true))
    }
}

/// Enforces the limits on size and depth, which the parser has none of for values it does not build.
struct Guard<'a, R> {
    input: io::Take<R>,
    most_bytes: u64,
    /// Read since the last item was taken.
    item_bytes: &'a Cell<u64>,
    line: usize,
    depth: u32,
    in_string: bool,
    escaped: bool,
}

impl<'a, R: Read> Guard<'a, R> {
    fn new(input: R, most_bytes: u64, item_bytes: &'a Cell<u64>) -> Self {
        let input = input.take(most_bytes.saturating_add(1));
        Self {
            input,
            most_bytes,
            item_bytes,
            line: 1,
            depth: 0,
            in_string: false,
            escaped: false,
        }
    }

    fn check(&mut self, bytes: &[u8]) -> Result<(), InputError> {
        self.item_bytes.update(|so_far| so_far + bytes.len() as u64);
        if self.input.limit() == 0 {
            return Err(InputError::TooManyBytes(self.most_bytes));
        } else if self.item_bytes.get() > LARGEST_ITEM {
            return Err(InputError::ItemTooLarge { line: self.line });
        }
        for &byte in bytes {
            match byte {
                _ if self.depth > DEEPEST => break,
                b'\n' => (self.line, self.in_string, self.escaped) = (self.line + 1, false, false),
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'[' | b'{' if !self.in_string => self.depth += 1,
                b']' | b'}' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok(())
    }
}

impl<R: Read> Read for Guard<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Reported a read late, so that a syntax error that unbalanced the brackets is found first.
        if self.depth > DEEPEST {
            return Err(io::Error::other(InputError::TooDeep { line: self.line }));
        }
        let len = self.input.read(buffer)?;
        self.check(&buffer[..len]).map_err(io::Error::other)?;
        Ok(len)
    }
}

#[cfg(test)]
mod tests;
