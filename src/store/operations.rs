//! What each caller has sent upstream today.

use std::sync::Arc;

use super::Store;
use super::error::Result;

const TODAY: &str = "NOW_MS / 86400000";

impl Store {
    pub async fn add_operations(&self, counts: Arc<[(Arc<str>, i64)]>) -> Result<()> {
        self.write(move |tx| async move {
            let sql = format!("DELETE FROM operations WHERE day < {TODAY}");
            tx.sql(sql).run().await?;
            // In one order, so that two replicas cannot deadlock.
            let mut counts = counts.to_vec();
            counts.sort_unstable();
            for (caller, sent) in counts {
                let sql = format!(
                    "INSERT INTO operations (day, caller, sent) VALUES ({TODAY}, ?, ?)
                     ON CONFLICT (day, caller) DO UPDATE SET sent = operations.sent + excluded.sent"
                );
                tx.sql(sql).bind(&*caller).bind(sent).run().await?;
            }
            Ok(())
        })
        .await
    }

    pub async fn operations_today(&self) -> Result<Vec<(String, i64)>> {
        let sql = format!("SELECT caller, sent FROM operations WHERE day = {TODAY}");
        self.read().sql(sql).all().await
    }
}
