//! The `Dvgate-*` headers by which a caller steers one call.

use http::{HeaderMap, HeaderName};

use crate::config::CallerConfig;
use crate::schedule::{Affinity, Priority};
use crate::wire::{Code, Problem, names};

/// The headers that speak to the gateway. Most calls have none, and an empty map answers every
/// lookup without hashing.
pub fn steering(headers: &HeaderMap) -> HeaderMap {
    let steers = |name: &HeaderName| {
        name.as_str().starts_with(names::HEADER_PREFIX) || name == names::IDEMPOTENCY_KEY
    };
    let ours = headers.iter().filter(|(name, _)| steers(name));
    ours.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

pub struct Options {
    pub affinity: Option<Affinity>,
    pub priority: Priority,
    pub idempotent: bool,
}

impl Options {
    pub fn read(headers: &HeaderMap, caller: &CallerConfig) -> Result<Self, Problem> {
        let asked = choice(
            headers,
            &names::PRIORITY,
            &Priority::ALL.map(|each| (each.as_str(), each)),
        )?;
        Ok(Self {
            affinity: headers.get(&names::KEY).map(Affinity::of),
            priority: match caller.priority {
                Some(Priority::Bulk) => Priority::Bulk,
                Some(Priority::Interactive) | None => asked.unwrap_or(Priority::Interactive),
            },
            idempotent: flag(headers, &names::IDEMPOTENT)?,
        })
    }
}

pub fn flag(headers: &HeaderMap, name: &HeaderName) -> Result<bool, Problem> {
    Ok(choice(headers, name, &[("true", true), ("false", false)])?.unwrap_or(false))
}

/// The meaning of a header that must be one of some words, in any letter case.
pub fn choice<T: Copy>(
    headers: &HeaderMap,
    name: &HeaderName,
    words: &[(&str, T)],
) -> Result<Option<T>, Problem> {
    let Some(value) = headers.get(name) else {
        return Ok(None);
    };
    match words
        .iter()
        .find(|(word, _)| value.as_bytes().eq_ignore_ascii_case(word.as_bytes()))
    {
        Some(&(_, meaning)) => Ok(Some(meaning)),
        None => {
            let words: Vec<_> = words.iter().map(|&(word, _)| word).collect();
            let words = words.join("` or `");
            Err(Code::BadRequest.because(format_args!("the header {name} must be `{words}`")))
        }
    }
}
