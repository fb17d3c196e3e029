//! Gives the jobs of an earlier version what this one stores with a job: its needs and its records.

use futures_util::TryStreamExt;
use uuid::Uuid;

use super::needs::{Needs, parties};
use super::request::JobRequest;
use super::{stored, ticket_records};
use crate::config::{Config, PoolConfig};
use crate::dataverse::{BatchSummary, Links, RequestRewriter};
use crate::pool::Call;
use crate::protocol::Protocol;
use crate::records::key::RecordKey;
use crate::store::{Adoption, Job, Kind, Result, Store, StoreError};
use crate::wire::Target;

/// Done for each pool once, when the store first meets it. Its jobs take the url that it has now.
pub async fn pools(store: &Store, config: &Config) -> Result<()> {
    for pool in &config.pools {
        if store.first_url(&pool.name).await?.is_some() {
            continue;
        }
        let mut after = None;
        loop {
            let jobs = store.jobs_without_needs(&pool.name, after).await?;
            let Some(last) = jobs.last() else { break };
            after = Some(last.id);
            let mut adoptions = Vec::new();
            for job in &jobs {
                if let Some((needs, records)) = examine(store, config, pool, job).await? {
                    adoptions.push(Adoption {
                        job: job.id,
                        needs: needs.encode(),
                        records,
                    });
                }
            }
            store.adopt(adoptions.into()).await?;
        }
        store
            .set_first_url(pool.name.to_string(), pool.url.as_str().into())
            .await?;
    }
    Ok(())
}

/// Also for a job that was not in the queue when its pool was adopted. `None` if it cannot be read.
pub async fn needs_of(store: &Store, config: &Config, job: &Job) -> Result<Option<Needs>> {
    let pool = config.pools.iter().find(|it| *it.name == job.pool);
    match (Needs::of(job), pool) {
        (None, Some(pool)) => {
            let first_url = store.first_url(&job.pool).await?;
            let examined = Box::pin(examine(store, config, pool, job)).await?;
            Ok(examined.map(|(needs, _)| Needs {
                url: first_url.unwrap_or(needs.url),
                ..needs
            }))
        }
        (stored, _) => Ok(stored),
    }
}

async fn examine(
    store: &Store,
    config: &Config,
    pool: &PoolConfig,
    job: &Job,
) -> Result<Option<(Needs, Vec<RecordKey>)>> {
    let protocol = Protocol::of(pool);
    let Some(mut request) = JobRequest::decode(&job.request) else {
        return Ok(None);
    };
    // The stored headers do not tell `act_as` from the caller's own choice of the same user.
    let caller = parties(config, job).ok().map(|(_, caller)| caller);
    let is_named = |user: &Uuid| {
        request
            .headers
            .get("callerobjectid")
            .is_some_and(|it| *it == user.to_string())
    };
    let acts_as = caller
        .and_then(|it| protocol.fixed_user(it))
        .filter(is_named);
    if acts_as.is_some() {
        Protocol::act_as(None, &mut request.headers);
    }

    let mut demand = protocol.demand(&request.method, &request.target, &request.headers);
    let mut records = Vec::new();
    if let (Kind::Call, Ok(target)) = (job.kind, Target::parse(&request.target)) {
        let body = stored::load(store, &store.input(job.id).await?).await;
        let body = body.map_err(|error| StoreError::Refused(error.to_string().into()))?;
        let call = request.call(protocol, &job.caller, target, body);
        if call.operation.is_batch() {
            let Some(summary) = summarize(&call, pool).await else {
                return Ok(None);
            };
            demand = demand.with_parts(summary);
        }
        if demand.writes {
            records = ticket_records::of(pool, &call).await;
        }
    }
    Ok(Some((
        Needs {
            url: pool.url.as_str().into(),
            demand,
            acts_as,
        },
        records,
    )))
}

async fn summarize(call: &Call, pool: &PoolConfig) -> Option<BatchSummary> {
    if call.body.is_empty() {
        return Some(BatchSummary::default());
    }
    let no_links = Links::to_service([""; 0], pool.url.as_str());
    let mut reader =
        RequestRewriter::new(no_links, &call.method, call.target.as_str(), &call.headers)
            .ok()??;
    let mut chunks = call.body.chunks();
    while let Some(chunk) = chunks.try_next().await.ok()? {
        reader.push(&chunk, &mut Vec::new()).ok()?;
    }
    reader.finish(&mut Vec::new()).ok()?
}
