//! Removing old jobs, in bites small enough to delay nobody.

use std::time::Duration;

use crate::store::error::Result;
use crate::store::handle::Store;
use crate::store::sql::{Tx, millis};

const EXPIRED: &str = "SELECT seq FROM jobs WHERE finished <= ? ORDER BY finished LIMIT 256";
const ITEMS_A_BITE: u64 = 2048;
const CHUNKS_A_BITE: u64 = 16;

impl Store {
    /// Removes the jobs that finished over `retention` ago, and what was discarded.
    pub async fn sweep(&self, retention: Duration) -> Result<()> {
        let clock = self.read().sql("SELECT NOW_MS - ?").bind(millis(retention));
        let (cutoff,): (i64,) = clock.one().await?;
        // Discarded jobs are dated zero.
        let cutoff = cutoff.max(0);
        while let Some(()) = self.read().sql(EXPIRED).bind(cutoff).optional().await? {
            if !self.write(move |tx| bite(tx, cutoff)).await? {
                break;
            }
        }
        Ok(())
    }
}

/// Returns whether there was anything that no other replica is removing.
async fn bite(tx: Tx, cutoff: i64) -> Result<bool> {
    let hide = format!(
        "UPDATE jobs SET phase = 'discarded', finished = 0, key_hash = NULL
         WHERE seq = ANY (ARRAY({EXPIRED} FOR UPDATE SKIP LOCKED)) RETURNING seq, input_draft"
    );
    let jobs: Vec<(i64, Option<i64>)> = tx.sql(hide).bind(cutoff).all().await?;
    if jobs.is_empty() {
        return Ok(false);
    }
    let numbers = jobs
        .iter()
        .flat_map(|&(seq, draft)| [Some(seq), draft])
        .flatten();
    let numbers = numbers
        .map(|seq| seq.to_string())
        .collect::<Vec<_>>()
        .join(",");
    for (table, key, most) in [
        ("items", "job, idx", ITEMS_A_BITE),
        ("job_records", "job, record", ITEMS_A_BITE),
        ("chunks", "job, idx, start", CHUNKS_A_BITE),
    ] {
        let delete = format!(
            "DELETE FROM {table} WHERE ({key}) IN
             (SELECT {key} FROM {table} WHERE job IN ({numbers}) LIMIT {most})"
        );
        if tx.sql(delete).run().await? == most {
            return Ok(true);
        }
    }
    let delete = format!("DELETE FROM jobs WHERE seq IN ({numbers})");
    tx.sql(delete).run().await.map(|_| true)
}
