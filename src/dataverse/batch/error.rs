//! Why a `$batch` request is refused.

/// Why a `$batch` request cannot be vouched for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("a $batch needs `Content-Type: multipart/mixed` with a boundary")]
    NotMultipart,
    #[error("a $batch, or a part of it, has a repeated or ambiguous Content-Type or boundary")]
    AmbiguousType,
    #[error("a $batch and its parts must be UTF-8, without content or transfer encoding")]
    Encoded,
    #[error("a boundary of the $batch occurs elsewhere than on a line of its own")]
    StrayBoundary,
    #[error("a $batch has text after a closing boundary")]
    TextAfterEnd,
    #[error("a change set of the $batch has no closing boundary")]
    UnclosedChangeSet,
    #[error("a $batch cannot hold another $batch, nor a change set another change set")]
    Nested,
    #[error("a part of the $batch does not start with `METHOD URL HTTP/1.1`")]
    RequestLine,
    #[error(
        "a header in the $batch is not `Name: value` on one line, or no blank line follows the headers"
    )]
    Header,
    #[error(
        "a request line or header in the $batch holds a control character or a lone carriage return"
    )]
    ControlCharacter,
    #[error("a part of the $batch has a URL over 64 KiB or headers over 128 KiB")]
    TooLong,
}
