//! What a load has done so far, kept beside the input so that the next run can go on from there.
//!
//! The fields that version 0.1.0 did not write have defaults, so that its loads resume.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::reader::Record;
use super::reports::{Extent, Report, Reports, SetAside};
use crate::cli::client::{JobPath, Tally};
use crate::cli::files;

/// The records of a chunk that did not succeed, by their place in it.
pub type Failures = BTreeMap<usize, SetAside>;

/// A chunk that the gateway may have accepted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Submitted {
    pub len: u64,
    pub job: Option<JobPath>,
    /// False if version 0.1.0 made the job, which chose its records by another rule.
    #[serde(default)]
    pub holds_by_key: bool,
    /// We have cancelled the job, or are about to, so what it skips is still to be sent.
    #[serde(default)]
    pub is_interrupted: bool,
    #[serde(default)]
    pub remainder: Option<Remainder>,
}

/// What the interrupted jobs of a chunk have left.
#[derive(Clone, Serialize, Deserialize)]
pub struct Remainder {
    pub interruptions: u32,
    pub unsent: Vec<usize>,
    pub failures: Failures,
}

/// The first records of a load show whether the rest is worth sending.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trial {
    #[default]
    Open,
    Failed,
    /// The user has seen it fail, and has run the same command again.
    Waived,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    name: String,
    fingerprint: String,
    done: u64,
    submitted: Option<Submitted>,
    halted: bool,
    /// By [`Report`].
    reports: Vec<Extent>,
    /// An earlier run's reports have been moved out of the way.
    #[serde(default)]
    owns_reports: bool,
    #[serde(default)]
    trial: Trial,
    #[serde(default)]
    tally: Tally,
    #[serde(default)]
    jobs: Vec<String>,
}

pub struct Journal<'a> {
    pub reports: Reports<'a>,
    /// Where this run has moved an earlier one's reports.
    pub moved: Vec<PathBuf>,
    path: PathBuf,
    state: State,
}

impl<'a> Journal<'a> {
    /// `name` starts the idempotency keys of a new load; by default it is random.
    pub fn open(
        reports: Reports<'a>,
        fingerprint: String,
        name: Option<String>,
    ) -> anyhow::Result<Self> {
        let path = reports.input.text.path.with_added_extension("resume");
        let earlier: Option<State> = files::read_json(&path).with_context(|| {
            format!(
                "{} is unreadable, so it is not known what was sent",
                path.display()
            )
        })?;
        let mut state = State {
            name: name.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            fingerprint,
            ..State::default()
        };
        // A failed trial wrote no record, so any command may start from the first.
        let concerns_us =
            |it: &State| it.trial != Trial::Failed || it.fingerprint == state.fingerprint;
        match earlier.filter(concerns_us) {
            Some(earlier) if earlier.trial == Trial::Failed => {
                state.name = format!("{}-again", earlier.name);
                state.trial = Trial::Waived;
            }
            Some(earlier) => {
                ensure!(
                    earlier.fingerprint == state.fingerprint,
                    "an unfinished run had other records, or another URL, method or header. Resume it as it \
                     was, or delete {} to start over, which sends its records again",
                    path.display()
                );
                state = earlier;
            }
            None => {}
        }
        state.owns_reports |= state.done > 0;
        state.reports.resize(Report::ALL.len(), Extent::default());
        Ok(Self {
            reports,
            moved: Vec::new(),
            path,
            state,
        })
    }

    pub fn has_begun(&self) -> bool {
        self.state.done > 0 || self.state.submitted.is_some()
    }

    /// How many records, from the first, have their outcome in the reports.
    pub fn done(&self) -> u64 {
        self.state.done
    }

    /// With those that an interrupted chunk has ended.
    pub fn ended(&self) -> u64 {
        let in_chunk = |it: &Submitted| {
            Some(
                it.len
                    .saturating_sub(it.remainder.as_ref()?.unsent.len() as u64),
            )
        };
        self.state.done + self.submitted().and_then(in_chunk).unwrap_or(0)
    }

    pub fn submitted(&self) -> Option<&Submitted> {
        self.state.submitted.as_ref()
    }

    /// Whether all remaining records are to be skipped.
    pub fn is_halted(&self) -> bool {
        self.state.halted
    }

    pub fn trial(&self) -> Trial {
        self.state.trial
    }

    pub fn tally(&self) -> &Tally {
        &self.state.tally
    }

    pub fn job_ids(&self) -> &[String] {
        &self.state.jobs
    }

    pub fn records_in(&self, report: Report) -> u64 {
        self.state.reports[report as usize].records
    }

    /// The same in every run that submits the next job.
    pub fn idempotency_key(&self) -> String {
        let key = format!("{}-{}", self.state.name, self.state.done);
        match self.submitted().and_then(|it| it.remainder.as_ref()) {
            Some(remainder) => format!("{key}-{}", remainder.interruptions),
            None => key,
        }
    }

    pub fn set_submitted(&mut self, submitted: Option<Submitted>) -> anyhow::Result<()> {
        let id = submitted
            .as_ref()
            .and_then(|it| it.job.as_ref())
            .map(JobPath::id);
        if let Some(id) = id.filter(|&id| self.state.jobs.last().is_none_or(|last| last != id)) {
            self.state.jobs.push(id.to_owned());
        }
        self.state.submitted = submitted;
        self.save()
    }

    /// Records the end of the next chunk.
    pub fn settle(
        &mut self,
        chunk: &[Record],
        failures: &Failures,
        halts: bool,
    ) -> anyhow::Result<()> {
        if !self.state.owns_reports {
            self.moved = self
                .reports
                .move_earlier()
                .context("moving an earlier run's reports")?;
            self.state.owns_reports = true;
            self.save()?;
        }
        let records = failures
            .iter()
            .filter_map(|(&place, it)| Some((chunk.get(place)?, it)));
        let records: Vec<_> = records.collect();
        for (report, extent) in Report::ALL.into_iter().zip(&mut self.state.reports) {
            self.reports.append(report, extent, &records)?;
        }
        for (record, set_aside) in records {
            self.state.tally.add(record.row, &set_aside.reason);
        }
        self.state.done += chunk.len() as u64;
        self.state.halted |= halts;
        self.set_submitted(None)
    }

    /// The next run sends the same records again, so a file of them would invite sending them twice.
    pub fn fail_trial(&mut self) -> anyhow::Result<()> {
        self.state.trial = Trial::Failed;
        self.save()?;
        Ok(files::remove(&self.reports.path(Report::Failed))?)
    }

    /// Calls `each` with every record that has been set aside.
    pub fn read_reports(&self, mut each: impl FnMut(Record)) -> anyhow::Result<()> {
        [Report::Failed, Report::Unknown]
            .into_iter()
            .try_for_each(|report| {
                self.reports
                    .read(report, self.state.reports[report as usize], &mut each)
            })
    }

    pub fn close(self) -> io::Result<()> {
        files::remove(&self.path)
    }

    fn save(&self) -> anyhow::Result<()> {
        if self.has_begun() {
            files::replace(&self.path, &serde_json::to_vec(&self.state)?)
        } else {
            Ok(files::remove(&self.path)?)
        }
    }
}
