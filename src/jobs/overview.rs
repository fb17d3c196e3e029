//! The jobs of all replicas as the store last showed them, so that no page or scrape waits for it.

use crate::store::{Backlog, Job, Result, Store};

const UNFINISHED_OF_A_KIND: u32 = 10;
const ENDED_OF_A_KIND: u32 = 5;

#[derive(Default)]
pub struct Overview {
    /// Also of pools that have left the configuration.
    pub backlogs: Vec<Backlog>,
    pub unfinished: Vec<Job>,
    pub ended: Vec<Job>,
}

impl Overview {
    pub async fn read(store: &Store) -> Result<Self> {
        let (backlogs, mut unfinished) = (store.backlog().await?, Vec::new());
        for Backlog { pool, .. } in &backlogs {
            unfinished.extend(store.first_unfinished(pool, UNFINISHED_OF_A_KIND).await?);
        }
        let ended = store.lately_ended(ENDED_OF_A_KIND).await?;
        Ok(Self {
            backlogs,
            unfinished,
            ended,
        })
    }
}
