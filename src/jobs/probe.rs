//! Whether the service lists the parts that succeeded before the one that stopped a batch.
//!
//! Its documentation implies so without saying it. If it does not, a reply of one failed part could be
//! about any item, and taking it for the first would send the items before it twice. So the first
//! such reply is checked with a batch of two reads, of which the second must fail.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use tokio::sync::OnceCell;

use super::reply::BufferedAnswer;
use super::request::Request;
use crate::dataverse::{Refusal, pack};
use crate::pool::{Call, Pool, Repeat};
use crate::wire::Target;

const SUCCEEDS: &str = "WhoAmI";
const FAILS: &str = "dvgate_nothings(00000000-0000-0000-0000-000000000001)";
const TRIES: usize = 5;

#[derive(Debug)]
pub struct BatchProbe {
    probe: Call,
    complete: OnceCell<bool>,
}

impl BatchProbe {
    pub fn new(request: &Request, caller: &str, pool: &Pool, batch: Target) -> Self {
        let targets = [SUCCEEDS, FAILS].map(|name| batch.as_str().replace("$batch", name));
        let reads = targets
            .each_ref()
            .map(|target| pack::Item { target, body: b"" });
        let url = &pool.config().url;
        let packed = pack::pack(
            url.as_str(),
            &Method::GET,
            &HeaderMap::new(),
            &reads,
            pack::OnError::Stop,
        );
        Self {
            probe: Call {
                method: Method::POST,
                headers: packed.headers,
                repeat: Repeat::Safe,
                ..request.call(caller, batch, Bytes::from(packed.body).into())
            },
            complete: OnceCell::new(),
        }
    }

    pub fn batch(&self) -> &Target {
        &self.probe.target
    }

    pub fn is_known_to_hide(&self) -> bool {
        self.complete.get() == Some(&false)
    }

    /// Also false if the service cannot be asked.
    pub async fn is_complete(&self, pool: &Arc<Pool>) -> bool {
        for _ in 0..TRIES {
            if let Ok(complete) = self.complete.get_or_try_init(|| self.ask(pool)).await {
                return *complete;
            }
        }
        false
    }

    async fn ask(&self, pool: &Arc<Pool>) -> Result<bool, ()> {
        let (reply, _) =
            BufferedAnswer::read(pool.send(self.probe.clone()).await.map_err(drop)?).await;
        let batch =
            pack::BatchAnswer::read(&reply.headers, &reply.start(Refusal::BODY_LIMIT).await);
        match &batch.ok_or(())?.parts[..] {
            [] => Err(()),
            [only] if only.status == StatusCode::TOO_MANY_REQUESTS => Err(()),
            // If the first read is the one that failed, there is only the documentation to go by.
            [only] => Ok(memchr::memmem::find(&only.body, SUCCEEDS.as_bytes()).is_some()),
            // The same goes if neither failed.
            [_, _, ..] => Ok(true),
        }
    }
}
