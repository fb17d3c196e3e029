//! Many calls as one `$batch`.

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Method, StatusCode};

use super::buffered::{BufferedAnswer, Cut};
use super::outcome::{Judge, Outcome};
use crate::config::PoolConfig;
use crate::dataverse::pack::{self, AfterFailure, Item};
use crate::dataverse::{BatchAnswer, Operation, PartAnswer, PartFinder};
use crate::pool::{Call, Failure, StreamedAnswer};
use crate::protocol::{Protocol, Source};
use crate::wire::{Repeat, Target};

/// An outcome for each call, in their order.
pub struct Unpacked {
    pub outcomes: Vec<Outcome>,
    /// The batch stopped, and its answer lists no success. The outcomes then hold only if the
    /// service lists the parts that ran, which [`BatchProbe`](super::BatchProbe) finds out.
    pub needs_probe: bool,
}

/// Makes `like`, whose method and headers all the items share, a call to `batch` that carries them.
pub fn pack(
    mut like: Call,
    pool: &PoolConfig,
    batch: Target,
    items: &[Item],
    after_failure: AfterFailure,
) -> Call {
    Protocol::of(pool).complete_part_headers(like.operation, &pool.headers, &mut like.headers);
    let packed = pack::pack(
        pool.url.as_str(),
        &like.method,
        &like.headers,
        items,
        after_failure,
    );
    Call {
        method: Method::POST,
        target: batch,
        headers: packed.headers,
        body: Bytes::from(packed.body).into(),
        operation: Operation::Packed,
        operations: items.len(),
        ..like
    }
}

/// `judge` is for the batch, and `operations` are those of its calls.
pub async fn unpack(
    judge: Judge,
    operations: &[Operation],
    result: Result<StreamedAnswer, Failure>,
) -> Unpacked {
    let for_all = |outcome| Unpacked {
        outcomes: vec![outcome; operations.len()],
        needs_probe: false,
    };
    let (answer, cut) = match judge.receive(result).await {
        Ok(received) => received,
        Err(outcome) => return for_all(outcome),
    };
    let Some(mut finder) = PartFinder::of(&answer.headers) else {
        return for_all(match judge.of_many(answer.clone()).await {
            // No part is to blame for a batch that this user may not send.
            Outcome::Divide if answer.status == StatusCode::FORBIDDEN => Outcome::Failed(answer),
            outcome => outcome,
        });
    };
    let mut chunks = answer.body.chunks();
    while let Ok(Some(chunk)) = chunks.try_next().await {
        finder.push(&chunk);
    }
    let BatchAnswer { parts, complete } = finder.finish();
    if parts.len() > operations.len() {
        return for_all(judge.doubt("the answer to its batch has too many parts"));
    }

    let has_failed =
        |part: &PartAnswer<_>| !part.status.is_success() && part.status != StatusCode::NOT_MODIFIED;
    let stopped =
        complete && parts.len() < operations.len() && parts.last().is_some_and(has_failed);
    let needs_probe = stopped && parts.iter().all(has_failed);
    let mut outcomes = Vec::with_capacity(operations.len());
    for (
        PartAnswer {
            status,
            headers,
            body,
        },
        &operation,
    ) in parts.into_iter().zip(operations)
    {
        let part = BufferedAnswer {
            status,
            headers,
            body: answer.body.slice(body),
        };
        outcomes.push(
            Judge { operation, ..judge }
                .answer(Source::Part, part)
                .await,
        );
    }
    outcomes.resize_with(operations.len(), || match &cut {
        _ if stopped => Outcome::NotReached,
        Some(Cut::TooLarge) if judge.repeat == Repeat::Safe => Outcome::Divide,
        Some(cut) => judge.doubt(cut),
        None => judge.doubt("the answer to its batch has no part for this item"),
    });
    Unpacked {
        outcomes,
        needs_probe,
    }
}
