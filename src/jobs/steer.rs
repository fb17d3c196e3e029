//! The operations on a job that has been accepted: find, read, cancel, retry and release.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;

use super::needs::{Needs, parties};
use super::service::Jobs;
use super::split::frames;
use super::{adopt, stored};
use crate::config::CallerConfig;
use crate::store;
use crate::store::{Filter, Item, ItemState, Job, JobId, JobState, Kind, Scope, StoredAnswer};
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

    /// The jobs that a caller may see and steer. An operator of every pool also gets those of
    /// pools that have left the configuration, which no `pools` can name.
    pub fn scope(&self, caller: &CallerConfig) -> Scope {
        let has_all = || {
            self.0
                .config
                .load()
                .pools
                .iter()
                .all(|it| caller.may_use(&it.name))
        };
        Scope {
            caller: caller.name.clone(),
            pools: match caller.operator {
                true => (!has_all()).then(|| caller.pools.clone()),
                false => Some(Vec::new()),
            },
        }
    }

    /// Newest first.
    pub async fn list(
        &self,
        scope: &Scope,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Job>, Problem> {
        self.stored(self.0.store.search(scope, filter, limit).await)
    }

    /// The one job whose id starts with these eight hex digits or more.
    pub async fn by_short_id(&self, scope: &Scope, start: &str) -> Result<Option<Job>, Problem> {
        let Some(Ok(digits)) = start.get(..8).map(|it| u32::from_str_radix(it, 16)) else {
            return Ok(None);
        };
        let filter = Filter {
            id_start: Some(digits),
            ..Filter::default()
        };
        let (mut jobs, start) = (
            self.list(scope, &filter, 8).await?,
            start.to_ascii_lowercase(),
        );
        jobs.retain(|job| job.id.to_string().starts_with(&start));
        match jobs.len() {
            0 | 1 => Ok(jobs.pop()),
            _ => Err(Code::Conflict.because("several jobs' ids start so; give more of the id")),
        }
    }

    /// The body that the job sends, and about its size. A split's is the array of its items.
    pub async fn input(&self, job: &Job) -> Result<(Body, u64), Problem> {
        let input = self.stored(self.0.store.input(job.id).await)?;
        let (size, pieces) = (input.size(), self.0.store.stream(input));
        let body = match job.kind {
            Kind::Call => Body::from_stream(pieces),
            Kind::Split => Body::from_stream(frames::as_array(pieces)),
        };
        Ok((body, size))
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
                Problem::outcome_unknown(
                    "the gateway stopped before it had kept the answer, or its store was restored",
                )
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

    /// Skips what has not started. `by` names whoever asks, for the log.
    pub async fn cancel(&self, job: &Job, by: &str) -> Result<Option<Job>, Problem> {
        let cancelled = self.stored(self.0.store.cancel(job.id).await)?;
        if let Some(now) = cancelled.as_ref().filter(|_| !job.is_finished()) {
            let log = self.0.log(now);
            log.steered("cancelled", by);
            if now.state() == JobState::Cancelled {
                log.ended(now.state(), now.counts());
            }
        }
        Ok(cancelled)
    }

    /// Runs failed and skipped items again, as the user that the caller acts as now.
    pub async fn retry(&self, job: &Job, unknown_too: bool, by: &str) -> Result<Job, Problem> {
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
        let job = self
            .stored(retried)?
            .map_err(|refusal| Code::Conflict.because(refusal))?;
        let action = if unknown_too {
            "retried, with its unknown items"
        } else {
            "retried"
        };
        self.0.log(&job).steered(action, by);
        Ok(job)
    }

    /// Lets a job go to its pool's present `url`, as the user that its caller acts as now.
    pub async fn release(&self, job: &Job, by: &str) -> Result<Option<Job>, Problem> {
        let (accepted, present) = self.needs_then_and_now(job).await?;
        if job.is_finished() || accepted == present {
            return Err(
                Code::Conflict.because("the job is not held for a change of `url` or `act_as`")
            );
        }
        self.stored(self.0.store.set_needs(job.id, present.encode()).await)?;
        self.0.log(job).steered("released", by);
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
