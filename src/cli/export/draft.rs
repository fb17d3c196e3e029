//! The rows so far and the plan for the rest, kept beside the file until that is whole.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::cli::files;
use crate::os;
use crate::records::json;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Progress {
    fingerprint: String,
    /// Lines past this length are of a page that the plan still holds.
    bytes: u64,
    rows: u64,
    plan: Option<Plan>,
}

pub struct Draft {
    /// JSON Lines.
    pub path: PathBuf,
    progress_path: PathBuf,
    progress: Progress,
    lines: BufWriter<File>,
    line: Vec<u8>,
    /// With those that the progress does not count yet.
    bytes: u64,
    rows: u64,
}

impl Draft {
    /// Goes on with the draft of `file` if there is one, and locks it against a second run.
    pub fn open(file: &Path, fingerprint: String) -> anyhow::Result<Self> {
        let [path, progress_path] = ["partial", "progress"].map(|it| file.with_added_extension(it));
        let start_over = || format!("delete {} to start over", path.display());
        let earlier: Option<Progress> = match path.try_exists()? {
            true => files::read_json(&progress_path).with_context(start_over)?,
            false => None,
        };
        let mut lines =
            os::open_private(&path).with_context(|| format!("writing {}", path.display()))?;
        if let Err(TryLockError::WouldBlock) = lines.try_lock() {
            bail!("another `dvgate export` is writing this file");
        }
        let length = lines.metadata()?.len();
        let progress = match earlier {
            Some(earlier) => {
                ensure!(
                    earlier.fingerprint == fingerprint,
                    "an unfinished export had another URL, header or delta link; resume it as it was, or {}",
                    start_over()
                );
                ensure!(
                    earlier.bytes <= length,
                    "rows that were saved are gone; {}",
                    start_over()
                );
                earlier
            }
            None => {
                ensure!(
                    length == 0,
                    "{} is in the way; move or delete it",
                    path.display()
                );
                Progress {
                    fingerprint,
                    bytes: 0,
                    rows: 0,
                    plan: None,
                }
            }
        };
        lines.set_len(progress.bytes)?;
        lines.seek(SeekFrom::End(0))?;
        let mut draft = Self {
            path,
            progress_path,
            lines: BufWriter::with_capacity(BUFFER_BYTES, lines),
            line: Vec::new(),
            bytes: progress.bytes,
            rows: progress.rows,
            progress,
        };
        draft.save()?;
        Ok(draft)
    }

    /// For a draft that is whole. On Windows its lock keeps any other handle from reading it.
    pub fn reader(&self) -> io::Result<File> {
        self.lines.get_ref().try_clone()
    }

    /// `None` until the first page has been read.
    pub fn plan(&self) -> Option<&Plan> {
        self.progress.plan.as_ref()
    }

    /// Those of the pages that have been read to their end.
    pub fn rows(&self) -> u64 {
        self.progress.rows
    }

    /// The row counts only once [`Self::advance`] follows.
    pub fn append(&mut self, row: &str) -> anyhow::Result<()> {
        self.line.clear();
        json::append_line(&mut self.line, row.as_bytes());
        self.bytes += self.line.len() as u64;
        self.rows += 1;
        let written = self.lines.write_all(&self.line);
        written.with_context(|| format!("writing {}", self.path.display()))
    }

    /// Notes that `rest` is what the rows so far leave to read.
    pub fn advance(&mut self, rest: Plan) {
        (self.progress.bytes, self.progress.rows) = (self.bytes, self.rows);
        self.progress.plan = Some(rest);
    }

    /// Takes back the rows since the last [`Self::advance`].
    pub fn take_back(&mut self) -> io::Result<()> {
        (self.bytes, self.rows) = (self.progress.bytes, self.progress.rows);
        self.lines.seek(SeekFrom::Start(self.bytes))?;
        self.lines.get_ref().set_len(self.bytes)
    }

    pub fn save(&mut self) -> anyhow::Result<()> {
        let synced = self
            .lines
            .flush()
            .and_then(|()| self.lines.get_ref().sync_data());
        synced.with_context(|| format!("writing {}", self.path.display()))?;
        files::replace(&self.progress_path, &serde_json::to_vec(&self.progress)?)
    }

    pub fn remove(&self) -> io::Result<()> {
        files::remove(&self.path)?;
        files::remove(&self.progress_path)
    }
}
