//! Keeps the tickets for one record in the order in which they were accepted.
//!
//! A ticket is `behind` while an earlier one for any of its records is unfinished, so a long line
//! for one record costs the queue nothing. Each change here is made under one lock: else a ticket
//! could join a line just as the one before it leaves, and never be let out.

use std::collections::BTreeSet;

use crate::records::key::RecordKey;
use crate::store::error::Result;
use crate::store::sql::Tx;
use crate::store::topic::Topic;

/// Of the advisory lock; "dvorder" in ASCII.
const LOCK: i64 = 0x0064_766f_7264_6572;

const IS_BEHIND: &str = "EXISTS (SELECT 1 FROM job_records AS own WHERE own.job = jobs.seq
    AND (SELECT MIN(job) FROM job_records WHERE record = own.record AND unfinished = 1) < own.job)";

/// To be taken before a job with records gets its number, so that numbers follow the commits.
pub async fn lock(tx: &Tx) -> Result<()> {
    tx.lock(LOCK).await
}

/// Puts jobs in the lines of their records.
pub async fn join(tx: &Tx, places: &[(i64, RecordKey)]) -> Result<()> {
    let sql =
        "INSERT INTO job_records (job, record, unfinished) VALUES ROWS ON CONFLICT DO NOTHING";
    tx.sql_rows::<_, ()>(sql, places, |row, (job, record)| {
        row.bind(*job).bind(record.0).bind(1_i64)
    })
    .await?;
    let mut jobs: Vec<_> = places.iter().map(|&(job, _)| job).collect();
    jobs.dedup();
    hold_back(tx, &jobs).await
}

/// Gives a job its old place in its lines, ahead of later ones that have not started.
pub async fn rejoin(tx: &Tx, job: i64) -> Result<()> {
    tx.sql("UPDATE job_records SET unfinished = 1 WHERE job = ?")
        .bind(job)
        .run()
        .await?;
    let mut jobs = next_in_line(tx, &[job]).await?;
    jobs.push(job);
    hold_back(tx, &jobs).await
}

/// Takes jobs that have ended out of their lines, and queues those that waited only for them.
pub async fn leave(tx: &Tx, jobs: &[i64]) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    lock(tx).await?;
    for_jobs(
        tx,
        "UPDATE job_records SET unfinished = 0 WHERE job IN (ROWS)",
        jobs,
    )
    .await?;
    let next = next_in_line(tx, jobs).await?;
    if !next.is_empty() {
        let sql = format!(
            "UPDATE jobs SET phase = 'queued' WHERE seq IN (ROWS) AND phase = 'behind' AND NOT {IS_BEHIND}"
        );
        for_jobs(tx, &sql, &next).await?;
        tx.signal(Topic::Work);
    }
    Ok(())
}

/// Whether a later job has written, or may have written, one of this one's records.
pub async fn is_overtaken(tx: &Tx, job: i64) -> Result<bool> {
    let sql = "SELECT 1 FROM job_records AS own
        JOIN job_records AS later ON later.record = own.record AND later.job > own.job
        JOIN jobs ON jobs.seq = later.job
        WHERE own.job = ? AND (jobs.succeeded + jobs.unknown > 0 OR jobs.phase = 'running') LIMIT 1";
    Ok(tx.sql(sql).bind(job).optional::<()>().await?.is_some())
}

pub async fn hold_back(tx: &Tx, jobs: &[i64]) -> Result<()> {
    let sql = format!(
        "UPDATE jobs SET phase = 'behind' WHERE seq IN (ROWS) AND phase = 'queued' AND {IS_BEHIND}"
    );
    for_jobs(tx, &sql, jobs).await
}

async fn next_in_line(tx: &Tx, jobs: &[i64]) -> Result<Vec<i64>> {
    let sql = "SELECT (SELECT MIN(job) FROM job_records WHERE record = own.record AND unfinished = 1 AND job > own.job)
        FROM job_records AS own WHERE own.job IN (ROWS)";
    let found: Vec<(Option<i64>,)> = tx.sql_rows(sql, jobs, |row, &job| row.bind(job)).await?;
    let found: BTreeSet<_> = found.into_iter().filter_map(|(job,)| job).collect();
    Ok(found.into_iter().collect())
}

async fn for_jobs(tx: &Tx, sql: &str, jobs: &[i64]) -> Result<()> {
    tx.sql_rows::<_, ()>(sql, jobs, |row, &job| row.bind(job))
        .await
        .map(drop)
}
