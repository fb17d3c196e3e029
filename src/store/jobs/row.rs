//! A job's row: what it is, how it stands, and the rules by which that changes.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use super::order;
use crate::store::error::Result;
use crate::store::sql::{ReplicaId, Tx};
use crate::store::stored_as_text::stored_as_text;
use crate::wire::Repeat;

stored_as_text! {
    pub enum Kind {
        Call = "call",
        Split = "split",
    }
}

/// In the column `on_crash`: what becomes of an item that was in flight when its replica died.
pub(in crate::store) fn on_crash(repeat: Repeat) -> &'static str {
    match repeat {
        Repeat::Safe => "repeat",
        Repeat::Never => "give_up",
    }
}

impl From<String> for Repeat {
    fn from(word: String) -> Self {
        if word == on_crash(Self::Safe) {
            Self::Safe
        } else {
            Self::Never
        }
    }
}

stored_as_text! {
    pub enum OnError {
        Continue = "continue",
        Stop = "stop",
    }
}

stored_as_text! {
    pub(in crate::store) enum Phase {
        /// Holds the chunks of an input that is still arriving.
        Draft = "draft",
        Queued = "queued",
        /// Waits for an earlier ticket for the same record.
        Behind = "behind",
        /// The configuration no longer gives it what it needs.
        Held = "held",
        Running = "running",
        /// Runs outside the queue, for a caller who waits for the answer.
        Attended = "attended",
        Finished = "finished",
        /// Hidden, until the sweep has removed its rows.
        Discarded = "discarded",
    }
}

stored_as_text! {
    /// Why no further item may start.
    pub(in crate::store) enum Halt {
        None = "none",
        Error = "error",
        Cancelled = "cancelled",
        /// The store is a backup, and the job may have run since. Its items without a row are unknown.
        Restored = "restored",
    }
}

stored_as_text! {
    /// A job's state as callers see it.
    pub enum JobState {
        Waiting = "waiting",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

/// The job's place in the order of arrival, and a random part so that no other store has the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct JobId {
    pub(in crate::store) seq: i64,
    pub(in crate::store) nonce: i64,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let masked = self.seq ^ self.nonce.rotate_left(32);
        Uuid::from_u64_pair(self.nonce.cast_unsigned(), masked.cast_unsigned()).fmt(f)
    }
}

impl FromStr for JobId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, uuid::Error> {
        let (nonce, masked) = Uuid::try_parse(text)?.as_u64_pair();
        Ok(Self {
            seq: (masked ^ nonce.rotate_left(32)).cast_signed(),
            nonce: nonce.cast_signed(),
        })
    }
}

/// How many items are in each state. The states add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub total: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub unknown: i64,
    pub skipped: i64,
    pub pending: i64,
}

/// The part of a job's row that changes.
#[derive(Clone, Copy, Debug, sqlx::FromRow)]
pub(in crate::store) struct JobProgress {
    pub seq: i64,
    #[sqlx(try_from = "String")]
    pub phase: Phase,
    pub owner: Option<i64>,
    #[sqlx(try_from = "String")]
    pub halt: Halt,
    #[sqlx(try_from = "String", rename = "on_crash")]
    pub repeat: Repeat,
    #[sqlx(try_from = "String")]
    pub on_error: OnError,
    pub round: i64,
    pub total: i64,
    pub sending: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub unknown: i64,
    pub skipped: i64,
    pub has_records: i64,
    pub answer_bytes: i64,
    pub attempts: i64,
}

impl JobProgress {
    pub const COLUMNS: &str = "seq, phase, owner, halt, on_crash, on_error, round,
                               total, sending, succeeded, failed, unknown, skipped, has_records, answer_bytes, attempts";

    pub fn count(&mut self, state: ItemState, items: i64) {
        match state {
            ItemState::Pending | ItemState::Unconfirmed => {}
            ItemState::Sending => self.sending += items,
            ItemState::Succeeded => self.succeeded += items,
            ItemState::Failed => self.failed += items,
            ItemState::Unknown => self.unknown += items,
            ItemState::Skipped => self.skipped += items,
        }
        let went_wrong = matches!(state, ItemState::Failed | ItemState::Unknown);
        if went_wrong && self.on_error == OnError::Stop && self.halt == Halt::None {
            self.halt = Halt::Error;
        }
    }

