//! Resource paths such as `accounts(accountnumber='A/1')/contacts/$ref`, and the literals in them.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use uuid::Uuid;

use crate::simulator::message::Error;

pub struct Segment {
    pub name: String,
    pub key: Option<Key>,
}

#[derive(Debug)]
pub enum Key {
    Id(Uuid),
    /// Values by column.
    Alternate(BTreeMap<String, Value>),
}

impl Segment {
    /// The segment in a form that patterns can match.
    pub fn shape(&self) -> (&str, Option<&Key>) {
        (&self.name, self.key.as_ref())
    }
}

pub fn parse(path: &str) -> Result<Vec<Segment>, Error> {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    segments
        .map(|raw| {
            let text = percent_decode_str(raw).decode_utf8().ok();
            let parsed = text.and_then(|text| segment(&text));
            parsed.ok_or_else(|| Error::bad_request(format!("Error in query syntax: '{raw}'.")))
        })
        .collect()
}

fn segment(text: &str) -> Option<Segment> {
    let (name, arguments) = match text.split_once('(') {
        Some((name, rest)) => (name, rest.strip_suffix(')')?),
        None => (text, ""),
    };
    let key = match arguments {
        "" => None,
        _ => Some(key(arguments)?),
    };
    Some(Segment {
        name: name.to_owned(),
        key,
    })
}

fn key(mut text: &str) -> Option<Key> {
    if let Ok(id) = Uuid::parse_str(text) {
        return Some(Key::Id(id));
    }
    let mut values = BTreeMap::new();
    loop {
        let (column, rest) = text.split_once('=')?;
        let (value, rest) = literal(rest)?;
        values.insert(column.trim().to_owned(), value);
        match rest {
            "" => return Some(Key::Alternate(values)),
            _ => text = rest.strip_prefix(',')?,
        }
    }
}

/// Reads the literal at the start of `text`, and returns it with what follows.
pub fn literal(text: &str) -> Option<(Value, &str)> {
    let Some(mut rest) = text.strip_prefix('\'') else {
        let (word, rest) = text.split_at(text.find([' ', ',', ')']).unwrap_or(text.len()));
        let is_date = || word.get(4..5) == Some("-") && word.starts_with(char::is_numeric);
        let value = match Uuid::parse_str(word) {
            Ok(id) => id.to_string().into(),
            Err(_) if is_date() => word.into(),
            Err(_) => serde_json::from_str(word).ok()?,
        };
        return Some((value, rest));
    };
    let mut value = String::new();
    loop {
        let (run, after) = rest.split_once('\'')?;
        value.push_str(run);
        match after.strip_prefix('\'') {
            Some(after_doubled_quote) => rest = after_doubled_quote,
            None => return Some((value.into(), after)),
        }
        value.push('\'');
    }
}

/// Entity sets are in lower case, which tells them from functions and actions.
pub fn is_entity_set(name: &str) -> bool {
    name.bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

/// `accounts` is the set of the table `account`.
pub fn logical_name(set: &str) -> String {
    if let Some(stem) = set.strip_suffix("ies") {
        return format!("{stem}y");
    }
    let sibilant = set.strip_suffix("es").filter(|stem| ends_in_sibilant(stem));
    sibilant.or(set.strip_suffix('s')).unwrap_or(set).to_owned()
}

pub fn set_name(logical_name: &str) -> String {
    match logical_name.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if ends_in_sibilant(logical_name) => format!("{logical_name}es"),
        None => format!("{logical_name}s"),
    }
}

fn ends_in_sibilant(word: &str) -> bool {
    ["ss", "x", "ch", "sh"]
        .iter()
        .any(|end| word.ends_with(end))
}

pub fn id_column(set: &str) -> String {
    logical_name(set) + "id"
}
