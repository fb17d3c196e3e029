//! Tells OData, which holds links, from a user's file, which may look just like it.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};

use super::target;
use super::text::{after, is_one_of, mentions, split_once};

/// Headers and query parameters that only come with a file's content.
const FILE_MARKS: &[&str] = &[
    "x-ms-file-name",
    "x-ms-transfer-mode",
    "content-range",
    "sessiontoken",
    "mimetype",
];

pub(super) fn content_type(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes)
}

pub(super) fn is_encoded(headers: &HeaderMap) -> bool {
    headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .any(|coding| !is_one_of(coding.as_bytes(), &["identity"]))
}

pub(super) fn is_json(content_type: &[u8]) -> bool {
    after(content_type, "application/json").is_some()
        || mentions(
            split_once(content_type, b';').map_or(content_type, |(media, _)| media),
            "json",
        )
}

pub(super) fn is_multipart(content_type: &[u8]) -> bool {
    after(content_type, "multipart/").is_some()
}

pub(super) fn marks_a_file(name: &[u8]) -> bool {
    is_one_of(name, FILE_MARKS)
}

pub(super) fn is_upload<'a>(
    method: &[u8],
    target: &[u8],
    mut header_names: impl Iterator<Item = &'a [u8]>,
) -> bool {
    header_names.any(marks_a_file)
        || target::parameter_names(target).any(|name| marks_a_file(&name))
        || target::is_raw_value(target)
        || (is_one_of(method, &["PATCH", "PUT"]) && target::is_column(target))
}
