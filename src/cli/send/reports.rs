//! The files beside the input that say which records did not succeed, and why.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::input::Input;
use super::reader::Record;
use crate::cli::client::Reason;
use crate::cli::files;
use crate::os;
use crate::records::csv::{BYTE_ORDER_MARK, as_text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// Failed or skipped records, which are safe to send again.
    Failed,
    /// Records that may have been written.
    Unknown,
    /// The reason for each record in the other two.
    Errors,
}

impl Report {
    pub const ALL: [Self; 3] = [Self::Failed, Self::Unknown, Self::Errors];
}

/// A record that did not succeed.
#[derive(Clone, Serialize, Deserialize)]
pub struct SetAside {
    pub report: Report,
    pub reason: Reason,
}

/// How much of a report is written.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extent {
    pub records: u64,
    /// What the file holds past this length was written by a run that did not get to record it.
    bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Reports<'a> {
    pub input: &'a Input,
}

impl Reports<'_> {
    pub fn path(self, report: Report) -> PathBuf {
        self.numbered(report, "")
    }

    fn numbered(self, report: Report, number: &str) -> PathBuf {
        let format = self.input.reader.sheet().map_or("jsonl", |_| "csv");
        self.input.text.path.with_added_extension(match report {
            Report::Failed => format!("failed.{number}{format}"),
            Report::Unknown => format!("unknown.{number}{format}"),
            Report::Errors => format!("errors.{number}csv"),
        })
    }

    /// Gives an earlier run's reports the lowest free number, and returns their new names.
    pub fn move_earlier(self) -> io::Result<Vec<PathBuf>> {
        let is_free = |number: &String| {
            Report::ALL
                .iter()
                .all(|&it| !self.numbered(it, number).exists())
        };
        let number = (1..u64::MAX)
            .map(|n| format!("{n}."))
            .find(is_free)
            .unwrap_or_default();
        let mut moved = Vec::new();
        for report in Report::ALL {
            let kept = self.numbered(report, &number);
            moved.extend(
                files::unless_missing(fs::rename(self.path(report), &kept))?.map(|()| kept),
            );
        }
        Ok(moved)
    }

    /// Adds those of the records that belong in `report`. A report without records has no file.
    pub fn append(
        self,
        report: Report,
        extent: &mut Extent,
        records: &[(&Record, &SetAside)],
    ) -> anyhow::Result<()> {
        let belongs = |(_, it): &&(_, &SetAside)| report == Report::Errors || it.report == report;
        let records: Vec<_> = records.iter().filter(belongs).collect();
        extent.records += records.len() as u64;
        let path = self.path(report);
        let mut write = || {
            if extent.records == 0 {
                return files::remove(&path);
            }
            let mut file = os::open_private(&path)?;
            extent.bytes = extent.bytes.min(file.metadata()?.len());
            let mut text = if extent.bytes == 0 {
                self.preamble(report)
            } else {
                Vec::new()
            };
            if report == Report::Errors {
                let mut table = csv::WriterBuilder::new()
                    .terminator(csv::Terminator::CRLF)
                    .from_writer(&mut text);
                for (record, SetAside { reason, .. }) in &records {
                    table.serialize((
                        record.row,
                        reason.status,
                        as_text(&reason.code),
                        as_text(&reason.message),
                    ))?;
                }
                table.flush()?;
            } else {
                records
                    .iter()
                    .for_each(|(record, _)| self.input.reader.append_to_report(&mut text, record));
            }
            file.set_len(extent.bytes)?;
            file.seek(SeekFrom::End(0))?;
            file.write_all(&text)?;
            extent.bytes += text.len() as u64;
            file.sync_all()
        };
        write().with_context(|| format!("writing {}", path.display()))
    }

    /// A report is UTF-8. Its byte-order mark overrules the `--encoding` that its input needed.
    fn preamble(self, report: Report) -> Vec<u8> {
        let header = match self.input.reader.sheet() {
            _ if report == Report::Errors => b"row,status,code,message",
            Some(sheet) => &sheet.header.text[..],
            None if self.input.text.encoding.is_some() => return BYTE_ORDER_MARK.to_vec(),
            None => return Vec::new(),
        };
        [BYTE_ORDER_MARK, header, b"\r\n"].concat()
    }

    pub fn read(
        self,
        report: Report,
        extent: Extent,
        each: impl FnMut(Record),
    ) -> anyhow::Result<()> {
        if extent.records == 0 {
            return Ok(());
        }
        let path = self.path(report);
        let read = || {
            let file = File::open(&path)?;
            anyhow::ensure!(
                file.metadata()?.len() >= extent.bytes,
                "it has become shorter"
            );
            self.input.reader.read_report(file.take(extent.bytes), each)
        };
        read().with_context(|| {
            format!(
                "put {} back as it was: the unfinished run needs it",
                path.display()
            )
        })
    }
}

/// The file whose records the one at `path` holds, if it is named like a report of CSV.
pub fn origin_of(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?.strip_suffix(".csv")?;
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let origin = name
        .strip_suffix(".failed")
        .or_else(|| name.strip_suffix(".unknown"))?;
    Some(path.with_file_name(origin))
}
