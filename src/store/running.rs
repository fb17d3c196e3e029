//! Where the only process on a SQLite store notes its calls in flight, for its successor.

use super::Store;
use super::error::Result;

/// Without replicas `leases` has no other use, so the note is its one row.
const HOLDER: i64 = 0;

impl Store {
    /// Replaces the note. It holds for `millis` from now.
    pub async fn note_running(&self, note: Vec<u8>, millis: i64) -> Result<()> {
        self.write(move |tx| async move {
            let sql = "INSERT INTO leases (holder, replica, kept_until, claims)
                       VALUES (?, 0, NOW_MS + ?, ?)
                       ON CONFLICT (holder) DO UPDATE SET
                           kept_until = excluded.kept_until, claims = excluded.claims";
            let save = tx.sql(sql).bind(HOLDER).bind(millis).bind(note);
            save.run().await.map(drop)
        })
        .await
    }

    /// The note, if it still holds, and for how many more milliseconds.
    pub async fn running(&self) -> Result<Option<(Vec<u8>, i64)>> {
        let sql = "SELECT claims, kept_until - NOW_MS FROM leases
                   WHERE holder = ? AND kept_until > NOW_MS";
        Ok(self.read().sql(sql).bind(HOLDER).all().await?.pop())
    }
}
