//! The `Prefer` header, which holds a list that several parties add to.

use std::collections::HashSet;

use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::text::{after, is_one_of};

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

/// Asks for these annotations, beside those that `headers` asks for.
pub fn add_annotations(
    headers: &mut HeaderMap,
    annotations: &str,
) -> Result<(), InvalidHeaderValue> {
    let is_annotations = |it: &&[u8]| name_of(it) == b"include-annotations";
    let lists = headers.get_all(PREFER).iter();
    let asked = lists.flat_map(preferences).find(is_annotations);
    let asked = String::from_utf8_lossy(asked.unwrap_or_default());
    let list = match asked
        .split_once('=')
        .map(|(_, list)| list.trim_matches([' ', '"']))
    {
        Some("*") => return Ok(()),
        Some(asked) => format!("{asked},{annotations}"),
        None => annotations.to_owned(),
    };
    impose(
        headers,
        &format!("odata.include-annotations=\"{list}\"").try_into()?,
    );
    Ok(())
}

/// Whether every preference in the list has one of these names.
pub(super) fn asks_only_for(list: &HeaderValue, names: &[&str]) -> bool {
    preferences(list).all(|it| is_one_of(&name_of(it), names))
}

/// One list, with only the first preference of each name.
fn joined<'a>(lists: impl Iterator<Item = &'a HeaderValue>) -> Option<HeaderValue> {
    let mut names = HashSet::from([Vec::new()]);
    let is_first = |preference: &&[u8]| names.insert(name_of(preference));
    let kept: Vec<_> = lists.flat_map(preferences).filter(is_first).collect();
    HeaderValue::from_bytes(&kept.join(&b',')).ok()
}

fn preferences(list: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    let is_separator = move |&byte: &u8| {
        quoted ^= byte == b'"';
        byte == b',' && !quoted
    };
    list.as_bytes().split(is_separator).map(<[u8]>::trim_ascii)
}

/// In lower case, and without the optional `odata.`.
fn name_of(preference: &[u8]) -> Vec<u8> {
    let mut words = preference.split(|byte| b"=; ".contains(byte));
    let name = words.next().unwrap_or_default();
    after(name, "odata.").unwrap_or(name).to_ascii_lowercase()
}
