//! Takes each chunk from submission to the outcome of every record.
//!
//! A job starts only when the one before has ended, which keeps the records' order across jobs.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;

use super::blocked::Blocked;
use super::destination::Destination;
use super::input::{Cuts, Input};
use super::journal::{Failures, Journal, Remainder, Submitted, Trial};
use super::reader::Record;
use super::reports::{Report, SetAside};
use crate::cli::client::{GatewayClient, JobPath, POLLS, Reason, Status, printable};
use crate::wire::{Code, names};

/// If so many records, from the first, all fail alike, the rest are not sent.
pub const TRIAL_RECORDS: u64 = 100;
const FAILURES_SHOWN: usize = 5;
const AFTER_FAILURE: &str = "not sent, because an earlier record did not succeed";
const AFTER_HALT: &str = "not sent, because the load was cancelled or stopped at an error";

pub enum Ending {
    /// Every record that was asked for has its outcome.
    Done,
    Interrupted,
    FailedTrial,
}

pub struct Load<'a, 'input> {
    pub gateway: &'a GatewayClient,
    pub destination: &'a Destination,
    /// For every job.
    pub headers: &'a HeaderMap,
    pub blocked: Blocked<'a>,
    pub journal: &'a mut Journal<'input>,
    pub bar: &'a ProgressBar,
    pub interrupt: &'a CancellationToken,
    pub failures_shown: usize,
}

/// How a job ended, by the places of its records in their chunk.
#[derive(Default)]
struct JobResult {
    failures: Failures,
    skipped: Vec<usize>,
    is_cancelled: bool,
}

impl Load<'_, '_> {
    /// Sends the records up to number `end`.
    pub async fn send(
        mut self,
        input: Arc<Input>,
        end: u64,
        per_job: u64,
    ) -> anyhow::Result<Ending> {
        let start = self.journal.done();
        let first_end = self.journal.submitted().map(|it| start + it.len);
        let end = end.min(input.count).max(first_end.unwrap_or(0));
        let mut chunks = input.chunks(Cuts {
            start,
            end,
            first_end,
            also_at: TRIAL_RECORDS,
            most: per_job,
        });
        self.bar.reset_eta();
        while let Some(chunk) = chunks.recv().await {
            if self.has_failed_trial() {
                self.journal.fail_trial()?;
                return Ok(Ending::FailedTrial);
            }
            let (chunk, done) = (chunk?, self.journal.done());
            while self.journal.done() == done {
                // A job that an earlier run has submitted must be stopped too.
                if self.interrupt.is_cancelled() && self.journal.submitted().is_none() {
                    return Ok(Ending::Interrupted);
                }
                match self.run_job(&chunk).await {
                    // The interruption has ended the wait for the gateway to take the job.
                    Err(_)
                        if self.interrupt.is_cancelled() && self.journal.submitted().is_none() => {}
                    ran => ran?,
                }
                self.bar.set_position(self.journal.ended());
                if self.interrupt.is_cancelled() && self.journal.done() < end {
                    return Ok(Ending::Interrupted);
                }
            }
        }
        Ok(Ending::Done)
    }

    fn has_failed_trial(&self) -> bool {
        let journal = &self.journal;
        let mut answered = journal.tally().groups();
        answered.retain(|group| group.reason.status.is_some());
        journal.trial() == Trial::Open
            && !journal.is_halted()
            && journal.submitted().is_none()
            && [journal.done(), journal.records_in(Report::Failed)] == [TRIAL_RECORDS; 2]
            && answered.len() == 1
    }

