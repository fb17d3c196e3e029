//! Many calls as one `$batch`.

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, Method, StatusCode};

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

/// The answers in a batch's answer, in the order of its calls. Later calls may have none.
pub(super) struct Parts {
    pub answers: Vec<BufferedAnswer>,
    /// The last of them ended the batch, so the later calls did not run.
    pub stopped: bool,
    /// See [`Unpacked::needs_probe`].
    pub needs_probe: bool,
}

/// The headers that a call has as a part of a batch.
pub fn part_headers(call: &Call, pool: &PoolConfig) -> HeaderMap {
    let mut headers = call.headers.clone();
    Protocol::of(pool).complete_part_headers(call.operation, &pool.headers, &mut headers);
    headers
}

/// A call to `batch` that carries the items, and waits for its turn as `like` would.
pub fn pack(
    like: &Call,
    pool: &PoolConfig,
    batch: Target,
    items: &[Item],
    after_failure: AfterFailure,
) -> Call {
    let packed = pack::pack(pool.url.as_str(), items, after_failure);
    Call {
        method: Method::POST,
        target: batch,
        headers: packed.headers,
        body: Bytes::from(packed.body).into(),
        operation: Operation::Packed,
        operations: items.len(),
        ..like.clone()
    }
}

/// Takes apart the answer to a batch of `calls`. `None` if it is about the batch as a whole.
pub(super) async fn read_parts(answer: &BufferedAnswer, calls: usize) -> Option<Parts> {
    let mut finder = PartFinder::of(&answer.headers)?;
    let mut chunks = answer.body.chunks();
    while let Ok(Some(chunk)) = chunks.try_next().await {
        finder.push(&chunk);
    }
    let BatchAnswer {
        mut parts,
        complete,
    } = finder.finish();
    // With too many, none can be told to belong to its call.
    if parts.len() > calls {
        parts.clear();
    }
    let has_failed =
        |part: &PartAnswer<_>| !part.status.is_success() && part.status != StatusCode::NOT_MODIFIED;
    let stopped = complete && parts.len() < calls && parts.last().is_some_and(has_failed);
    let buffered = |part: PartAnswer<_>| BufferedAnswer {
        status: part.status,
        headers: part.headers,
        body: answer.body.slice(part.body),
    };
    Some(Parts {
        stopped,
        needs_probe: stopped && parts.iter().all(has_failed),
        answers: parts.into_iter().map(buffered).collect(),
    })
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
        Err(outcome) => return for_all(*outcome),
    };
    let Some(Parts {
        answers,
        stopped,
        needs_probe,
    }) = read_parts(&answer, operations.len()).await
    else {
        return for_all(match judge.of_many(answer.clone()).await {
            // No part is to blame for a batch that this user may not send.
            Outcome::Divide if answer.status == StatusCode::FORBIDDEN => Outcome::Failed(answer),
            outcome => outcome,
        });
    };
    let mut outcomes = Vec::with_capacity(operations.len());
    for (part, &operation) in answers.into_iter().zip(operations) {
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
