//! Takes each chunk from submission to the outcome of every record.

use std::time::Duration;

use anyhow::ensure;
use indicatif::ProgressBar;

use super::blocked::Blocked;
use super::gateway::{GatewayClient, Item, Status, describe};
use super::journal::{Journal, SetAside, Submitted};
use super::records::{Chunk, Records};
use crate::wire::Backoff;

const POLLS: Backoff = Backoff {
    first: Duration::from_millis(5),
    longest: Duration::from_millis(200),
};
const FAILURES_SHOWN: usize = 10;

pub struct Load<'a> {
    gateway: &'a GatewayClient,
    journal: &'a mut Journal,
    bar: &'a ProgressBar,
    stops_on_error: bool,
    blocked: Blocked,
    failures_shown: usize,
}

impl<'a> Load<'a> {
    pub fn new(
        gateway: &'a GatewayClient,
        journal: &'a mut Journal,
        mut blocked: Blocked,
        stops_on_error: bool,
        bar: &'a ProgressBar,
    ) -> anyhow::Result<Self> {
        journal.read_reports(|record| blocked.add(record))?;
        Ok(Self {
            gateway,
            journal,
            bar,
            stops_on_error,
            blocked,
            failures_shown: 0,
        })
    }

    pub async fn send(mut self, records: Records, per_job: u64) -> anyhow::Result<()> {
        let resumed_len = self.journal.submitted().map(|submitted| submitted.len);
        let mut chunks = records.chunks(self.journal.done(), resumed_len, per_job)?;
        self.bar.reset_eta();
        while let Some(chunk) = chunks.recv().await {
            self.send_chunk(&chunk?).await?;
            self.bar.set_position(self.journal.done());
        }
        Ok(())
    }

    async fn send_chunk(&mut self, chunk: &Chunk) -> anyhow::Result<()> {
        let held = match self.journal.submitted() {
            _ if self.journal.is_halted() => vec![true; chunk.len()],
            Some(submitted) if !submitted.holds_by_key => {
                self.blocked.by_url(self.journal, chunk)?
            }
            _ => self.blocked.by_key(chunk),
        };
        let mut outcomes: Vec<_> = held
            .iter()
            .map(|held| held.then_some(SetAside::Failed))
            .collect();
        // Where in the chunk each item of the job is.
        let places: Vec<_> = (0..chunk.len())
            .filter(|&place| outcomes[place].is_none())
            .collect();

        let mut was_cancelled = false;
        if !places.is_empty() {
            let job = self.submit(chunk, &places).await?;
            if let Some(status) = self.wait_for(&job).await? {
                was_cancelled = status.state == "cancelled";
                self.collect(&job, &status, &places, &mut outcomes).await?;
            } else {
                self.say("The gateway no longer has the job of the earlier run, so its records count as unknown.");
                places
                    .iter()
                    .for_each(|&place| outcomes[place] = Some(SetAside::Unknown));
            }
        }

        let set_aside = chunk
            .iter()
            .zip(&outcomes)
            .filter(|(_, outcome)| outcome.is_some());
        set_aside.for_each(|(record, _)| self.blocked.add(record));
        let halts = was_cancelled || (self.stops_on_error && outcomes.iter().any(Option::is_some));
        self.journal.settle(chunk, &outcomes, halts)
    }

    /// The journal is written first, so that a later run repeats this very request under its key.
    async fn submit(&mut self, chunk: &Chunk, places: &[usize]) -> anyhow::Result<String> {
        let earlier = self.journal.submitted().cloned();
        if let Some(Submitted { job: Some(job), .. }) = earlier {
            return Ok(job);
        }
        let submitted = earlier.clone().unwrap_or(Submitted {
            len: chunk.len() as u64,
            job: None,
            holds_by_key: true,
        });
        let records: Vec<_> = places
            .iter()
            .map(|&place| chunk[place].as_slice())
            .collect();
        let has_answered = self.journal.done() > 0;
        self.journal.set_submitted(Some(submitted.clone()))?;
        match self
            .gateway
            .submit(&records, &self.journal.idempotency_key(), has_answered)
            .await
        {
            Ok(job) => {
                self.journal.set_submitted(Some(Submitted {
                    job: Some(job.clone()),
                    ..submitted
                }))?;
                Ok(job)
            }
            Err(error) => {
                if error.had_no_effect {
                    self.journal.set_submitted(earlier)?;
                }
                Err(error.into())
            }
        }
    }

    async fn wait_for(&self, job: &str) -> anyhow::Result<Option<Status>> {
        let mut polls = 0;
        while let Some(status) = self.gateway.status(job).await? {
            self.bar
                .set_position(self.journal.done() + status.total.saturating_sub(status.pending));
            if status.pending == 0 && !matches!(status.state.as_str(), "waiting" | "running") {
                return Ok(Some(status));
            }
            tokio::time::sleep(POLLS.pause(polls)).await;
            polls += 1;
        }
        Ok(None)
    }

    async fn collect(
        &mut self,
        job: &str,
        status: &Status,
        places: &[usize],
        outcomes: &mut [Option<SetAside>],
    ) -> anyhow::Result<()> {
        let states = [
            ("failed", status.failed, SetAside::Failed),
            ("unknown", status.unknown, SetAside::Unknown),
            ("skipped", status.skipped, SetAside::Failed),
        ];
        for (state, count, outcome) in states.into_iter().filter(|(_, count, _)| *count > 0) {
            let mut listed = 0;
            let gateway = self.gateway;
            let note = |item: Item| {
                if let Some(&place) = places.get(item.index) {
                    outcomes[place] = Some(outcome);
                    listed += 1;
                    self.show_failure(place, &item);
                }
            };
            gateway.items(job, state, note).await?;
            ensure!(
                listed == count,
                "the job {job} changed while its results were being read"
            );
        }
        Ok(())
    }

    fn show_failure(&mut self, place: usize, item: &Item) {
        if let Some(status) = item.status.filter(|_| self.failures_shown < FAILURES_SHOWN) {
            self.failures_shown += 1;
            let body = item
                .body
                .as_str()
                .map_or_else(|| item.body.to_string(), str::to_owned);
            let number = self.journal.done() + place as u64 + 1;
            self.say(&format!(
                "Record {number}: {}",
                describe(status, body.as_bytes())
            ));
        }
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }
}
