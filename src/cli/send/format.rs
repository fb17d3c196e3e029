//! Tells what kind of file the user has.

use std::convert::Infallible;
use std::io::Read;

use anyhow::{bail, ensure};
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::destination::Destination;
use super::text::TextFile;
use crate::records::json::{self, Member, SplitOn};

const WORKBOOKS: [&str; 5] = ["xlsx", "xlsm", "xlsb", "xls", "ods"];
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
const START_BYTES: u64 = 64 << 10;

pub enum Format {
    Json(SplitOn),
    /// One id on each line, with nothing around it.
    List,
    Csv,
}

impl Format {
    pub fn of(text: &TextFile, destination: &Destination) -> anyhow::Result<Self> {
        let (extension, mut start) = (text.extension(), Vec::new());
        text.read()?.take(START_BYTES).read_to_end(&mut start)?;
        ensure!(
            !WORKBOOKS.contains(&&*extension) && !start.starts_with(ZIP_SIGNATURE),
            "a workbook cannot be read; save it as CSV UTF-8"
        );
        let start = String::from_utf8_lossy(&start);
        let line = start.trim_start().lines().next().unwrap_or_default().trim();
        let id_field = destination.id_field();
        Ok(match &*extension {
            _ if id_field.is_some() && Uuid::try_parse(line).is_ok() => Self::List,
            "csv" | "tsv" if id_field.is_some() && is_quoted_id(line) => Self::Json(SplitOn::Top),
            "csv" | "tsv" => Self::Csv,
            _ if line.starts_with('{') => Self::Json(place_of_records(text, destination)?),
            "json" | "jsonl" | "ndjson" => Self::Json(SplitOn::Top),
            _ if line.is_empty() || line.starts_with('[') => Self::Json(SplitOn::Top),
            _ if id_field.is_some_and(|field| is_header(line, field)) => Self::Csv,
            _ if id_field.is_some() && !line.starts_with('"') => Self::List,
            _ if serde_json::from_str::<IgnoredAny>(line).is_ok() => Self::Json(SplitOn::Top),
            _ => Self::Csv,
        })
    }
}

fn is_quoted_id(line: &str) -> bool {
    serde_json::from_str::<Uuid>(line).is_ok()
}

fn is_header(line: &str, field: &str) -> bool {
    let mut names = line.split([',', ';', '\t', '"']);
    line.starts_with("#TYPE ") || names.any(|name| name.trim().eq_ignore_ascii_case(field))
}

/// What tells a wrapper around records from a record.
#[derive(Default)]
struct Outline {
    has_value_array: bool,
    /// The first array that holds an object.
    array_of_objects: Option<String>,
    /// It has a member that neither PowerShell nor OData puts beside `value`.
    has_own_member: bool,
    has_own_text: bool,
    has_next_link: bool,
}

impl Outline {
    fn note(&mut self, name: &str, member: Member) {
        match (name, member) {
            ("value", Member::Array) => self.has_value_array = true,
            (_, Member::Item(item)) if item.starts_with('{') && self.array_of_objects.is_none() => {
                self.array_of_objects = Some(name.to_owned());
            }
            (_, Member::Item(_)) | ("Count", _) => {}
            ("@odata.nextLink", _) => self.has_next_link = true,
            _ if name.starts_with('@') => {}
            _ => {
                self.has_own_member = true;
                self.has_own_text |= matches!(member, Member::Text(_));
            }
        }
    }
}

/// For a file that starts with an object, which is either a record or holds them all.
fn place_of_records(text: &TextFile, destination: &Destination) -> anyhow::Result<SplitOn> {
    let mut outline = Outline::default();
    let walked = json::members(text.read()?, |name, member| {
        outline.note(name, member);
        Ok::<_, Infallible>(())
    });
    // A fault in the file is reported when its records are read.
    let is_alone = walked.unwrap_or(true);
    let is_for_table = destination.web_api.as_ref().is_some_and(|url| {
        url.is_whole_table()
            || destination.bulk_message().is_some()
            || destination.template.has_fields()
    });
    // No table has a column `value` that takes an array, but another API's record may.
    let could_be_record =
        outline.has_own_member || !is_alone || matches!(&*text.extension(), "jsonl" | "ndjson");
    if outline.has_value_array && (is_for_table || !could_be_record) {
        if outline.has_next_link {
            eprintln!("The file is one page of several; `dvgate export` saves them all.");
        }
        return Ok(SplitOn::Pointer("/value".to_owned()));
    }
    match outline.array_of_objects {
        Some(name) if is_for_table && is_alone && !outline.has_own_text => bail!(
            "the file is one object with an array in {name:?}. If that holds the records, add \
             -H 'Dvgate-Split-On: /{}'; if the object is the record, -H 'Dvgate-Split-On: *'",
            name.escape_debug()
        ),
        _ => Ok(SplitOn::Top),
    }
}
