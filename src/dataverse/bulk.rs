//! The bulk messages, which write many rows of one table in one call.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::fault::Fault;
use super::text::{is_one_of, mentions};
use super::{prefer, target};

pub(super) const ROW_DETAILS: &str = "BulkApiErrorDetails";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    Create,
    Update,
    Upsert,
}

impl Message {
    /// The bulk message that `target` calls, if any.
    pub fn of(target: &str) -> Option<Self> {
        let path = target::decoded_path(target.as_bytes());
        let action = target::unqualified(target::last_segments(&path).1);
        let action = action.strip_suffix(b"()").unwrap_or(action);
        [
            ("CreateMultiple", Self::Create),
            ("UpdateMultiple", Self::Update),
            ("UpsertMultiple", Self::Upsert),
        ]
        .into_iter()
        .find_map(|(name, message)| is_one_of(action, &[name]).then_some(message))
    }
}

pub const BEFORE_TARGETS: &[u8] = b"{\"Targets\":[";
pub const AFTER_TARGETS: &[u8] = b"]}";

/// The body of a bulk message, with each item's JSON as it is.
pub fn targets<'a>(items: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let items: Vec<_> = items.into_iter().collect();
    [BEFORE_TARGETS, &items.join(&b','), AFTER_TARGETS].concat()
}

/// Asks for the annotation without which a partial success on an elastic table looks just like a
/// rollback.
pub fn ask_for_row_details(headers: &mut HeaderMap) {
    let all_annotations = HeaderValue::from_static("odata.include-annotations=\"*\"");
    prefer::impose(headers, &all_annotations);
}

/// The ids that `CreateMultiple` gave to `rows` items, in their order.
pub fn created_ids(body: &[u8], rows: usize) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct Created {
        #[serde(rename = "Ids")]
        ids: Vec<String>,
    }
    serde_json::from_slice(body)
        .ok()
        .map(|Created { ids }| ids)
        .filter(|ids| ids.len() == rows)
}

/// Whether an error is about some of the rows, so that the others may have been written.
pub fn blames_rows(error: &[u8]) -> bool {
    mentions(error, ROW_DETAILS)
}

/// The status of each row in order, where `None` is a row that was written; nothing at all if the
/// error's details cannot be read.
pub fn row_statuses(body: &[u8], rows: usize) -> Option<Vec<Option<StatusCode>>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Row {
        request_index: usize,
        status_code: u16,
    }
    let document: Value = serde_json::from_slice(body).ok()?;
    let error = document.get("error")?.as_object()?;
    let details: Vec<Row> = match error
        .iter()
        .find(|(name, _)| name.ends_with(ROW_DETAILS))?
        .1
    {
        Value::String(json) => serde_json::from_str(json).ok()?,
        array => Vec::deserialize(array).ok()?,
    };
    let mut statuses = vec![None; rows];
    for row in details {
        let status = StatusCode::from_u16(row.status_code).ok()?;
        *statuses.get_mut(row.request_index)? = Some(status).filter(|status| !status.is_success());
    }
    // An error that blames no row does not show that they were all written.
    statuses.iter().any(Option::is_some).then_some(statuses)
}

/// Which rows a bulk message was rolled back for, as far as its error tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The table does not exist, or may not be written.
    EveryRow,
    /// The table has no such column.
    Column(String),
    /// The cause may lie in any row's values.
    SomeRow,
}

impl Blame {
    pub fn of(status: StatusCode, fault: &Fault) -> Self {
        /// A record that a row names does not exist, by its id or by its key, or is not the user's.
        const ABOUT_A_RECORD: [u32; 3] = [0x8004_0217, 0x8006_0891, 0x8004_8306];
        const FROM_A_PLUG_IN: u32 = 0x8004_0265;
        let message = fault.message.to_ascii_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let code = fault.code.unwrap_or_default();
        match status.as_u16() {
            _ if ABOUT_A_RECORD.contains(&code) || code == FROM_A_PLUG_IN => Self::SomeRow,
            404 if !says(&["with id", "key values"]) => Self::EveryRow,
            // These privileges are needed only by rows that set a lookup or an owner.
            403 if says(&["privilege", "prv"]) && !says(&["prvappend", "prvassign", "prvread"]) => {
                Self::EveryRow
            }
            400 if says(&[
                "does not exist",
                "undeclared",
                "invalid property",
                "unknown",
                "doesn't contain",
                "could not find",
            ]) =>
            {
                let openings = [
                    "property '",
                    "property named '",
                    "column '",
                    "attribute '",
                    "attribute with name = '",
                ];
                let start = openings
                    .iter()
                    .find_map(|words| Some(message.find(words)? + words.len()));
                let name = start.and_then(|start| fault.message[start..].split_once('\''));
                name.map_or(Self::SomeRow, |(name, _)| Self::Column(name.to_owned()))
            }
            _ => Self::SomeRow,
        }
    }

    /// Whether the row is sure to be refused, in any company.
    pub fn falls_on(&self, row: &[u8]) -> bool {
        match self {
            Self::EveryRow => true,
            Self::Column(column) => {
                let fields: BTreeMap<String, &RawValue> =
                    serde_json::from_slice(row).unwrap_or_default();
                fields
                    .keys()
                    .any(|name| name.split('@').next() == Some(column))
            }
            Self::SomeRow => false,
        }
    }
}
