//! Tells of a `Dvgate-*` header that does not exist. Its caller would never notice that it is ignored.

use std::collections::HashSet;

use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;

use crate::wire::names;

/// Callers choose the names, so only this many are remembered, and no more are logged.
const MOST_NAMES: usize = 100;
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct Misspellings(Mutex<HashSet<HeaderName>>);

impl Misspellings {
    pub fn report(&self, steering: &HeaderMap, caller: &str) {
        let is_unknown = |name: &&HeaderName| {
            !names::IN_REQUESTS.contains(name) && name.as_str().len() <= LONGEST_NAME
        };
        for name in steering.keys().filter(is_unknown) {
            let mut logged = self.0.lock();
            if logged.len() < MOST_NAMES && logged.insert(name.clone()) {
                let (header, known) = (name.as_str(), names::IN_REQUESTS.map(HeaderName::as_str));
                let nearest = known
                    .into_iter()
                    .min_by_key(|it| strsim::damerau_levenshtein(it, header));
                tracing::warn!(caller, header, nearest, "an unknown header is ignored");
            }
        }
    }
}