    pub fn ended(&self) -> i64 {
        self.succeeded + self.failed + self.unknown + self.skipped
    }

    pub fn finish_if_done(&mut self) {
        if self.sending == 0 && (self.halt != Halt::None || self.ended() >= self.total) {
            (self.phase, self.owner) = (Phase::Finished, None);
        }
    }

    pub fn discard(&mut self) {
        (self.phase, self.owner) = (Phase::Discarded, None);
    }

    /// Takes the job from its owner. Returns the new state of the items in flight, if there are any.
    pub fn abandon(&mut self) -> Option<ItemState> {
        // The caller of an attended job was not promised that it would run, and may have been told
        // that it would not.
        if self.phase == Phase::Draft || (self.phase == Phase::Attended && self.sending == 0) {
            self.discard();
            return None;
        }
        let in_flight = std::mem::take(&mut self.sending);
        let state = (in_flight > 0).then_some(match self.repeat {
            Repeat::Safe => ItemState::Pending,
            Repeat::Never => ItemState::Unknown,
        });
        if let Some(state) = state {
            self.count(state, in_flight);
        }
        (self.phase, self.owner) = (Phase::Queued, None);
        self.finish_if_done();
        state
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Finished | Phase::Discarded)
    }

    /// Gives the items in state `from` the state `to`. Returns how many there were.
    pub async fn move_items(&self, tx: &Tx, from: ItemState, to: ItemState) -> Result<i64> {
        // The last condition lets the index of unsuccessful items apply.
        let sql = "UPDATE items SET state = ? WHERE job = ? AND state = ? AND state <> 'succeeded'";
        let query = tx
            .sql(sql)
            .bind(to.as_str())
            .bind(self.seq)
            .bind(from.as_str());
        Ok(query.run().await?.cast_signed())
    }

    /// Has some replica log unknown items that no run knows of.
    pub async fn note_unreported(&self, tx: &Tx, items: i64) -> Result<()> {
        if items > 0 {
            let sql = "INSERT INTO unreported (job, items) VALUES (?, ?)
                       ON CONFLICT (job) DO UPDATE SET items = unreported.items + excluded.items";
            tx.sql(sql).bind(self.seq).bind(items).run().await?;
        }
        Ok(())
    }

    pub async fn save(tx: &Tx, jobs: &mut [Self]) -> Result<()> {
        // No later run will confirm that these did not run.
        for job in jobs
            .iter_mut()
            .filter(|job| job.has_ended() && job.halt != Halt::None && job.total > 1)
        {
            let items = job
                .move_items(tx, ItemState::Unconfirmed, ItemState::Unknown)
                .await?;
            job.unknown += items;
            job.note_unreported(tx, items).await?;
        }
        let sql = "
            WITH v (seq, phase, owner, halt, sending, succeeded, failed, unknown, skipped, answer_bytes, attempts)
            AS (VALUES ROWS)
            UPDATE jobs SET
                phase = v.phase, owner = v.owner, halt = v.halt, sending = v.sending,
                succeeded = v.succeeded, failed = v.failed, unknown = v.unknown, skipped = v.skipped,
                answer_bytes = v.answer_bytes, attempts = v.attempts,
                finished = CASE v.phase WHEN 'finished' THEN NOW_MS WHEN 'discarded' THEN 0 END,
                key_hash = CASE WHEN v.phase <> 'discarded' THEN key_hash END
            FROM v WHERE jobs.seq = v.seq AND jobs.seq = ANY (ARRAY(SELECT seq FROM v))";
        let saved = tx.sql_rows::<_, ()>(sql, jobs, |values, job| {
            values
                .bind(job.seq)
                .bind(job.phase.as_str())
                .bind(job.owner)
                .bind(job.halt.as_str())
                .bind(job.sending)
                .bind(job.succeeded)
                .bind(job.failed)
                .bind(job.unknown)
                .bind(job.skipped)
                .bind(job.answer_bytes)
                .bind(job.attempts)
        });
        saved.await?;
        let leaving = jobs
            .iter()
            .filter(|job| job.has_ended() && job.has_records != 0);
        order::leave(tx, &leaving.map(|job| job.seq).collect::<Vec<_>>()).await
    }

    pub fn counts(&self) -> Counts {
        let unstarted = self.total - self.ended() - self.sending;
        let halted = if self.halt == Halt::None {
            0
        } else {
            unstarted
        };
        Counts {
            total: self.total,
            succeeded: self.succeeded,
            failed: self.failed,
            unknown: self.unknown,
            skipped: self.skipped + halted,
            pending: self.sending + unstarted - halted,
        }
    }

    pub fn state(&self) -> JobState {
        match self.phase {
            Phase::Finished if self.succeeded == self.total => JobState::Succeeded,
            Phase::Finished if self.halt == Halt::Cancelled && self.ended() < self.total => {
                JobState::Cancelled
            }
            Phase::Finished => JobState::Failed,
            _ if self.sending + self.ended() > 0 => JobState::Running,
            _ => JobState::Waiting,
        }
    }
}

