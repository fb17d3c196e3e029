//! Reads the records of a file in any format, each as the JSON that goes to the gateway.

use std::io::{BufRead, BufReader, Read};

use anyhow::anyhow;
use serde_json::json;
use uuid::Uuid;

use super::mistake::Mistake;
use super::sheet::Sheet;
use crate::records::csv::{BYTE_ORDER_MARK, Header, Rows, SheetError};
use crate::records::json::{self, InputError, LARGEST_ITEM, SplitError, SplitLimits, SplitOn};

const TYPE_PROPERTY: &str = "\"@odata.type\"";

pub struct Record {
    /// Counted from 1; in CSV, the row that a spreadsheet shows.
    pub row: u64,
    pub item: Vec<u8>,
    /// As the file has it, if that is not the item.
    original: Option<Vec<u8>>,
}

impl Record {
    pub fn original(&self) -> &[u8] {
        self.original.as_deref().unwrap_or(&self.item)
    }

    fn replace_item(&mut self, item: Vec<u8>) {
        let before = std::mem::replace(&mut self.item, item);
        self.original.get_or_insert(before);
    }
}

pub enum Layout {
    Json(SplitOn),
    List,
    Csv(Box<Sheet>),
}

pub struct Reader {
    pub layout: Layout,
    /// The field that a record fills which is nothing but an id.
    pub id_field: Option<String>,
    /// The table's logical name, for rows of a bulk message that lack their type.
    pub bulk_table: Option<String>,
}

pub type Found = Result<Record, Vec<Mistake>>;

impl Reader {
    pub fn sheet(&self) -> Option<&Sheet> {
        match &self.layout {
            Layout::Csv(sheet) => Some(sheet),
            _ => None,
        }
    }

    pub fn read(
        &self,
        text: impl Read,
        mut each: impl FnMut(Found) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut row = 0;
        let read = match &self.layout {
            Layout::Csv(sheet) => self.read_sheet(sheet, &sheet.header, text, each),
            Layout::List => read_lines(text, |line| {
                row += 1;
                let id = str::from_utf8(line)
                    .map_err(|_| SheetError::NotUtf8(row))?
                    .trim();
                let id = Uuid::try_parse(id)
                    .ok()
                    .filter(|_| id.starts_with('{'))
                    .map_or(json!(id), |id| json!(id));
                each(self.record(row, id.to_string().into(), None))
            }),
            Layout::Json(on) => json::split(text, on, SplitLimits::NONE, |item| {
                row += 1;
                each(self.record(row, item.to_vec(), None))
            })
            .map(drop)
            .map_err(|error| match error {
                SplitError::Input(error) => error.into(),
                SplitError::Io(error) => error.into(),
                SplitError::Stopped(error) => error,
            }),
        };
        read.map_err(advise_on_encoding)
    }

    /// Reads a file that was made with [`Self::append_to_report`].
    pub fn read_report(&self, text: impl Read, mut each: impl FnMut(Record)) -> anyhow::Result<()> {
        let mut each = |found: Found| {
            each(found.map_err(|_| anyhow!("it has been edited"))?);
            Ok(())
        };
        match self.sheet() {
            Some(sheet) => self.read_sheet(sheet, &sheet.header.at_top(), text, each),
            None => read_lines(text, |line| {
                let item = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
                each(self.record(0, item.to_vec(), None))
            }),
        }
    }

    pub fn append_to_report(&self, report: &mut Vec<u8>, record: &Record) {
        match self.layout {
            Layout::Csv(_) => report.extend([record.original(), b"\r\n"].concat()),
            _ => json::append_line(report, record.original()),
        }
    }

    fn read_sheet(
        &self,
        sheet: &Sheet,
        header: &Header,
        text: impl Read,
        mut each: impl FnMut(Found) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut rows = Rows::new(text, header.delimiter);
        while let Some(row) = rows.read()? {
            if header.is_record(&row) {
                let record = |item| self.record(row.number, item, Some(row.text.to_vec()));
                each(sheet.item(&row).and_then(record))?;
            }
        }
        Ok(())
    }

    fn record(&self, row: u64, item: Vec<u8>, original: Option<Vec<u8>>) -> Found {
        let mut record = Record {
            row,
            item,
            original,
        };
        match (record.item.split_first(), &self.id_field, &self.bulk_table) {
            (Some((b'"' | b'-' | b'0'..=b'9', _)), Some(field), _) => {
                let start = format!("{{{}:", json!(field));
                record.replace_item([start.as_bytes(), &record.item, b"}"].concat());
            }
            (Some((b'{', rest)), _, Some(table)) if !has_type(rest) => {
                let comma = if rest.trim_ascii() == b"}" { "" } else { "," };
                let name = json!(format!("Microsoft.Dynamics.CRM.{table}"));
                let start = format!("{{{TYPE_PROPERTY}:{name}{comma}");
                record.replace_item([start.as_bytes(), rest].concat());
            }
            _ => {}
        }
        if record.item.len() as u64 > LARGEST_ITEM {
            let message = format!("as JSON it is larger than {} MiB", LARGEST_ITEM >> 20);
            return Err(vec![Mistake {
                row,
                column: None,
                message,
            }]);
        }
        Ok(record)
    }
}

pub fn has_type(item: &[u8]) -> bool {
    memchr::memmem::find(item, TYPE_PROPERTY.as_bytes()).is_some()
}

/// Blank lines are left out.
fn read_lines(
    text: impl Read,
    mut each: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut text, mut line) = (BufReader::new(text), Vec::new());
    // A line that this cuts short is still too large to be a record.
    while text
        .by_ref()
        .take(LARGEST_ITEM + 8)
        .read_until(b'\n', &mut line)?
        > 0
    {
        if !line.trim_ascii().is_empty() {
            each(line.trim_ascii())?;
        }
        line.clear();
    }
    Ok(())
}

pub fn advise_on_encoding(error: anyhow::Error) -> anyhow::Error {
    if matches!(error.downcast_ref(), Some(InputError::NotUtf8 { .. }))
        || matches!(error.downcast_ref(), Some(SheetError::NotUtf8(_)))
    {
        anyhow!(
            "{error}; name the file's encoding, as in --encoding windows-1252, or save it as UTF-8"
        )
    } else {
        error
    }
}
