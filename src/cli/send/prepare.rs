//! Works out how a file is to be read, and checks it to its end.

use std::fs::TryLockError;
use std::path::Path;

use anyhow::bail;
use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::columns;
use super::destination::Destination;
use super::format::Format;
use super::input::Input;
use super::reader::{self, Layout, Reader};
use super::reports;
use super::sheet::Sheet;
use super::text::TextFile;
use crate::cli::client::{GatewayClient, Metadata};
use crate::records::csv::{DateOrder, DecimalMark, Notation};
use crate::records::json::{self, SplitError, SplitLimits, SplitOn};

const CSV: &str = "CSV";

#[derive(clap::Args)]
pub struct Reading {
    /// Such as windows-1252, for a file that is not UTF-8 and has no byte-order mark
    #[arg(long, value_name = "LABEL", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The order of day and month in a date such as 03/04/2026
    #[arg(long, value_name = "ORDER", ignore_case = true, help_heading = CSV)]
    date_format: Option<DateOrder>,
    /// For a file whose numbers do not show it
    #[arg(long, value_name = "MARK", ignore_case = true, help_heading = CSV)]
    decimal_mark: Option<DecimalMark>,
    /// Such as Europe/Berlin or UTC, for times that are written without one
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get, help_heading = CSV)]
    time_zone: Option<TimeZone>,
    /// A cell with this text clears its column; an empty cell leaves it as it is
    #[arg(long, value_name = "TEXT", help_heading = CSV)]
    null: Option<String>,
}

impl Reading {
    /// Locks the file against a second run for as long as the input lives.
    pub async fn prepare(
        &self,
        path: &Path,
        split_on: Option<SplitOn>,
        gateway: &GatewayClient,
        destination: &mut Destination,
    ) -> anyhow::Result<Input> {
        let text = TextFile::open(path, self.encoding)?;
        if let Err(TryLockError::WouldBlock) = text.file.try_lock() {
            bail!("another `dvgate send` is sending this file");
        }
        let format = match split_on {
            Some(on) => Format::Json(on),
            None => Format::of(&text, destination)?,
        };
        let layout = match format {
            Format::Json(on) => Layout::Json(on),
            Format::List => Layout::List,
            Format::Csv => {
                let sheet = self.sheet(&text, gateway, destination).await;
                Layout::Csv(sheet.map_err(reader::advise_on_encoding)?.into())
            }
        };
        let bulk_table = match &destination.web_api {
            Some(url) if destination.bulk_message().is_some() && lacks_types(&text, &layout)? => {
                let metadata = Metadata {
                    gateway,
                    root: &url.root,
                };
                Some(columns::table_of(&metadata, &url.set).await?.logical_name)
            }
            _ => None,
        };
        let id_field = destination.id_field().map(str::to_owned);
        Input::check(
            text,
            Reader {
                layout,
                id_field,
                bulk_table,
            },
            destination,
        )
    }

    async fn sheet(
        &self,
        text: &TextFile,
        gateway: &GatewayClient,
        destination: &mut Destination,
    ) -> anyhow::Result<Sheet> {
        let sheet = columns::plan(text, gateway, destination).await?;
        let notation = Notation {
            decimal_mark: match self.decimal_mark {
                None => shown_mark(&sheet, text)?,
                told => told,
            },
            date_order: self.date_format,
            time_zone: self.time_zone.clone(),
        };
        Ok(Sheet {
            notation,
            null: self.null.clone(),
            ..sheet
        })
    }
}

/// A file of failed records may be too short to show what the file that they came from did.
fn shown_mark(sheet: &Sheet, text: &TextFile) -> anyhow::Result<Option<DecimalMark>> {
    let marks = sheet.shown_marks(|| text.read())?;
    let in_origin = || {
        let origin = TextFile::open(&reports::origin_of(&text.path)?, text.encoding).ok()?;
        shown_mark(sheet, &origin).ok()?
    };
    Ok(if marks.is_empty() {
        in_origin()
    } else {
        marks.only()
    })
}

/// Of JSON, the first record speaks for all.
fn lacks_types(text: &TextFile, layout: &Layout) -> anyhow::Result<bool> {
    let Layout::Json(on) = layout else {
        return Ok(true);
    };
    let first = json::split(text.read()?, on, SplitLimits::NONE, |item| {
        Err(reader::has_type(item))
    });
    Ok(matches!(first, Err(SplitError::Stopped(false))))
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let encoding = Encoding::for_label_no_replacement(label.as_bytes());
    encoding.ok_or("expected a name such as windows-1252, iso-8859-2, shift_jis or utf-16le")
}