/// A job as it stood when it was read.
#[derive(Clone, sqlx::FromRow)]
pub struct Job {
    #[sqlx(flatten)]
    pub id: JobId,
    pub caller: String,
    pub pool: String,
    #[sqlx(try_from = "String")]
    pub kind: Kind,
    /// Unix milliseconds, as is `finished`.
    pub created: i64,
    pub finished: Option<i64>,
    pub last_error: Option<String>,
    /// What to send, but for the body, in a form that the store does not look into.
    pub request: Vec<u8>,
    /// What it needs of the configuration, as JSON.
    pub needs: Option<String>,
    pub(in crate::store) secret: String,
    pub(in crate::store) unknown_round: i64,
    #[sqlx(flatten)]
    pub(in crate::store) progress: JobProgress,
}

impl Job {
    pub(in crate::store) fn columns() -> String {
        let fixed = "nonce, caller, pool, kind, created, finished, last_error, request, needs, secret, unknown_round";
        format!("{fixed}, {}", JobProgress::COLUMNS)
    }

    /// Leaves out the rows that are not jobs yet, or are no longer.
    pub(in crate::store) fn select(condition: &str) -> String {
        let columns = Self::columns();
        format!(
            "SELECT {columns} FROM jobs WHERE phase NOT IN ('draft', 'discarded') AND {condition}"
        )
    }

    pub fn state(&self) -> JobState {
        self.progress.state()
    }

    pub fn counts(&self) -> Counts {
        self.progress.counts()
    }

    pub fn is_finished(&self) -> bool {
        self.progress.phase == Phase::Finished
    }

    /// Whether an earlier ticket for one of its records keeps it out of the queue.
    pub fn is_behind(&self) -> bool {
        self.progress.phase == Phase::Behind
    }

    /// Whether a replica has it in hand.
    pub fn is_taken(&self) -> bool {
        self.progress.owner.is_some()
    }

    /// How many calls it has sent upstream.
    pub fn attempts(&self) -> i64 {
        self.progress.attempts
    }

    pub fn on_error(&self) -> OnError {
        self.progress.on_error
    }

    /// Whoever knows this may read the job.
    pub fn expose_secret(&self) -> &str {
        &self.secret
    }

    pub fn opens_with(&self, secret: &str) -> bool {
        self.secret.as_bytes().ct_eq(secret.as_bytes()).into()
    }
}

stored_as_text! {
    pub enum ItemState {
        Pending = "pending",
        Sending = "sending",
        /// Pending, unless a check that a drain cut short shows that it may have run.
        Unconfirmed = "unconfirmed",
        Succeeded = "succeeded",
        Failed = "failed",
        Unknown = "unknown",
        Skipped = "skipped",
    }
}

/// The right to run a job. It ends with the job's round, and with its owner's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub id: JobId,
    pub owner: ReplicaId,
    pub(in crate::store) round: i64,
}

impl Claim {
    pub(in crate::store) fn is_on(&self, job: &JobProgress) -> bool {
        job.owner == Some(self.owner.0) && job.round == self.round
    }
}
