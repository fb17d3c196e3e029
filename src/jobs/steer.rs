//! The operations on a job that has been accepted: find, read, cancel, retry and release.

use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;

use super::needs::{Needs, parties};
use super::service::Jobs;
use super::{adopt, stored};
use crate::store;
use crate::store::{Item, ItemState, Job, JobId, StoredAnswer};
use crate::wire::{Backoff, Code, Problem};

const LOOKS: Backoff = Backoff {
    first: Duration::from_millis(5),
    longest: Duration::from_millis(250),
};

impl Jobs {
    pub async fn get(&self, id: JobId) -> Result<Option<Job>, Problem> {
        self.stored(self.0.store.job(id).await)
    }

    /// Whether `secret` may be that job's. It seldom takes a query to tell.
    pub async fn may_open(&self, id: JobId, secret: &str) -> Result<bool, Problem> {
        self.stored(self.0.secrets.passes(&self.0.store, id, secret).await)?
    }

    /// Newest first.
    pub async fn list(
        &self,
        caller: &str,
        before: Option<JobId>,
        limit: u32,
    ) -> Result<Vec<Job>, Problem> {
        self.stored(self.0.store.jobs_of(caller, before, limit).await)
    }

    /// Up to `limit` items from index `from` on, in order.
    pub async fn items(
        &self,
        job: &Job,
        only: Option<ItemState>,
        from: u32,
        limit: u32,
    ) -> Result<Vec<Item>, Problem> {
        self.stored(self.0.store.items(job, only, from, limit).await)
    }

    /// The upstream's own answer to an item, if that has ended with one.
    pub fn answer(&self, item: Item) -> Option<Response> {
        match (item.answer, item.state) {
            (Some(answer), _) => Some(stored::replay(&self.0.store, answer)),
            (None, ItemState::Pending | ItemState::Skipped) => None,
            (None, _) => Some(
                Problem::outcome_unknown("the gateway stopped before it had kept the answer")
                    .into_response(),
            ),
        }
    }

    /// Reads it into memory.
    pub async fn body(&self, answer: StoredAnswer) -> Result<Vec<u8>, Problem> {
        let pieces = self
            .0
            .store
            .stream(answer.body)
            .try_collect::<Vec<_>>()
            .await;
        Ok(self.stored(pieces)?.concat())
    }

    /// Waits for a job that any replica may be running, and for the store for up to `patience`.
    /// Nothing if the job was discarded, which freed its key.
    pub async fn end_of(&self, mut job: Job, patience: Duration) -> Result<Option<Job>, Problem> {
        let mut last_seen = Instant::now();
        for pause in LOOKS.pauses() {
            if job.is_finished() {
                break;
            }
            tokio::time::sleep(pause).await;
            match self.0.store.job(job.id).await {
                Ok(Some(now)) => (job, last_seen) = (now, Instant::now()),
                Ok(None) => return Ok(None),
                Err(_) if last_seen.elapsed() < patience => {}
                Err(_) => return Err(Code::OutcomeUnknown.because(
                    "contact with the store was lost while this call's job ran; repeat the call under its Idempotency-Key",
                )),
            }
        }
        Ok(Some(job))
    }

    /// Skips what has not started.
    pub async fn cancel(&self, job: &Job) -> Result<Option<Job>, Problem> {
        self.stored(self.0.store.cancel(job.id).await)
    }

    /// Runs failed and skipped items again, as the user that the caller acts as now.
    pub async fn retry(&self, job: &Job, unknown_too: bool) -> Result<Job, Problem> {
        let (accepted, present) = self.needs_then_and_now(job).await?;
        let needs = Needs {
            url: accepted.url,
            ..present
        };
        let retried = self
            .0
            .store
            .retry(job.id, unknown_too, needs.encode())
            .await;
        self.stored(retried)?
            .map_err(|refusal| Code::Conflict.because(refusal))
    }

    /// Lets a job go to its pool's present `url`, as the user that its caller acts as now.
    pub async fn release(&self, job: &Job) -> Result<Option<Job>, Problem> {
        let (accepted, present) = self.needs_then_and_now(job).await?;
        if job.is_finished() || accepted == present {
            return Err(
                Code::Conflict.because("the job is not held for a change of `url` or `act_as`")
            );
        }
        self.stored(self.0.store.set_needs(job.id, present.encode()).await)?;
        self.stored(self.0.store.requeue([job.id].into()).await)?;
        self.get(job.id).await
    }

    /// Refuses unless the job's caller could submit it now.
    async fn needs_then_and_now(&self, job: &Job) -> Result<(Needs, Needs), Problem> {
        let config = self.0.config.load_full();
        let refuse =
            |hold| Code::Forbidden.because(format_args!("the job may not run now: {hold}"));
        let (pool, caller) = parties(&config, job).map_err(refuse)?;
        let accepted = self.stored(adopt::needs_of(&self.0.store, &config, job).await)?;
        let accepted =
            accepted.ok_or_else(|| Code::Conflict.because("this version cannot read the job"))?;
        let present = Needs::new(pool, caller, accepted.demand);
        present.check(&config, job).map_err(refuse)?;
        Ok((accepted, present))
    }

    fn stored<T>(&self, result: store::Result<T>) -> Result<T, Problem> {
        result.map_err(|error| self.0.refused(error))
    }
}
