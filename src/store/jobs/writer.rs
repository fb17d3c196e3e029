//! The two changes to jobs that are frequent enough to be made in groups.

use super::accept::{Accepted, NewJob};
use super::row::Claim;
use super::steps::{Recording, Step};
use super::{accept, steps};
use crate::store::error::Result;
use crate::store::group_commit::GroupCommit;
use crate::store::handle::Store;

pub struct JobWriter {
    accepts: GroupCommit<NewJob, Accepted>,
    steps: GroupCommit<(Claim, Step), Recording>,
}

impl JobWriter {
    pub fn start(store: &Store) -> Self {
        let (accepts, accept_queue) = GroupCommit::new();
        let (steps, step_queue) = GroupCommit::new();
        let tasks = &store.0.tasks;
        tasks.spawn_vital(
            "accepts",
            accept_queue.serve(store.clone(), |_| 8, accept::insert),
        );
        tasks.spawn_vital(
            "steps",
            step_queue.serve(store.clone(), |(_, step)| step.weight(), steps::apply),
        );
        Self { accepts, steps }
    }

    /// Returns once the job is on disk.
    pub async fn accept(&self, job: NewJob) -> Result<Accepted> {
        self.accepts.submit(job).await
    }

    pub async fn record(&self, claim: Claim, step: Step) -> Result<Recording> {
        self.steps.submit((claim, step)).await
    }
}