    /// Sends what is left of the chunk. Unless that is interrupted, the chunk is then settled.
    async fn run_job(&mut self, chunk: &[Record]) -> anyhow::Result<()> {
        let mut submitted = self.journal.submitted().cloned().unwrap_or(Submitted {
            len: chunk.len() as u64,
            holds_by_key: true,
            ..Submitted::default()
        });
        let Remainder {
            interruptions,
            unsent,
            mut failures,
        } = submitted.remainder.clone().unwrap_or(Remainder {
            interruptions: 0,
            unsent: (0..chunk.len()).collect(),
            failures: Failures::new(),
        });
        self.block(chunk, &failures);
        let is_held = match submitted.holds_by_key {
            _ if self.journal.is_halted() => vec![true; chunk.len()],
            true => self.blocked.by_key(chunk),
            false => self.blocked.by_url(self.journal, chunk)?,
        };
        let (held, places): (Vec<_>, Vec<_>) = unsent
            .into_iter()
            .partition(|&place| is_held.get(place) != Some(&false));
        skip(&mut failures, held, self.journal.is_halted());

        let mut result = JobResult::default();
        if !places.is_empty() {
            let job = self.submit(chunk, &places, &mut submitted).await?;
            result = match self.wait_for(&job, &mut submitted).await? {
                Some(status) => self.collect(&job, &status, chunk, &places).await?,
                None => self.forgotten(&places),
            };
        }
        failures.append(&mut result.failures);

        let on_error = self.headers.get(&names::ON_ERROR);
        let stops_on_error = on_error.is_some_and(|on| on.as_bytes().eq_ignore_ascii_case(b"stop"));
        let halts = (result.is_cancelled && !submitted.is_interrupted)
            || (stops_on_error && !failures.is_empty());
        if submitted.is_interrupted && !halts && !result.skipped.is_empty() {
            return self.journal.set_submitted(Some(Submitted {
                len: submitted.len,
                holds_by_key: true,
                remainder: Some(Remainder {
                    interruptions: interruptions + 1,
                    unsent: result.skipped,
                    failures,
                }),
                ..Submitted::default()
            }));
        }
        skip(&mut failures, result.skipped, halts);
        self.block(chunk, &failures);
        self.journal.settle(chunk, &failures, halts)
    }

    fn block(&mut self, chunk: &[Record], failures: &Failures) {
        let records = failures.keys().filter_map(|&place| chunk.get(place));
        records.for_each(|record| self.blocked.add(record));
    }

    /// The journal is written first, so that a later run repeats this very request under its key.
    async fn submit(
        &mut self,
        chunk: &[Record],
        places: &[usize],
        submitted: &mut Submitted,
    ) -> anyhow::Result<JobPath> {
        if let Some(job) = &submitted.job {
            return Ok(job.clone());
        }
        let earlier = self.journal.submitted().cloned();
        self.journal.set_submitted(Some(submitted.clone()))?;
        let items = places.iter().map(|&place| match submitted.holds_by_key {
            true => &chunk[place].item,
            false => chunk[place].original(),
        });
        let (body, key) = (array_of(items), self.journal.idempotency_key());
        let Destination { method, target, .. } = self.destination;
        let request = || {
            let request = self.gateway.request(method.clone(), target);
            request
                .headers(self.headers.clone())
                .header(&names::SPLIT_ON, "*")
                .header(&names::IDEMPOTENCY_KEY, &key)
                .body(body.clone())
        };
        match self.gateway.submit(self.interrupt, request).await {
            Ok(job) => {
                submitted.job = Some(job.clone());
                self.journal.set_submitted(Some(submitted.clone()))?;
                Ok(job)
            }
            Err(error) => {
                if error.had_no_effect {
                    self.journal.set_submitted(earlier)?;
                }
                Err(match error.status {
                    Some(StatusCode::TOO_MANY_REQUESTS) if places.len() > 1 => anyhow!(
                        "{error}. A job of fewer than {} records may fit: lower --records-per-job",
                        places.len()
                    ),
                    _ => error.into(),
                })
            }
        }
    }

