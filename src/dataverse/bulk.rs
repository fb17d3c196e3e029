//! The bulk messages, which write many rows of one table in one call.

use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::target;
use super::text::{after, is_one_of, mentions};

const NAMESPACE: &str = "Microsoft.Dynamics.CRM.";
const ROW_DETAILS: &str = "BulkApiErrorDetails";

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
        let action = target::last_segments(&path).1;
        let action = after(action, NAMESPACE).unwrap_or(action);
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

/// The body of a bulk message, with each item's JSON as it is.
pub fn targets<'a>(items: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let items: Vec<_> = items.into_iter().collect();
    [b"{\"Targets\":[", items.join(&b',').as_slice(), b"]}"].concat()
}

/// Labels the body, and asks for the annotation without which a partial success on an elastic
/// table looks just like a rollback.
pub fn prepare(headers: &mut HeaderMap) {
    const ALL_ANNOTATIONS: &str = "odata.include-annotations=\"*\"";
    // Of a repeated preference only the first counts, so ours leads.
    let theirs = headers.get_all("prefer").iter().map(HeaderValue::as_bytes);
    let preferences: Vec<_> = [ALL_ANNOTATIONS.as_bytes()]
        .into_iter()
        .chain(theirs)
        .collect();
    let prefer = HeaderValue::from_bytes(&preferences.join(&b','));
    headers.insert(
        "prefer",
        prefer.unwrap_or(HeaderValue::from_static(ALL_ANNOTATIONS)),
    );
    headers.insert("content-type", HeaderValue::from_static("application/json"));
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

/// What became of the rows of a bulk message that was answered with an error.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The error says nothing of single rows, as when a standard table rolls them all back.
    Whole,
    /// The status of each row in order, where `None` is a row that was written.
    Partial(Vec<Option<StatusCode>>),
    /// Some rows may have been written, but the details cannot be read.
    Unknown,
}

impl Failure {
    pub fn read(body: &[u8], rows: usize) -> Self {
        if !blames_rows(body) {
            return Self::Whole;
        }
        row_statuses(body, rows).map_or(Self::Unknown, Self::Partial)
    }
}

/// Whether an error is about some of the rows, so that the others may have been written.
pub(super) fn blames_rows(error: &[u8]) -> bool {
    mentions(error, ROW_DETAILS)
}

fn row_statuses(body: &[u8], rows: usize) -> Option<Vec<Option<StatusCode>>> {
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
