//! Why JSON could not be cut into items, and the limits on it.

use std::io;

pub const DEEPEST: u32 = 128;
pub const LARGEST_ITEM: u64 = 32 << 20;
/// How the parser reports bytes that are not UTF-8.
const NOT_UTF8: &str = "invalid unicode code point";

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
    #[error("the text at line {line} is not UTF-8")]
    NotUtf8 { line: usize },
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
    #[error("record {number} is larger than {} MiB", LARGEST_ITEM >> 20)]
    ItemTooLarge { number: u64 },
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

impl<E> From<serde_json::Error> for SplitError<E> {
    fn from(error: serde_json::Error) -> Self {
        if error.is_io() {
            return io::Error::from(error).into();
        }
        let (line, column) = (error.line(), error.column());
        Self::Input(match cause(&error) {
            cause if cause == NOT_UTF8 => InputError::NotUtf8 { line },
            cause => InputError::Syntax {
                line,
                column,
                cause,
            },
        })
    }
}

/// The error of parsing one `line` by itself.
pub fn in_line(line: usize, error: &serde_json::Error) -> InputError {
    let column = error.column();
    match cause(error) {
        cause if cause == NOT_UTF8 => InputError::NotUtf8 { line },
        cause => InputError::Line {
            line,
            column,
            cause,
        },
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
