//! Fills the `{field}` places of a split's URL from an item, so that a value stays data.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::value::RawValue;

use super::fetch_xml;
use crate::dataverse::is_batch;
use crate::wire::has_dot_segment;

const LONGEST_URL: usize = 64 << 10;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const RESERVED_IN_STRING: &AsciiSet = &RESERVED.remove(b'\'');

/// How the upstream reads its URLs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UrlDialect {
    /// Parses the URL after decoding it, so percent-encoding alone does not keep a value data.
    OData,
    Plain,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a `{{` in the path is not followed by a field's name and `}}`")]
pub struct UnclosedField;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FillError {
    #[error("the item is not a JSON object, so it cannot fill the URL")]
    NotAnObject,
    #[error("the URL needs the field `{0}`, which is missing, null or empty")]
    Missing(String),
    #[error("the field `{0}` must be text, a number or a boolean to go in the URL")]
    NotScalar(String),
    #[error(
        "the field `{0}` is not a plain id, number or date; for text, write '{{{0}}}' in the URL, with the quotes"
    )]
    NeedsQuotes(String),
    #[error("the item's values would lead the URL to another resource")]
    LeavesPath,
    #[error("the item's values make the URL longer than 64 KiB")]
    TooLong,
}

#[derive(Debug, Clone)]
pub struct Template {
    dialect: UrlDialect,
    fields: Vec<Field>,
    tail: String,
}

#[derive(Debug, Clone)]
struct Field {
    /// The URL between the previous field and this one.
    lead: String,
    name: String,
    in_quotes: bool,
    in_xml: bool,
}

impl Template {
    /// `target` is a path and query. Braces may be percent-encoded.
    pub fn parse(target: &str, dialect: UrlDialect) -> Result<Self, UnclosedField> {
        // The same offsets as `target`, with each mark in one spelling.
        let marks = target
            .to_ascii_uppercase()
            .replace("%7B", "{\0\0")
            .replace("%7D", "}\0\0")
            .replace("%27", "'\0\0");
        let past = |mark: usize| {
            mark + if target.as_bytes()[mark] == b'%' {
                3
            } else {
                1
            }
        };
        let path_len = target.find('?').unwrap_or(target.len());
        let (mut fields, mut copied) = (Vec::new(), 0);
        for (open, _) in marks.match_indices('{') {
            let start = past(open);
            let end = marks[start..]
                .find(['{', '}', '/', '?'])
                .map(|len| start + len);
            let close = end.filter(|&end| end > start && marks[end..].starts_with('}'));
            let Some(close) = close else {
                if open < path_len {
                    return Err(UnclosedField);
                }
                continue;
            };
            let name = percent_decode_str(&target[start..close])
                .decode_utf8_lossy()
                .into_owned();
            // Braces also surround GUIDs, and JSON in a query.
            if uuid::Uuid::try_parse(&name).is_ok()
                || (open > path_len && name.contains(['"', '\'', ':', '&']))
            {
                continue;
            }
            // A string cannot go on from one parameter into the next.
            let parameter =
                (open > path_len).then(|| target[..open].rfind('&').unwrap_or(0).max(path_len));
            let before = &target[parameter.map_or(0, |at| at + 1)..open];
            let in_quotes = marks[open - before.len()..open].matches('\'').count() % 2 == 1;
            let in_xml = parameter.is_some() && is_fetch_xml(before);
            fields.push(Field {
                lead: target[copied..open].to_owned(),
                name,
                in_quotes,
                in_xml,
            });
            copied = past(close);
        }
        Ok(Self {
            dialect,
            fields,
            tail: target[copied..].to_owned(),
        })
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| &*field.name)
    }

    pub fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// The path and query for one item.
    pub fn fill(&self, item: &[u8]) -> Result<String, FillError> {
        if !self.has_fields() {
            return Ok(self.tail.clone());
        }
        let values: BTreeMap<String, &RawValue> =
            serde_json::from_slice(item).map_err(|_| FillError::NotAnObject)?;
        let mut target = String::new();
        for field in &self.fields {
            let value = field.text(values.get(&field.name).map_or("null", |value| value.get()))?;
            if target.len() + value.len() > LONGEST_URL {
                return Err(FillError::TooLong);
            }
            target.push_str(&field.lead);
            match self.dialect {
                UrlDialect::OData if field.in_xml => {
                    target.extend(utf8_percent_encode(&fetch_xml::escape(&value), RESERVED));
                }
                UrlDialect::OData if field.in_quotes => {
                    target.extend(utf8_percent_encode(
                        &value.replace('\'', "''"),
                        RESERVED_IN_STRING,
                    ));
                }
                UrlDialect::OData if !is_bare_literal(&value) => {
                    return Err(FillError::NeedsQuotes(field.name.clone()));
                }
                _ => target.extend(utf8_percent_encode(&value, RESERVED)),
            }
        }
        target.push_str(&self.tail);
        let path = target.split('?').next().unwrap_or_default();
        if target.len() > LONGEST_URL {
            Err(FillError::TooLong)
        } else if has_dot_segment(path, &[".", ".."])
            || (self.dialect == UrlDialect::OData && is_batch(&target))
        {
            Err(FillError::LeavesPath)
        } else {
            Ok(target)
        }
    }
}

impl Field {
    /// A number keeps its spelling, since it may have more digits than any number type.
    fn text(&self, json: &str) -> Result<String, FillError> {
        let not_scalar = || FillError::NotScalar(self.name.clone());
        match json {
            "null" | "\"\"" => Err(FillError::Missing(self.name.clone())),
            _ if json.starts_with(['[', '{']) => Err(not_scalar()),
            _ if json.starts_with('"') => serde_json::from_str(json).map_err(|_| not_scalar()),
            _ => Ok(json.to_owned()),
        }
    }
}

/// Whether a query's parameter, as far as it is given, holds FetchXML, bare or in an OData string.
fn is_fetch_xml(parameter: &str) -> bool {
    let parameter = percent_decode_str(parameter).decode_utf8_lossy();
    parameter.split_once('=').is_some_and(|(name, value)| {
        name.eq_ignore_ascii_case("fetchXml")
            || value
                .trim_start_matches(['\'', ' ', '+'])
                .starts_with("<fetch")
    })
}

fn is_bare_literal(value: &str) -> bool {
    value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-+._:".contains(&byte))
}

#[cfg(test)]
mod tests;
