//! What a run has done so far, kept beside the input so that the next run can go on from there.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::cli::os;

/// Why a record is set aside in a report file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetAside {
    /// Failed or skipped: safe to send again.
    Failed,
    Unknown,
}

impl SetAside {
    pub const ALL: [Self; 2] = [Self::Failed, Self::Unknown];
}

/// A chunk that the gateway may have accepted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Submitted {
    pub len: u64,
    pub job: Option<String>,
    /// False if version 0.1.0 made the job, which chose its records by another rule.
    #[serde(default)]
    pub holds_by_key: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Report {
    records: u64,
    /// What the file holds past this length was written by a run that did not get to record it.
    bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    name: String,
    fingerprint: String,
    done: u64,
    submitted: Option<Submitted>,
    halted: bool,
    reports: [Report; SetAside::ALL.len()],
}

pub struct Journal {
    input: PathBuf,
    state: State,
}

impl Journal {
    /// `name` starts the idempotency keys of a new run; by default it is random.
    pub fn open(input: &Path, fingerprint: String, name: Option<String>) -> anyhow::Result<Self> {
        let name = name.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let mut journal = Self {
            input: input.to_owned(),
            state: State {
                name,
                fingerprint,
                ..State::default()
            },
        };
        let path = journal.path();
        if path.try_exists()? {
            let unreadable = || {
                format!(
                    "{} is unreadable, so it is not known what was sent",
                    path.display()
                )
            };
            let earlier: State = serde_json::from_slice(&fs::read(&path).with_context(unreadable)?)
                .with_context(unreadable)?;
            ensure!(
                earlier.fingerprint == journal.state.fingerprint,
                "an unfinished run had other records, or another URL, method or header. Resume it as it \
                 was, or delete {} to start over, which sends its records again",
                path.display()
            );
            journal.state = earlier;
        }
        Ok(journal)
    }

    pub fn has_begun(&self) -> bool {
        self.state.done > 0 || self.state.submitted.is_some()
    }

    /// How many records, from the first, have their outcome.
    pub fn done(&self) -> u64 {
        self.state.done
    }

    pub fn submitted(&self) -> Option<&Submitted> {
        self.state.submitted.as_ref()
    }

    /// Whether all remaining records are to be skipped.
    pub fn is_halted(&self) -> bool {
        self.state.halted
    }

    /// The same in every run that submits the next chunk.
    pub fn idempotency_key(&self) -> String {
        format!("{}-{}", self.state.name, self.state.done)
    }

    pub fn set_submitted(&mut self, submitted: Option<Submitted>) -> anyhow::Result<()> {
        self.state.submitted = submitted;
        self.save()
    }

    /// Records the end of the next chunk; `None` is a success.
    pub fn settle(
        &mut self,
        chunk: &[Vec<u8>],
        outcomes: &[Option<SetAside>],
        halts: bool,
    ) -> anyhow::Result<()> {
        for outcome in SetAside::ALL {
            let records = chunk
                .iter()
                .zip(outcomes)
                .filter(|(_, found)| **found == Some(outcome));
            let path = self.report_path(outcome);
            let report = &mut self.state.reports[outcome as usize];
            report
                .append(&path, records.map(|(record, _)| record.as_slice()))
                .with_context(|| format!("writing {}", path.display()))?;
        }
        self.state.done += chunk.len() as u64;
        self.state.halted |= halts;
        self.set_submitted(None)
    }

    pub fn set_aside(&self, outcome: SetAside) -> u64 {
        self.state.reports[outcome as usize].records
    }

    /// Calls `each` with every record that has been set aside.
    pub fn read_reports(&self, mut each: impl FnMut(&[u8])) -> anyhow::Result<()> {
        for (outcome, report) in SetAside::ALL
            .into_iter()
            .zip(self.state.reports)
            .filter(|(_, report)| report.records > 0)
        {
            let path = self.report_path(outcome);
            let file = File::open(&path)
                .ok()
                .filter(|file| file.metadata().is_ok_and(|file| file.len() >= report.bytes));
            let file = file.with_context(|| {
                format!(
                    "put {} back as it was: the unfinished run needs it",
                    path.display()
                )
            })?;
            for line in BufReader::new(file.take(report.bytes)).split(b'\n') {
                each(&line?);
            }
        }
        Ok(())
    }

    pub fn report_path(&self, outcome: SetAside) -> PathBuf {
        self.input.with_added_extension(match outcome {
            SetAside::Failed => "failed.jsonl",
            SetAside::Unknown => "unknown.jsonl",
        })
    }

    pub fn close(self) -> io::Result<()> {
        remove(&self.path())
    }

    fn path(&self) -> PathBuf {
        self.input.with_added_extension("resume")
    }

    fn save(&self) -> anyhow::Result<()> {
        let path = self.path();
        let write = || {
            if !self.has_begun() {
                return remove(&path);
            }
            // One name for every draft, so that the next save clears up after a killed one.
            let draft = path.with_added_extension("new");
            let mut file = os::open_private(&draft)?;
            file.set_len(0)?;
            file.write_all(&serde_json::to_vec(&self.state)?)?;
            file.sync_all()?;
            fs::rename(draft, &path)?;
            os::sync_folder_of(&path)
        };
        write().with_context(|| format!("writing {}", path.display()))
    }
}

impl Report {
    fn append<'a>(
        &mut self,
        path: &Path,
        records: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        let mut lines = Vec::new();
        for record in records {
            // In JSON, a line break can only be white space between tokens.
            lines.extend(
                record
                    .iter()
                    .filter(|byte| !b"\r\n".contains(byte))
                    .chain(b"\n"),
            );
            self.records += 1;
        }
        if self.records == 0 {
            return remove(path);
        }
        let mut file = os::open_private(path)?;
        file.set_len(self.bytes)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(&lines)?;
        self.bytes += lines.len() as u64;
        file.sync_all()
    }
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}
