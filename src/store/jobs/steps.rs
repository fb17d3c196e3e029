//! What a job's owner records as it runs the job. Every step is checked against its claim.

use std::collections::HashMap;
use std::sync::Arc;

use super::items::Item;
use super::row::{Claim, Counts, Halt, ItemState, JobProgress, JobState, Phase};
use crate::store::error::Result;
use crate::store::sql::Tx;
use crate::store::topic::Topic;

#[derive(Clone)]
pub enum Step {
    /// These items are about to be sent.
    Start(Arc<[u32]>),
    /// What came of items that were started. One that was not executed is `Pending` again.
    Sent(Arc<[Item]>),
    /// Items that end without having been started.
    Unsent(Arc<[Item]>),
    /// What has last gone wrong, for whoever looks at the job.
    LastError(Arc<str>),
    /// Puts the job back in the queue.
    Release,
    /// Sets the job aside until the configuration gives it what it needs.
    Hold,
    /// Ends the job after a fault of the gateway's own. Its items in flight are unknown.
    Abort,
    /// Forgets the job and frees its idempotency key.
    Discard,
}

impl Step {
    pub(in crate::store) fn weight(&self) -> usize {
        match self {
            Self::Start(indexes) => 2 + indexes.len(),
            Self::Sent(items) | Self::Unsent(items) => {
                let kilobytes = |item: &Item| item.inline_bytes() / 1024;
                2 + items.len() + items.iter().map(kilobytes).sum::<usize>()
            }
            Self::LastError(_) | Self::Release | Self::Hold | Self::Abort | Self::Discard => 2,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Recording {
    Recorded {
        state: JobState,
        counts: Counts,
    },
    /// The job is no longer this claim's, or no further item may start.
    Denied,
}

pub(in crate::store) async fn apply(tx: Tx, steps: Arc<[(Claim, Step)]>) -> Result<Vec<Recording>> {
    let mut seqs: Vec<i64> = steps.iter().map(|(claim, _)| claim.id.seq).collect();
    seqs.sort_unstable();
    seqs.dedup();
    let columns = JobProgress::COLUMNS;
    let lock = format!("SELECT {columns} FROM jobs WHERE seq IN (ROWS) FOR UPDATE");
    let jobs = tx
        .sql_rows(&lock, &seqs, |values, &seq| values.bind(seq))
        .await?;
    let mut jobs: HashMap<_, _> = jobs
        .into_iter()
        .map(|job: JobProgress| (job.seq, job))
        .collect();

    let mut changed = HashMap::new();
    let (mut rows, mut aborted, mut errors) = (Vec::new(), Vec::new(), HashMap::new());
    let recordings = steps.iter().map(|(claim, step)| {
        let Some(job) = jobs.get_mut(&claim.id.seq).filter(|job| claim.is_on(job)) else {
            return Recording::Denied;
        };
        match step {
            Step::Start(_) if job.halt != Halt::None => return Recording::Denied,
            Step::Start(indexes) => {
                job.attempts += 1;
                job.count(ItemState::Sending, indexes.len() as i64);
                rows.extend(indexes.iter().map(|&index| (claim, index, None)));
            }
            Step::Sent(items) | Step::Unsent(items) => {
                if matches!(step, Step::Sent(_)) {
                    job.sending -= items.len() as i64;
                }
                for item in items.iter() {
                    job.count(item.state, 1);
                    job.answer_bytes += item
                        .answer
                        .as_ref()
                        .map_or(0, |it| it.body.size().cast_signed());
                    rows.push((claim, item.index, Some(item)));
                }
                job.finish_if_done();
            }
            Step::LastError(error) => drop(errors.insert(job.seq, &**error)),
            Step::Release => {
                (job.phase, job.owner) = (Phase::Queued, None);
                tx.signal(Topic::Work);
            }
            Step::Hold => (job.phase, job.owner) = (Phase::Held, None),
            Step::Abort => {
                job.unknown += std::mem::take(&mut job.sending);
                job.halt = Halt::Error;
                job.finish_if_done();
                aborted.push(*job);
            }
            Step::Discard => job.discard(),
        }
        changed.insert(job.seq, *job);
        Recording::Recorded {
            state: job.state(),
            counts: job.counts(),
        }
    });
    let recordings = recordings.collect();

    let upsert = "
        INSERT INTO items (job, idx, round, state, status, size, headers, body) VALUES ROWS
        ON CONFLICT (job, idx) DO UPDATE SET
            round = excluded.round, state = excluded.state, status = excluded.status,
            size = excluded.size, headers = excluded.headers, body = excluded.body";
    let upserted = tx.sql_rows::<_, ()>(upsert, &rows, |values, &(claim, index, item)| {
        let answer = item.and_then(|item| item.answer.as_ref());
        values
            .bind(claim.id.seq)
            .bind(i64::from(index))
            .bind(claim.round)
            .bind(item.map_or(ItemState::Sending, |item| item.state).as_str())
            .bind(answer.map(|answer| i64::from(answer.status)))
            .bind(answer.map(|answer| answer.body.size().cast_signed()))
            .bind(answer.map(|answer| &answer.headers[..]))
            .bind(answer.and_then(|answer| answer.body.inline()))
    });
    upserted.await?;
    let note = "WITH v (seq, error) AS (VALUES ROWS) UPDATE jobs SET last_error = v.error
        FROM v WHERE jobs.seq = v.seq AND jobs.seq = ANY (ARRAY(SELECT seq FROM v))";
    let errors = Vec::from_iter(errors);
    tx.sql_rows::<_, ()>(note, &errors, |values, &(job, error)| {
        values.bind(job).bind(error)
    })
    .await?;
    for job in aborted {
        job.move_items(&tx, ItemState::Sending, ItemState::Unknown)
            .await?;
    }
    JobProgress::save(&tx, &mut changed.into_values().collect::<Vec<_>>()).await?;
    Ok(recordings)
}
