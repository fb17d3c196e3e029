//! Writing new jobs, once for each idempotency key.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::chunks::Input;
use super::order;
use super::row::{Halt, Job, JobId, JobProgress, Kind, OnError, Phase, on_crash};
use super::ticket_key::TicketKey;
use crate::records::key::RecordKey;
use crate::store::error::Result;
use crate::store::handle::Store;
use crate::store::sql::{Db, Tx, millis};
use crate::store::topic::Topic;
use crate::wire::Repeat;

/// A job that was cancelled before it ran keeps its key, in case it is retried, but gives it up to
/// a new call.
const NEVER_RAN: &str = "phase = 'finished' AND halt = 'cancelled' AND round = 0
    AND succeeded + failed + unknown + skipped = 0";

#[derive(Clone, Copy)]
pub struct IdempotencyKey {
    /// Of the caller's name and the key.
    pub hash: [u8; 32],
    /// Of what the call asks for.
    pub fingerprint: [u8; 32],
}

pub struct NewJob {
    pub caller: String,
    pub pool: String,
    pub kind: Kind,
    pub total: u32,
    pub repeat: Repeat,
    pub on_error: OnError,
    /// This replica runs it at once, instead of queueing it.
    pub attended: bool,
    pub key: Option<IdempotencyKey>,
    /// What to send, in a form that the store does not look into.
    pub request: Vec<u8>,
    pub input: Input,
    pub needs: String,
    /// It starts only when the earlier jobs for these have ended.
    pub records: Vec<RecordKey>,
}

pub enum Accepted {
    New(Job),
    /// The job that the same call made before.
    Repeat(Job),
    KeyReused,
    /// Nothing was stored, because the draft or the key's holder vanished meanwhile.
    Missed,
}

impl Store {
    pub async fn key_holder(&self, key: &IdempotencyKey) -> Result<Option<Accepted>> {
        key_holder(self.read(), key).await
    }
}

async fn key_holder(db: &Db, key: &IdempotencyKey) -> Result<Option<Accepted>> {
    #[derive(sqlx::FromRow)]
    struct Holder {
        #[sqlx(flatten)]
        job: Job,
        fingerprint: Vec<u8>,
    }
    let sql = format!(
        "SELECT fingerprint, {} FROM jobs WHERE key_hash = ? AND NOT ({NEVER_RAN})",
        Job::columns()
    );
    let holder: Option<Holder> = db.sql(sql).bind(key.hash).optional().await?;
    Ok(holder.map(|holder| {
        if holder.fingerprint == key.fingerprint {
            Accepted::Repeat(holder.job)
        } else {
            Accepted::KeyReused
        }
    }))
}

pub(in crate::store) async fn insert(tx: Tx, batch: Arc<[NewJob]>) -> Result<Vec<Accepted>> {
    let ticket_key = TicketKey::read(&tx).await?;
    let rows: Vec<_> = batch
        .iter()
        .map(|new| (new, new.row(&tx, &ticket_key)))
        .collect();
    // A draft of an earlier life of this process has been discarded.
    let intact = |new: &NewJob| new.input.draft().is_none_or(|it| it.owner == tx.replica());
    let sound: Vec<_> = rows.iter().filter(|(new, _)| intact(new)).collect();
    if sound.iter().any(|(new, _)| !new.records.is_empty()) {
        order::lock(&tx).await?;
    }
    let keys: Vec<_> = sound.iter().filter_map(|(new, _)| new.key).collect();
    let take_over =
        format!("UPDATE jobs SET key_hash = NULL WHERE key_hash IN (ROWS) AND {NEVER_RAN}");
    tx.sql_rows::<_, ()>(&take_over, &keys, |row, key| row.bind(key.hash))
        .await?;
    let sql = "
        INSERT INTO jobs (nonce, secret, caller, pool, kind, phase, owner, on_crash, on_error, total,
                          created, key_hash, fingerprint, input_size, input_draft, needs, has_records,
            request, input)
        VALUES ROWS ON CONFLICT DO NOTHING RETURNING nonce, seq";
    let inserted = tx.sql_rows(sql, &sound, |values, (new, job)| {
        values
            .bind(job.id.nonce)
            .bind(job.secret.as_str())
            .bind(job.caller.as_str())
            .bind(job.pool.as_str())
            .bind(job.kind.as_str())
            .bind(job.progress.phase.as_str())
            .bind(job.progress.owner)
            .bind(on_crash(new.repeat))
            .bind(new.on_error.as_str())
            .bind(job.progress.total)
            .bind(job.created)
            .bind(new.key.map(|key| key.hash))
            .bind(new.key.map(|key| key.fingerprint))
            .bind(new.input.size().cast_signed())
            .bind(new.input.draft().map(|draft| draft.seq))
            .bind(new.needs.as_str())
            .bind(job.progress.has_records)
            .bind(new.request.as_slice())
            .bind(new.input.inline())
    });
    let inserted: HashMap<i64, i64> = inserted.await?.into_iter().collect();

    let (mut outcomes, mut places) = (Vec::with_capacity(rows.len()), Vec::new());
    for (new, mut job) in rows {
        outcomes.push(match (inserted.get(&job.id.nonce), &new.key) {
            (Some(&seq), _) => {
                (job.id.seq, job.progress.seq) = (seq, seq);
                places.extend(new.records.iter().map(|&record| (seq, record)));
                if let Some(draft) = new.input.draft() {
                    draft.hand_over(&tx).await?;
                }
                match job.progress.phase {
                    Phase::Queued => tx.signal(Topic::Work),
                    Phase::Finished => {
                        JobProgress::save(&tx, std::slice::from_mut(&mut job.progress)).await?
                    }
                    _ => {}
                }
                Accepted::New(job)
            }
            (None, Some(key)) => key_holder(&tx, key).await?.unwrap_or(Accepted::Missed),
            (None, None) => Accepted::Missed,
        });
    }
    order::join(&tx, &places).await?;
    Ok(outcomes)
}

impl NewJob {
    /// The job as it will stand, but for the number that the database gives it.
    fn row(&self, tx: &Tx, ticket_key: &TicketKey) -> Job {
        let nonce = fastrand::i64(..);
        let mut progress = JobProgress {
            seq: 0,
            phase: if self.attended {
                Phase::Attended
            } else {
                Phase::Queued
            },
            owner: self.attended.then(|| tx.replica().0),
            halt: Halt::None,
            repeat: self.repeat,
            on_error: self.on_error,
            round: 0,
            total: self.total.into(),
            sending: 0,
            succeeded: 0,
            failed: 0,
            unknown: 0,
            skipped: 0,
            answer_bytes: 0,
            attempts: 0,
            has_records: (!self.records.is_empty()).into(),
        };
        progress.finish_if_done();
        let created = millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO));
        Job {
            id: JobId { seq: 0, nonce },
            caller: self.caller.clone(),
            pool: self.pool.clone(),
            kind: self.kind,
            created,
            finished: (progress.phase == Phase::Finished).then_some(created),
            last_error: None,
            request: self.request.clone(),
            secret: ticket_key.secret(nonce),
            unknown_round: 0,
            needs: Some(self.needs.clone()),
            progress,
        }
    }
}
