//! Whether the service lists the parts that succeeded before the one that stopped a batch.
//!
//! Its documentation implies so without saying it. If it does not, an answer of one failed part could
//! be about any item, and taking it for the first would send the items before it twice. So the first
//! such answer is checked with a batch of two reads, of which the second must fail.

use std::sync::Arc;

use http::{HeaderMap, Method};
use tokio::sync::OnceCell;

use super::batch;
use super::outcome::{Judge, Outcome};
use crate::config::PoolConfig;
use crate::dataverse::Operation;
use crate::dataverse::pack::{AfterFailure, Item};
use crate::pool::{Call, Pool};
use crate::protocol::Protocol;
use crate::wire::{Repeat, Target};

const SUCCEEDS: &str = "WhoAmI";
const FAILS: &str = "dvgate_nothings(00000000-0000-0000-0000-000000000001)";
const TRIES: usize = 5;

#[derive(Debug)]
pub struct BatchProbe {
    call: Call,
    lists_successes: OnceCell<bool>,
}

impl BatchProbe {
    /// It waits for its turn as the call `like` would.
    pub fn new(like: Call, pool: &PoolConfig, batch: Target) -> Self {
        let targets = [SUCCEEDS, FAILS].map(|name| batch.as_str().replace("$batch", name));
        let read = Call {
            method: Method::GET,
            headers: HeaderMap::new(),
            repeat: Repeat::Safe,
            operation: Operation::Record,
            ..like
        };
        let headers = batch::part_headers(&read, pool);
        let reads = targets.each_ref().map(|target| Item {
            method: &Method::GET,
            target,
            headers: &headers,
            body: b"",
        });
        Self {
            call: batch::pack(&read, pool, batch, &reads, AfterFailure::Stop),
            lists_successes: OnceCell::new(),
        }
    }

    pub fn batch(&self) -> &Target {
        &self.call.target
    }

    /// Whether it has been asked, and the service was not seen to list them.
    pub fn has_failed(&self) -> bool {
        self.lists_successes.get() == Some(&false)
    }

    /// True only if the service was seen to.
    pub async fn lists_successes(&self, pool: &Arc<Pool>) -> bool {
        for _ in 0..TRIES {
            if let Ok(lists) = self
                .lists_successes
                .get_or_try_init(|| self.ask(pool))
                .await
            {
                return *lists;
            }
        }
        false
    }

    /// An error if the reads did not get to run.
    async fn ask(&self, pool: &Arc<Pool>) -> Result<bool, ()> {
        let judge = Judge::of(Protocol::WebApi, &self.call);
        let result = pool.send(self.call.clone()).await;
        match batch::unpack(judge, &[Operation::Record; 2], result)
            .await
            .outcomes[..]
        {
            [Outcome::Succeeded(_), Outcome::Failed(_)] => Ok(true),
            [Outcome::Later(..), _] | [_, Outcome::Later(..)] => Err(()),
            _ => Ok(false),
        }
    }
}
