//! A call that is to be a job: its ticket, or the answer that its key stands for.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, StatusCode};

use super::JobOptions;
use super::view::View;
use crate::front::callers::caller::Caller;
use crate::jobs::{Jobs, Submitted};
use crate::pool::{Call, Pool};
use crate::store::Job;
use crate::wire::{Code, Problem, names};

const FIRST_LOOK: Duration = Duration::from_millis(5);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

pub struct Submission<'a> {
    pub jobs: &'a Jobs,
    pub pool: &'a Arc<Pool>,
    pub caller: &'a Caller,
    pub base: &'a str,
    pub options: &'a JobOptions,
    /// What the call counts against a quota, unless it is a split.
    pub operations: u64,
}

impl Submission<'_> {
    pub async fn answer(self, mut call: Call) -> Result<Response, Problem> {
        // The answer is kept for readers who may not take this caller's codings.
        call.headers.remove(ACCEPT_ENCODING);
        loop {
            let job = match self.submit(&call).await? {
                Submitted::Answered(answer) => return Ok(answer),
                Submitted::New(job) | Submitted::Repeat(job) => job,
            };
            if self.options.ticket {
                return Ok(self.view(&job).ticket());
            }
            if let Some(job) = self.end_of(job).await? {
                return self.view(&job).result().await;
            }
        }
    }

    /// Only what may be executed stays charged to the caller's quota.
    async fn submit(&self, call: &Call) -> Result<Submitted, Problem> {
        let JobOptions { ticket, key, split } = self.options;
        let key = key.as_ref().map(HeaderValue::as_bytes);
        let prepared = self
            .jobs
            .prepare(self.pool, call, key, split.clone())
            .await?;
        let cost = split
            .as_ref()
            .map_or(self.operations, |_| prepared.items().into());
        let charge = match self.caller.charge(cost) {
            Ok(charge) => charge,
            Err(refusal) => return self.jobs.earlier(&prepared).await?.ok_or(refusal),
        };
        let submitted = match ticket {
            true => self.jobs.submit(prepared).await,
            false => {
                self.jobs
                    .attend(self.pool.clone(), call.clone(), prepared)
                    .await
            }
        };
        let costs = match &submitted {
            Ok(Submitted::New(_)) => true,
            Ok(Submitted::Answered(answer)) => !is_own_refusal(answer),
            Ok(Submitted::Repeat(_)) => false,
            Err(problem) => problem.code == Code::OutcomeUnknown,
        };
        if !costs {
            self.caller.refund(charge);
        }
        submitted
    }

    /// Waits for a job that any replica may be running. Nothing if it was discarded, which freed its key.
    async fn end_of(&self, mut job: Job) -> Result<Option<Job>, Problem> {
        let mut pause = FIRST_LOOK;
        while !job.is_finished() {
            tokio::time::sleep(pause).await;
            pause = LONGEST_LOOK.min(pause * 2);
            match self.jobs.store().job(job.id).await {
                Ok(Some(now)) => job = now,
                Ok(None) => return Ok(None),
                Err(error) => return Err(self.jobs.refused(error)),
            }
        }
        Ok(Some(job))
    }

    fn view<'v>(&'v self, job: &'v Job) -> View<'v> {
        View {
            jobs: self.jobs,
            job,
            base: self.base,
        }
    }
}

fn is_own_refusal(answer: &Response) -> bool {
    answer.headers().contains_key(&names::ERROR)
        && matches!(
            answer.status(),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
        )
}
