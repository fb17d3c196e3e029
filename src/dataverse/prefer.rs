//! The `Prefer` header, which holds a list that several parties add to.

use std::collections::HashSet;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::text::after;

const PREFER: HeaderName = HeaderName::from_static("prefer");

/// Adds preferences, in place of any of the same name.
pub fn impose(headers: &mut HeaderMap, preferences: &HeaderValue) {
    let all = joined([preferences].into_iter().chain(headers.get_all(PREFER)));
    headers.insert(PREFER, all.unwrap_or_else(|| preferences.clone()));
}

/// Adds the preferences that `headers` does not have yet.
pub fn add_missing(headers: &mut HeaderMap, preferences: &HeaderValue) {
    let all = joined(headers.get_all(PREFER).into_iter().chain([preferences]));
    headers.insert(PREFER, all.unwrap_or_else(|| preferences.clone()));
}

/// One list, with only the first preference of each name.
fn joined<'a>(lists: impl Iterator<Item = &'a HeaderValue>) -> Option<HeaderValue> {
    let mut names = HashSet::new();
    let preferences = lists.flat_map(|list| {
        let mut quoted = false;
        list.as_bytes().split(move |&byte| {
            quoted ^= byte == b'"';
            byte == b',' && !quoted
        })
    });
    let is_first = |preference: &&[u8]| {
        let name = preference
            .split(|byte| b"=; ".contains(byte))
            .next()
            .unwrap_or_default();
        !name.is_empty() && names.insert(after(name, "odata.").unwrap_or(name).to_ascii_lowercase())
    };
    let kept: Vec<_> = preferences
        .map(<[u8]>::trim_ascii)
        .filter(is_first)
        .collect();
    HeaderValue::from_bytes(&kept.join(&b',')).ok()
}
