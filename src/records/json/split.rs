//! Cuts a JSON array, JSON Lines or indented objects into items, holding one item in memory at a time.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::str::FromStr;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::error::{InputError, SplitError, in_line};
use super::guard::{Guard, READ_AHEAD, Taken};

/// Where a body's items are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SplitOn {
    /// A top-level array, JSON Lines, or indented objects with no array around them.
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

/// Hands each item's bytes to `each`, in order, and returns how many there were.
///
/// An error can follow any number of items, so none may be acted on until this has returned.
pub fn split<E>(
    input: impl Read,
    on: &SplitOn,
    limits: SplitLimits,
    mut each: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<u64, SplitError<E>> {
    let taken = Taken::default();
    let mut take = |item: &RawValue| {
        taken.add(item.get())?;
        if taken.count() > limits.items {
            return Err(InputError::TooManyItems(limits.items).into());
        }
        each(item.get().as_bytes()).map_err(SplitError::Stopped)
    };
    let (first, input) = open(Guard::new(input, limits.bytes, &taken))?;
    match on {
        SplitOn::Pointer(pointer) => split_array(input, pointer, &mut take)?,
        SplitOn::Top if first == b'[' => split_array(input, "", &mut take)?,
        SplitOn::Top => split_lines(input, &mut take)?,
    }
    Ok(taken.count())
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
            blank if blank.is_ascii_whitespace() => columns += 1,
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
        BufReader::with_capacity(READ_AHEAD, blanks.chain(input)),
    ))
}

fn split_lines<E>(mut input: impl BufRead, take: Take<E>) -> Result<(), SplitError<E>> {
    let (mut text, mut is_first) = (Vec::new(), true);
    for line in 1.. {
        text.clear();
        text.shrink_to(READ_AHEAD);
        if input.read_until(b'\n', &mut text)? == 0 {
            break;
        } else if text.trim_ascii().is_empty() {
            continue;
        }
        match serde_json::from_slice(text.strip_suffix(b"\n").unwrap_or(&text)) {
            Ok(item) => take(item)?,
            Err(error) if is_first && error.is_eof() => {
                // The blank lines are put back, so that errors give true positions.
                let start = io::repeat(b'\n').take(line as u64 - 1).chain(&text[..]);
                return split_indented(BufReader::new(start.chain(input)), take);
            }
            Err(error) => return Err(in_line(line, &error).into()),
        }
        is_first = false;
    }
    Ok(())
}

/// One object as PowerShell writes it, or several as `jq` does.
fn split_indented<E>(input: impl Read, take: Take<E>) -> Result<(), SplitError<E>> {
    let mut items = serde_json::Deserializer::from_reader(input).into_iter::<Box<RawValue>>();
    items.try_for_each(|item| take(&item?))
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
        (None, Err(error)) => Err(error.into()),
    }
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

/// Adds an item to JSON Lines. In JSON, a line break can only be white space between tokens.
pub fn append_line(lines: &mut Vec<u8>, item: &[u8]) {
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\r', b'\n', item).chain([item.len()]) {
        lines.extend_from_slice(&item[start..end]);
        start = end + 1;
    }
    lines.push(b'\n');
}
