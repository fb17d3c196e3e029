//! Finds the records that a ticket writes.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use http::Method;

use super::parsing;
use crate::config::PoolConfig;
use crate::dataverse::{Operation, Writes};
use crate::pool::Call;
use crate::protocol::Protocol;
use crate::records::key::{self, RecordKey};
use crate::wire::{Payload, memory};

/// Each is a row in the store. The service takes 1,000 in a batch, and advises as many in a bulk message.
const MOST_RECORDS: usize = 10_000;
/// A larger body is not searched for the id that a create gives its record.
const LARGEST_CREATE: usize = 1 << 20;

/// A body that cannot be read names no record, and the upstream will refuse it.
pub async fn of(pool: &PoolConfig, call: &Call) -> Vec<RecordKey> {
    let dialect = Protocol::of(pool).url_dialect();
    let mut found = BTreeSet::new();
    match call.operation {
        Operation::Bulk => {
            found = of_rows(&call.body).await;
        }
        operation if operation.is_batch() => {
            let _room = memory::for_work(LARGEST_CREATE.min(call.body.len() as usize)).await;
            let (mut chunks, writes) = (call.body.chunks(), Writes::of(&call.headers));
            let mut note = |method: &Method, url: &str, body: &[u8]| {
                found.extend(
                    key::of_write(dialect, method, url, body)
                        .filter(|_| found.len() < MOST_RECORDS),
                );
            };
            if let Some(mut writes) = writes {
                while let Ok(Some(chunk)) = chunks.try_next().await {
                    writes.push(&chunk, &mut note);
                }
                writes.finish(&mut note);
            }
        }
        _ => {
            let _room = memory::for_work(LARGEST_CREATE.min(call.body.len() as usize)).await;
            let body = call.body.start(LARGEST_CREATE).await.unwrap_or_default();
            found.extend(key::of_write(
                dialect,
                &call.method,
                call.target.as_str(),
                &body,
            ));
        }
    }
    found
        .into_iter()
        .map(|record| record.within(&pool.name, &call.caller))
        .collect()
}

async fn of_rows(body: &Payload) -> BTreeSet<RecordKey> {
    let parsed = parsing::each_item(body, parsing::rows(), BTreeSet::new(), |found, row| {
        found.extend(key::of_row(row));
        (found.len() < MOST_RECORDS).then_some(()).ok_or(())
    });
    parsed.await.map(|(_, found)| found).unwrap_or_default()
}
