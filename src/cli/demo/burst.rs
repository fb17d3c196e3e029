//! More calls at one moment than a user may have in flight.

use std::fmt;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use http::StatusCode;

use super::site::client;
use crate::simulator::{LATENCY_HEADER, Simulator};

pub const CALLS: usize = 240;
pub const CALL_TAKES: &str = "500ms";
pub const QUERY: &str = "/api/data/v9.2/accounts?$select=name&$top=3";

pub struct Burst {
    succeeded: usize,
    /// As the service counts them, so that the gateway cannot hide any by replaying.
    throttled: u64,
    took: Duration,
}

impl Burst {
    pub async fn send(simulator: &Simulator, origin: &str, bearer: &str) -> reqwest::Result<Self> {
        let client = client()?;
        let throttled = || simulator.stats().total.throttled.total();
        let (before, started) = (throttled(), Instant::now());
        let call = |_| {
            let request = client.get(format!("{origin}{QUERY}")).bearer_auth(bearer);
            request.header(LATENCY_HEADER, CALL_TAKES).send()
        };
        let answers = try_join_all((0..CALLS).map(call)).await?;
        Ok(Self {
            succeeded: answers
                .iter()
                .filter(|answer| answer.status() == StatusCode::OK)
                .count(),
            throttled: throttled() - before,
            took: started.elapsed(),
        })
    }
}

impl fmt::Display for Burst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:>3} succeeded, {:>3} failed, {:>3} answered 429, in {} ms",
            self.succeeded,
            CALLS - self.succeeded,
            self.throttled,
            self.took.as_millis()
        )
    }
}
