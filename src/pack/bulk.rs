//! Many rows as one bulk message.

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

use super::buffered::BufferedAnswer;
use super::outcome::{Judge, Outcome};
use crate::dataverse::bulk::{self, Blame};
use crate::dataverse::{Fault, Operation};
use crate::pool::{Call, Failure, StreamedAnswer};
use crate::protocol::{NotRun, Source, Verdict};
use crate::wire::Spool;

/// A rejection that other rows are sure to meet too, so that halving would find nothing new.
#[derive(Clone)]
pub struct CommonFault {
    pub blame: Blame,
    pub answer: BufferedAnswer,
}

pub fn pack(mut like: Call, rows: &[&[u8]]) -> Call {
    like.headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    Call {
        body: Bytes::from(bulk::targets(rows.iter().copied())).into(),
        operations: rows.len(),
        ..like
    }
}

/// For a row that is on disk, as the body of `like`.
pub async fn pack_large_row(like: Call) -> Call {
    let (mut spool, mut row) = (Spool::default(), like.body.chunks());
    spool
        .write_when_there_is_room(bulk::BEFORE_TARGETS.into())
        .await;
    // A row that cannot be read back leaves broken JSON, which the service refuses.
    while let Ok(Some(chunk)) = row.try_next().await {
        spool.write_when_there_is_room(chunk).await;
    }
    spool
        .write_when_there_is_room(bulk::AFTER_TARGETS.into())
        .await;
    Call {
        body: spool.finish(),
        ..pack(like, &[b""])
    }
}

/// An outcome for each row, in their order.
pub async fn unpack(
    judge: Judge,
    rows: &[&[u8]],
    result: Result<StreamedAnswer, Failure>,
) -> (Vec<Outcome>, Option<CommonFault>) {
    let for_all = |outcome| (vec![outcome; rows.len()], None);
    let answer = match judge.receive(result).await {
        Ok((answer, None)) => answer,
        Ok((answer, Some(cut))) => return for_all(judge.cut(answer, &cut)),
        Err(outcome) => return for_all(*outcome),
    };
    let body = answer.start().await;
    let written = Outcome::Succeeded(BufferedAnswer::empty(StatusCode::NO_CONTENT));
    match judge.verdict(Source::Answer, &answer).await.0 {
        Verdict::Ran => {
            // Each row gets the answer that it would have had alone.
            let own = |id| {
                Outcome::Succeeded(BufferedAnswer::json(answer.status, &json!({ "Ids": [id] })))
            };
            let ids = bulk::created_ids(&body, rows.len());
            ids.map_or_else(
                || for_all(written),
                |ids| (ids.into_iter().map(own).collect(), None),
            )
        }
        Verdict::PartlyRan => {
            let Some(statuses) = bulk::row_statuses(&body, rows.len()) else {
                return for_all(
                    judge.doubt("a bulk message partly succeeded, and does not say for which rows"),
                );
            };
            let mut outcomes = Vec::with_capacity(rows.len());
            for status in statuses {
                outcomes.push(match status {
                    None => written.clone(),
                    Some(status) => of_row(judge, status).await,
                });
            }
            (outcomes, None)
        }
        Verdict::DidNotRun(NotRun::Rejected) => {
            rolled_back(rows, Blame::of(answer.status, &Fault::read(&body)), answer)
        }
        _ if rows.len() == 1 => for_all(judge.answer(Source::Answer, answer).await),
        _ => for_all(judge.of_many(answer).await),
    }
}

async fn of_row(judge: Judge, status: StatusCode) -> Outcome {
    let message = format!("the service answered {status} for this row of a bulk message");
    let error = BufferedAnswer::json(
        status,
        &json!({ "error": { "code": "", "message": message } }),
    );
    Judge {
        operation: Operation::Record,
        ..judge
    }
    .answer(Source::Part, error)
    .await
}

fn rolled_back(
    rows: &[&[u8]],
    blame: Blame,
    answer: BufferedAnswer,
) -> (Vec<Outcome>, Option<CommonFault>) {
    let outcome = |row: &&[u8]| match rows.len() == 1 || blame.falls_on(row) {
        true => Outcome::Failed(answer.clone()),
        false => Outcome::Divide,
    };
    let outcomes = rows.iter().map(outcome).collect();
    (
        outcomes,
        (blame != Blame::SomeRow).then_some(CommonFault { blame, answer }),
    )
}
