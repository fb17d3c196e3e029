//! The reads that settle each question about an environment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, Method, Response, StatusCode};
use serde_json::Value;

use super::budget_header;
use super::reader::Reader;
use super::results::Measurements;
use crate::cli::check::probe::User;
use crate::config::PoolConfig;
use crate::dataverse::pack::{self, AfterFailure, Item};
use crate::dataverse::{BatchAnswer, DELAY_PROBE};
use crate::pool::WhoAmI;

const ROOT: &str = "/api/data/v9.2/";
/// Queries that are likely to have two rows, and that give nothing but ids.
const PAGED: [&str; 3] = [
    "systemusers?$select=systemuserid",
    "accounts?$select=accountid",
    "contacts?$select=contactid",
];
const LATENCY_READS: u64 = 10;
/// The burst is gentle enough for a small environment that people are using.
const BURST_IN_FLIGHT: u32 = 8;
const LONGEST_BURST: Duration = Duration::from_secs(15);
/// How long the header is watched afterwards, and with how many reads at the most.
const LONGEST_WATCH: Duration = Duration::from_secs(24);
const WATCH_READS: u64 = 96;

/// Spends the budget of the idlest of `users`.
pub async fn run(pool: &Arc<PoolConfig>, users: &[&User]) -> Measurements {
    let Some(subject) = users.iter().max_by_key(|it| it.remaining.requests) else {
        return Measurements::default();
    };
    let reader = Reader::new(pool, subject, users.len());
    let resource = match reader.get(DELAY_PROBE).await {
        Some((answer, _)) if answer.status().is_success() => DELAY_PROBE,
        _ => WhoAmI::RESOURCE,
    };
    let same_in_batch = same_in_batch(&reader, pool, resource).await;
    let next_link_shared = match users.iter().find(|it| it.id != subject.id) {
        Some(other) => next_link_shared(&reader, other).await,
        None => None,
    };
    let latency = median_latency(&reader, resource).await;

    let before_burst = reader.readings_so_far();
    // All of it must fit in one window, or the burst would be forgotten while it is watched.
    let watch = LONGEST_WATCH.min(pool.window / 2);
    burst_and_watch(&reader, pool, resource, latency.unwrap_or_default(), watch).await;

    let requests_sent = reader.sent();
    let readings = reader.into_readings();
    let (settled, window) = (watch.as_secs_f64() / 2.0, pool.window.as_secs_f64());
    let fit = budget_header::fit(&readings, before_burst, settled, window);
    let remaining = || {
        let later = readings.iter().filter_map(|it| it.remaining);
        later.chain(subject.remaining.requests)
    };
    let top = remaining()
        .max()
        .filter(|_| remaining().min() != remaining().max());
    Measurements {
        latency_ms: latency.map(|it| it.as_millis() as u64),
        dop_hint: subject.remaining.parallelism,
        // The highest reading lacks the few calls before it.
        request_limit: top.map(|it| u64::from(it).next_multiple_of(10)),
        budgets: fit.map(|it| it.budgets),
        header_lag_seconds: fit.map(|it| it.lag),
        same_in_batch,
        next_link_shared,
        requests_sent,
        advice: Vec::new(),
    }
    .with_advice(pool)
}

async fn median_latency(reader: &Reader<'_>, resource: &str) -> Option<Duration> {
    let mut latencies = Vec::new();
    for _ in 0..LATENCY_READS.min(reader.requests_left().div_ceil(8)) {
        latencies.extend(reader.get(resource).await.map(|(_, latency)| latency));
    }
    latencies.sort_unstable();
    latencies.get(latencies.len() / 2).copied()
}

async fn burst_and_watch(
    reader: &Reader<'_>,
    pool: &PoolConfig,
    resource: &str,
    latency: Duration,
    watch: Duration,
) {
    let watch_reads = WATCH_READS.min(reader.requests_left() / 3) as u32;
    let watch_cost = (2 * watch_reads * latency).min(reader.time_left() / 2);
    let end = Instant::now() + LONGEST_BURST.min(pool.window / 4);
    let burst = async |_| {
        while reader.requests_left() > watch_reads.into()
            && reader.time_left() > watch_cost
            && Instant::now() < end
        {
            reader.get(resource).await;
        }
    };
    join_all((0..BURST_IN_FLIGHT.min(pool.concurrency)).map(burst)).await;

    let end = Instant::now() + watch;
    for reads_left in (1..=watch_reads).rev() {
        let time_left = end.saturating_duration_since(Instant::now());
        if reader.requests_left() == 0 || time_left.is_zero() {
            break;
        }
        tokio::time::sleep(time_left / reads_left).await;
        reader.get(resource).await;
    }
}

async fn same_in_batch(reader: &Reader<'_>, pool: &PoolConfig, resource: &str) -> Option<bool> {
    let (alone, _) = reader.get(resource).await?;
    let alone = json(&alone)?;
    let item = Item {
        method: &Method::GET,
        headers: &HeaderMap::new(),
        target: &format!("{ROOT}{resource}"),
        body: b"",
    };
    let packed = pack::pack(pool.url.as_str(), &[item], AfterFailure::Continue);
    let mut request = reader.upstream.own_request("$batch").method(Method::POST);
    request.headers_mut()?.extend(packed.headers);
    let (answer, _) = reader
        .send(reader.subject, request, packed.body.into())
        .await?;
    let part = BatchAnswer::read(answer.headers(), answer.body())?
        .parts
        .pop()?;
    let inside = serde_json::from_slice::<Value>(&part.body).ok();
    (!part.status.is_server_error() && part.status != StatusCode::TOO_MANY_REQUESTS)
        .then(|| part.status.is_success() && inside == Some(alone))
}

/// Whether `other` gets the same second page as the subject, from the subject's link.
async fn next_link_shared(reader: &Reader<'_>, other: &User) -> Option<bool> {
    let page = async |user, resource: &str| {
        let request = reader.upstream.own_request(resource);
        let request = request.header("prefer", "odata.maxpagesize=1");
        Some(json(&reader.send(user, request, Bytes::new()).await?.0))
    };
    for query in PAGED {
        let first = page(reader.subject, query).await?.unwrap_or_default();
        // Only the link's path is used, so that no token goes to another host.
        let link = first["@odata.nextLink"].as_str();
        if let Some((_, next)) = link.and_then(|it| it.split_once(ROOT)) {
            let own = page(reader.subject, next).await??;
            let theirs = page(other, next).await?;
            return Some(theirs.is_some_and(|it| it["value"] == own["value"]));
        }
    }
    None
}

/// The body of a success.
fn json(answer: &Response<Bytes>) -> Option<Value> {
    let body = serde_json::from_slice(answer.body()).ok();
    body.filter(|_| answer.status().is_success())
}
