//! A call that is to be a job: its ticket, or the answer that its key stands for.

use std::sync::Arc;

use axum::response::Response;
use http::{HeaderValue, header};

use super::options::JobOptions;
use super::view::View;
use crate::front::call::prepare::Granted;
use crate::front::callers::caller::Caller;
use crate::front::routes::Route;
use crate::front::server::access_log::AccessRecord;
use crate::jobs::{Job, Jobs, Needs, Preparation, Proposal, Submitted};
use crate::wire::{Code, Problem};

pub struct Submission<'a> {
    pub jobs: &'a Jobs,
    pub route: &'a Route,
    pub caller: &'a Caller,
    /// The gateway's address as the caller knows it, and the same with the pool's prefix.
    pub base: &'a str,
    pub public_base: Arc<str>,
    pub options: &'a JobOptions,
}

impl Submission<'_> {
    pub async fn answer(
        self,
        mut granted: Granted,
        record: &mut AccessRecord<'_>,
    ) -> Result<Response, Problem> {
        // The answer is kept for readers who may not take this caller's codings.
        granted.call.headers.remove(header::ACCEPT_ENCODING);
        loop {
            let job = match self
                .submit(&granted)
                .await
                .map_err(|it| self.about_key(it))?
            {
                Submitted::Answered { answer, job, .. } => {
                    record.became(job);
                    return Ok(answer);
                }
                Submitted::New(job) | Submitted::Repeat(job) => job,
            };
            record.became(job.id);
            if self.options.ticket {
                return Ok(self.view(&job).ticket());
            }
            if let Some(job) = self.jobs.end_of(job, self.route.config.max_wait).await? {
                return self
                    .view(&job)
                    .result()
                    .await
                    .map_err(|it| self.about_key(it));
            }
        }
    }

    /// Only what may be executed stays charged to the caller's quota.
    async fn submit(&self, granted: &Granted) -> Result<Submitted, Problem> {
        let JobOptions {
            ticket,
            key,
            label,
            split,
        } = self.options;
        let proposal = Proposal {
            pool: &self.route.pool,
            call: &granted.call,
            needs: &Needs::new(&self.route.config, &self.caller.config, granted.demand),
            public_base: &self.public_base,
            key: key.as_ref().map(HeaderValue::as_bytes),
            label: label.as_deref(),
            split: split.as_ref(),
            is_ticket: *ticket,
            backlog: self.caller.config.backlog,
        };
        if key.is_none() {
            // A caller whose quota is spent is refused before its body is parsed and stored.
            self.caller.refund(self.caller.charge(1)?);
        }
        let (preparation, charge) = match self.jobs.prepare(&proposal).await? {
            Preparation::Ready(prepared) => {
                let cost = split
                    .as_ref()
                    .map_or(granted.operations, |_| prepared.items().into());
                match self.caller.charge(cost) {
                    Ok(charge) => (Preparation::Ready(prepared), charge),
                    Err(refusal) => (prepared.refuse(refusal), None),
                }
            }
            refused => (refused, None),
        };
        let submitted = self.jobs.submit(&proposal, preparation).await;
        let costs = match &submitted {
            Ok(Submitted::New(_)) => true,
            Ok(Submitted::Answered { was_sent, .. }) => *was_sent,
            Ok(Submitted::Repeat(_)) => false,
            Err(problem) => problem.code == Code::OutcomeUnknown,
        };
        if !costs {
            self.caller.refund(charge);
        }
        submitted
    }

    /// Without the store, nobody knows what has become of a key.
    fn about_key(&self, mut problem: Problem) -> Problem {
        if problem.code == Code::StoreUnavailable && self.options.key.is_some() {
            problem.message =
                "the gateway's store is unavailable or full, so it cannot tell what has run under \
                this Idempotency-Key; repeat the call under the same key"
                    .into();
        }
        problem
    }

    fn view<'v>(&'v self, job: &'v Job) -> View<'v> {
        View {
            jobs: self.jobs,
            job,
            base: self.base.to_owned(),
        }
    }
}
