//! Keeps a queued write back while its upstream fails.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method};

use crate::dataverse::Operation;
use crate::pool::{Call, Patience, Pool, Trial};
use crate::protocol::Protocol;
use crate::schedule::Priority;
use crate::wire::{Payload, Repeat, Target};

const BETWEEN_READS: Duration = Duration::from_secs(2);

/// Returns at once, and with nothing, unless there is an outage.
pub async fn wait_out<'p>(pool: &'p Arc<Pool>, caller: &Arc<str>) -> Option<Trial<'p>> {
    let trial = pool.health.trial().await?;
    while let Some(read) = harmless_read(pool, caller)
        && !Box::pin(pool.send(read))
            .await
            .is_ok_and(|it| !it.status().is_server_error())
        && !pool.config().paused
    {
        tokio::time::sleep(BETWEEN_READS).await;
    }
    Some(trial)
}

/// Nothing is known to be harmless on an http pool.
fn harmless_read(pool: &Pool, caller: &Arc<str>) -> Option<Call> {
    let target = Target::parse("/api/data/v9.2/WhoAmI").ok();
    Some(Call {
        method: Method::GET,
        target: target.filter(|_| Protocol::of(&pool.config()).has_users())?,
        headers: HeaderMap::new(),
        body: Payload::default(),
        envelope: None,
        caller: caller.clone(),
        priority: Priority::Bulk,
        unmarked: false,
        operations: 1,
        affinity: None,
        repeat: Repeat::Safe,
        operation: Operation::Record,
        patience: Patience::Job,
    })
}
