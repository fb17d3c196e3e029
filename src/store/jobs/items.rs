//! Reading what came of a job's items.

use std::ops::Range;

use bytes::Bytes;

use super::chunks::StoredBody;
use super::row::{Halt, ItemState, Job};
use crate::store::error::Result;
use crate::store::handle::Store;
use crate::store::sql::Query;

/// Leaves out the rows that say nothing: those put back, and those that a retry has voided.
const IN_FORCE: &str =
    "job = ? AND idx >= ? AND idx < ? AND state NOT IN ('pending', 'unconfirmed')
    AND round >= CASE state WHEN 'succeeded' THEN 0 WHEN 'unknown' THEN ? ELSE ? END";

#[derive(Clone, Debug)]
pub struct Item {
    pub index: u32,
    pub state: ItemState,
    pub answer: Option<StoredAnswer>,
}

#[derive(Clone, Debug)]
pub struct StoredAnswer {
    pub status: u16,
    pub headers: Bytes,
    pub body: StoredBody,
}

impl Item {
    pub fn unanswered(index: u32, state: ItemState) -> Self {
        Self {
            index,
            state,
            answer: None,
        }
    }

    pub(in crate::store) fn inline_bytes(&self) -> usize {
        let size = |answer: &StoredAnswer| {
            answer.headers.len() + answer.body.inline().map_or(0, <[u8]>::len)
        };
        self.answer.as_ref().map_or(0, size)
    }
}

#[derive(sqlx::FromRow)]
struct ItemRow {
    #[sqlx(try_from = "i64")]
    idx: u32,
    #[sqlx(try_from = "String")]
    state: ItemState,
    status: Option<i64>,
    size: Option<i64>,
    headers: Option<Vec<u8>>,
    body: Option<Vec<u8>>,
}

impl Store {
    /// Up to `limit` items from index `from` on, in order. An item in flight counts as pending.
    pub async fn items(
        &self,
        job: &Job,
        only: Option<ItemState>,
        from: u32,
        limit: u32,
    ) -> Result<Vec<Item>> {
        let counts = job.counts();
        let total = u32::try_from(counts.total).unwrap_or(u32::MAX);
        let unstarted = match job.progress.halt {
            Halt::None => ItemState::Pending,
            Halt::Error | Halt::Cancelled => ItemState::Skipped,
            Halt::Restored => ItemState::Unknown,
        };
        match only {
            Some(ItemState::Pending) if counts.pending == 0 => return Ok(Vec::new()),
            Some(ItemState::Skipped) if counts.skipped == 0 => return Ok(Vec::new()),
            None | Some(ItemState::Pending | ItemState::Skipped) => {}
            Some(state) if state == unstarted => {}
            Some(state) => return self.rows(job, from..total, Some(state), limit).await,
        }
        // An item that has not started has no row, so these are found in the gaps.
        let mut items = Vec::new();
        for start in (from..total).step_by(limit.max(1) as usize) {
            let window = start..total.min(start.saturating_add(limit));
            if only.is_some() && self.all_ran(job, window.clone()).await? {
                continue;
            }
            let rows = self.rows(job, window.clone(), None, limit).await?;
            let mut rows = rows.into_iter().peekable();
            let filled = window.map(|index| match rows.next_if(|row| row.index == index) {
                Some(row) if row.state != ItemState::Sending => row,
                Some(_) => Item::unanswered(index, ItemState::Pending),
                None => Item::unanswered(index, unstarted),
            });
            items.extend(filled.filter(|item| only.is_none_or(|state| item.state == state)));
            if items.len() >= limit as usize {
                break;
            }
        }
        items.truncate(limit as usize);
        Ok(items)
    }

    /// The states of the items in `range` that have started, in order.
    pub async fn item_states(&self, job: &Job, range: Range<u32>) -> Result<Vec<(u32, ItemState)>> {
        #[derive(sqlx::FromRow)]
        struct Row {
            #[sqlx(try_from = "i64")]
            idx: u32,
            #[sqlx(try_from = "String")]
            state: ItemState,
        }
        let rows = self
            .select("idx, state", job, range, "ORDER BY idx")
            .all()
            .await?;
        Ok(rows
            .into_iter()
            .map(|row: Row| (row.idx, row.state))
            .collect())
    }

    pub async fn unconfirmed_items(&self, job: &Job) -> Result<Vec<u32>> {
        let sql = "SELECT idx FROM items WHERE job = ? AND state = 'unconfirmed' AND state <> 'succeeded'";
        let rows: Vec<(i64,)> = self.read().sql(sql).bind(job.id.seq).all().await?;
        Ok(rows.into_iter().map(|(index,)| index as u32).collect())
    }

    async fn all_ran(&self, job: &Job, range: Range<u32>) -> Result<bool> {
        let (size, ran) = (range.len(), "AND state NOT IN ('sending', 'skipped')");
        let (count,): (i64,) = self.select("COUNT(*)", job, range, ran).one().await?;
        Ok(count == size as i64)
    }

    async fn rows(
        &self,
        job: &Job,
        range: Range<u32>,
        only: Option<ItemState>,
        limit: u32,
    ) -> Result<Vec<Item>> {
        // Spelled out so that the index of unsuccessful items is seen to apply.
        let filter = match only {
            None => String::new(),
            Some(ItemState::Succeeded) => "AND state = 'succeeded'".to_owned(),
            Some(state) => format!("AND state <> 'succeeded' AND state = '{}'", state.as_str()),
        };
        let rest = format!("{filter} ORDER BY idx LIMIT ?");
        let query = self.select("idx, state, status, size, headers, body", job, range, &rest);
        let rows: Vec<ItemRow> = query.bind(i64::from(limit)).all().await?;
        let items = rows.into_iter().map(|row| Item {
            index: row.idx,
            state: row.state,
            answer: row.status.zip(row.size).map(|(status, size)| StoredAnswer {
                status: u16::try_from(status).unwrap_or_default(),
                headers: row.headers.unwrap_or_default().into(),
                body: StoredBody::of_row(row.body, job.id.seq, row.idx.into(), size),
            }),
        });
        Ok(items.collect())
    }

    fn select(&self, columns: &str, job: &Job, range: Range<u32>, rest: &str) -> Query<'_> {
        self.read()
            .sql(format!(
                "SELECT {columns} FROM items WHERE {IN_FORCE} {rest}"
            ))
            .bind(job.id.seq)
            .bind(i64::from(range.start))
            .bind(i64::from(range.end))
            .bind(job.unknown_round)
            .bind(job.progress.round)
    }
}
