//! What a request's URL says about it.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::text::{after, is_one_of, mentions, split_once};

/// Whether the service could take this for `$batch`, however it is spelled.
pub fn is_batch(target: impl AsRef<[u8]>) -> bool {
    if memchr::memchr2(b'$', b'%', target.as_ref()).is_none() {
        return false;
    }
    let path = decoded_path(target.as_ref());
    let mut segments = path.rsplit(|byte| b"/\\".contains(byte));
    // Text in a key, as in `files(path='a/$batch')`, is followed by the key's closing quote.
    let mut in_key = false;
    segments.any(|segment| {
        in_key |= segment.contains(&b'\'');
        let name = segment.trim_ascii_start();
        let is_marked = ["$batch", "%24batch", "%u0024batch"]
            .iter()
            .any(|mark| after(name, mark).is_some());
        is_marked && (!in_key || mentions(&path, ".."))
    })
}

/// Whether this is `$batch` and nothing else, so that its parts are all that it asks for.
pub fn is_plain_batch(target: &str) -> bool {
    let path = decoded_path(target.as_bytes());
    let (root, name) = last_segments(&path);
    let version =
        after(root, "/api/data/v").filter(|it| it.first().is_some_and(u8::is_ascii_digit));
    is_one_of(name, &["$batch"])
        && version.is_some_and(|it| it.iter().all(|byte| b"0123456789.".contains(byte)))
}

/// Dataverse search, which has limits of its own.
pub(super) fn is_search(target: &str) -> bool {
    let path = decoded_path(target.as_bytes());
    after(&path, "/api/search/").is_some()
        || is_one_of(
            last_segments(&path).1,
            &["searchquery", "searchsuggest", "searchautocomplete"],
        )
}

/// The function whose answer lists the environment's endpoints.
pub(super) fn is_current_organization(target: &str) -> bool {
    let path = decoded_path(target.as_bytes());
    let mut segments = path.split(|&byte| byte == b'/').filter(|it| !it.is_empty());
    let below_root = segments.nth(3).unwrap_or_default();
    after(unqualified(below_root), "RetrieveCurrentOrganization").is_some()
}

/// An action or a function can be named with or without its namespace.
pub(super) fn unqualified(name: &[u8]) -> &[u8] {
    after(name, "Microsoft.Dynamics.CRM.").unwrap_or(name)
}

/// A property's raw content, such as a file.
pub(super) fn is_raw_value(target: &[u8]) -> bool {
    is_one_of(last_segments(path(target)).1, &["$value", "%24value"])
}

/// One column of one record: `accounts(…)/sample_file`.
pub(super) fn is_column(target: &[u8]) -> bool {
    let path = decoded_path(target);
    let (record, column) = last_segments(&path);
    record.ends_with(b")")
        && column
            .iter()
            .all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The decoded names of the query's parameters.
pub(super) fn parameter_names(target: &[u8]) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let queries = split_once(target, b'?').into_iter();
    queries
        .flat_map(|(_, query)| query.split(|&byte| byte == b'&'))
        .map(|pair| decoded(split_once(pair, b'=').map_or(pair, |(name, _)| name)))
}

pub(super) fn decoded_path(target: &[u8]) -> Cow<'_, [u8]> {
    decoded(path(target))
}

fn decoded(text: &[u8]) -> Cow<'_, [u8]> {
    match memchr::memchr(b'%', text) {
        Some(_) => percent_decode(text).into(),
        None => text.into(),
    }
}

/// A path's last segment, and all that precedes it.
pub(super) fn last_segments(path: &[u8]) -> (&[u8], &[u8]) {
    let path = path.strip_suffix(b"/").unwrap_or(path);
    match memchr::memrchr(b'/', path) {
        Some(at) => (&path[..at], &path[at + 1..]),
        None => (b"", path),
    }
}

fn path(target: &[u8]) -> &[u8] {
    split_once(target, b'?').map_or(target, |(path, _)| path)
}