    /// `None` if the gateway has no such job.
    async fn wait_for(
        &mut self,
        job: &JobPath,
        submitted: &mut Submitted,
    ) -> anyhow::Result<Option<Status>> {
        let (mut polls, mut has_cancelled, mut was_held) = (0, false, false);
        while let Some(status) = self.gateway.status(job).await? {
            let chunk_end = self.journal.done() + submitted.len;
            if status.has_ended() {
                return Ok(Some(status));
            } else if self.interrupt.is_cancelled() && !has_cancelled {
                // Saved first, or a later run would take this for someone's wish to end the load.
                submitted.is_interrupted = true;
                self.journal.set_submitted(Some(submitted.clone()))?;
                self.gateway.cancel(job).await?;
                (has_cancelled, polls) = (true, 0);
            }
            self.bar
                .set_position(chunk_end.saturating_sub(status.pending));
            if !status.held.is_null() && !was_held {
                self.say(&format!(
                    "The gateway holds the job {}: {}",
                    job.id(),
                    status.held
                ));
            }
            was_held = !status.held.is_null();
            tokio::select! {
                () = tokio::time::sleep(POLLS.pause(polls)) => polls += 1,
                () = self.interrupt.cancelled(), if !has_cancelled => {}
            }
        }
        Ok(None)
    }

    async fn collect(
        &mut self,
        job: &JobPath,
        status: &Status,
        chunk: &[Record],
        places: &[usize],
    ) -> anyhow::Result<JobResult> {
        let mut result = JobResult {
            is_cancelled: status.state == "cancelled",
            ..JobResult::default()
        };
        let states = [
            ("failed", status.failed, Some(Report::Failed)),
            ("unknown", status.unknown, Some(Report::Unknown)),
            ("skipped", status.skipped, None),
        ];
        for (state, count, report) in states.into_iter().filter(|(_, count, _)| *count > 0) {
            let (gateway, mut listed) = (self.gateway, 0);
            let listing = gateway.items(job, state, |item| {
                let Some(&place) = places.get(item.index) else {
                    return;
                };
                listed += 1;
                match report {
                    Some(report) => {
                        let set_aside = self.set_aside(&chunk[place], report, item.reason());
                        result.failures.insert(place, set_aside);
                    }
                    None => result.skipped.push(place),
                }
            });
            listing.await?;
            ensure!(
                listed == count,
                "the job {} changed while its results were being read",
                job.id()
            );
        }
        Ok(result)
    }

    fn set_aside(&mut self, record: &Record, report: Report, reason: Option<Reason>) -> SetAside {
        let mut reason = reason.unwrap_or_else(|| match report {
            Report::Unknown => unknown("the gateway has no answer, so it may have been written"),
            _ => Reason::without_answer("failed", "the gateway has no answer"),
        });
        if matches!(reason.status, Some(400 | 404))
            && let Some(explanation) = self.destination.explain_key(&record.item)
        {
            reason.message = format!("{explanation} The service said: {}", reason.message);
        }
        if self.failures_shown < FAILURES_SHOWN {
            self.failures_shown += 1;
            let sheet = self.journal.reports.input.reader.sheet();
            let noun = sheet.map_or("Record", |_| "Row");
            self.say(&format!("{noun} {}: {reason}", record.row));
        }
        SetAside { report, reason }
    }

    fn forgotten(&self, places: &[usize]) -> JobResult {
        self.say("The gateway no longer has the job of the earlier run, so its records count as unknown.");
        let set_aside = SetAside {
            report: Report::Unknown,
            reason: unknown("its job has expired, so it may have been written"),
        };
        JobResult {
            failures: places
                .iter()
                .map(|&place| (place, set_aside.clone()))
                .collect(),
            ..JobResult::default()
        }
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{}", printable(line)));
    }
}

fn skip(failures: &mut Failures, places: Vec<usize>, is_halted: bool) {
    let set_aside = SetAside {
        report: Report::Failed,
        reason: Reason::without_answer(
            "skipped",
            if is_halted { AFTER_HALT } else { AFTER_FAILURE },
        ),
    };
    failures.extend(places.into_iter().map(|place| (place, set_aside.clone())));
}

fn unknown(message: &str) -> Reason {
    Reason::without_answer(Code::OutcomeUnknown.as_str(), message)
}

/// A JSON array, made with one copy.
fn array_of<'a>(items: impl Iterator<Item = &'a [u8]>) -> Bytes {
    let commas = items.flat_map(|item| [&b","[..], item]);
    let pieces: Vec<&[u8]> = [&b"["[..]]
        .into_iter()
        .chain(commas.skip(1))
        .chain([&b"]"[..]])
        .collect();
    pieces.concat().into()
}
