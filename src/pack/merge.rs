//! Sends calls that share a request as one `$batch`, and gives each what it would have got alone.

use std::sync::Arc;

use axum::response::IntoResponse;
use http::{HeaderMap, HeaderName, StatusCode};
use tracing::warn;

use super::batch::{self, Parts};
use super::buffered::BufferedAnswer;
use super::outcome::Judge;
use super::probe::BatchProbe;
use crate::background::unless_panicked;
use crate::config::PoolConfig;
use crate::dataverse::Refusal;
use crate::dataverse::pack::{AfterFailure, Item};
use crate::pool::{AttemptResult, Attempted, Call, Member, MemberResult, Merge, Pool, Silence};
use crate::protocol::{NotRun, Protocol, Source, Verdict};
use crate::schedule::BatchEnd;
use crate::wire::{Repeat, Target, headers, names};

const LOST: AttemptResult = AttemptResult::Silent(Silence::ConnectionLost);

/// What the batch's answer means for one of its calls.
#[derive(Clone)]
enum PartResult {
    Attempted(AttemptResult, Option<BufferedAnswer>),
    NotReached,
    /// It did not run, and only sending it alone will show what is to blame.
    SendAlone,
}

/// The batch runs as a task of its own, since any of its callers may hang up.
pub fn start(pool: Arc<Pool>, merge: Merge) {
    tokio::spawn(unless_panicked(run(pool, merge)));
}

async fn run(pool: Arc<Pool>, merge: Merge) -> Option<()> {
    let (turn, mut members) = merge.gather(&pool).await?;
    let (config, first) = (turn.config(), members.first()?.call.clone());
    if members.len() == 1 {
        let attempted = turn.send(first, &mut members).await;
        members.pop()?.tell(MemberResult::Attempted(attempted));
        return Some(());
    }
    let target = Protocol::WebApi.batch_target(first.target.as_str())?;
    let call = Arc::new(pack(&members, &config, target));
    let Attempted {
        outcome,
        answer,
        latency,
    } = turn.send(call.clone(), &mut members).await;
    let answer = match answer {
        Some(answer) => Some(BufferedAnswer::read(answer).await.0),
        None => None,
    };

    let batch = SentBatch {
        pool: &pool,
        config: &config,
        call: &call,
        members: &members,
    };
    let (results, end) = match (outcome, answer) {
        (AttemptResult::Answered | AttemptResult::PartlyExecuted, Some(answer)) => {
            batch.read(answer).await
        }
        (outcome, answer) => {
            let end = matches!(outcome, AttemptResult::Silent(_)).then_some(BatchEnd::Lost);
            (batch.for_all(PartResult::Attempted(outcome, answer)), end)
        }
    };
    let answered = members
        .iter()
        .zip(&results)
        .filter_map(|(member, result)| match result {
            PartResult::Attempted(AttemptResult::Answered, Some(answer)) => {
                Some((member.shape, answer.body.len()))
            }
            _ => None,
        });
    pool.batch_ended(&call.caller, end, &answered.collect::<Vec<_>>(), latency);

    let count = members.len();
    for (member, result) in members.into_iter().zip(results) {
        member.tell(match result {
            PartResult::NotReached => MemberResult::NotSent,
            PartResult::SendAlone => MemberResult::SendAlone,
            PartResult::Attempted(outcome, answer) => {
                let mut answer = answer.map(IntoResponse::into_response);
                if let Some(answer) = &mut answer {
                    answer.headers_mut().insert(&names::MERGED, count.into());
                }
                MemberResult::Attempted(Attempted {
                    outcome,
                    answer,
                    latency,
                })
            }
        });
    }
    Some(())
}

fn pack(members: &[Member], pool: &PoolConfig, target: Target) -> Call {
    let calls = || members.iter().map(|member| &*member.call);
    let headers: Vec<_> = calls()
        .map(|call| batch::part_headers(call, pool))
        .collect();
    let items = calls().zip(&headers).map(|(call, headers)| Item {
        method: &call.method,
        target: call.target.as_str(),
        headers,
        body: call.body.in_memory().map_or(&[], |bytes| bytes),
    });
    let items: Vec<_> = items.collect();
    let is_safe = calls().all(|call| call.repeat == Repeat::Safe);
    Call {
        repeat: if is_safe { Repeat::Safe } else { Repeat::Never },
        ..batch::pack(
            &members[0].call,
            pool,
            target,
            &items,
            AfterFailure::Continue,
        )
    }
}

struct SentBatch<'a> {
    pool: &'a Arc<Pool>,
    config: &'a PoolConfig,
    call: &'a Call,
    members: &'a [Member],
}

impl SentBatch<'_> {
    fn for_all(&self, result: PartResult) -> Vec<PartResult> {
        vec![result; self.members.len()]
    }

    async fn read(&self, answer: BufferedAnswer) -> (Vec<PartResult>, Option<BatchEnd>) {
        let Some(parts) = batch::read_parts(&answer, self.members.len()).await else {
            return self.without_parts(answer).await;
        };
        let Parts {
            answers,
            stopped,
            needs_probe,
        } = parts;
        if needs_probe && !self.service_lists_successes().await {
            return (
                self.for_all(PartResult::Attempted(LOST, None)),
                Some(BatchEnd::Refused),
            );
        }
        let mut results = Vec::with_capacity(self.members.len());
        for (mut part, member) in answers.into_iter().zip(self.members) {
            complete_headers(&mut part.headers, &answer.headers);
            results.push(judge_part(&member.call, part).await);
        }
        let end = match stopped || results.len() == self.members.len() {
            true => BatchEnd::Answered,
            false => BatchEnd::Lost,
        };
        let missing = if stopped {
            PartResult::NotReached
        } else {
            PartResult::Attempted(LOST, None)
        };
        results.resize(self.members.len(), missing);
        (results, Some(end))
    }

    /// For an answer that is about the batch as a whole.
    async fn without_parts(&self, answer: BufferedAnswer) -> (Vec<PartResult>, Option<BatchEnd>) {
        let (judge, status) = (Judge::of(Protocol::WebApi, self.call), answer.status);
        let in_doubt = PartResult::Attempted(AttemptResult::Silent(Silence::Status(status)), None);
        let (result, end) = match judge.verdict(Source::Answer, &answer).await.0 {
            Verdict::DidNotRun(_) => (PartResult::SendAlone, BatchEnd::Refused),
            _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
                (in_doubt, BatchEnd::Lost)
            }
            _ => (in_doubt, BatchEnd::Refused),
        };
        if end == BatchEnd::Refused {
            let (pool, caller) = (&*self.config.name, &*self.call.caller);
            warn!(
                pool,
                caller,
                status = status.as_u16(),
                "a batch of merged calls was refused; the caller's calls go alone for a while"
            );
        }
        (self.for_all(result), Some(end))
    }

    async fn service_lists_successes(&self) -> bool {
        let probe = BatchProbe::new(self.call.clone(), self.config, self.call.target.clone());
        probe.lists_successes(self.pool).await
    }
}

async fn judge_part(call: &Call, part: BufferedAnswer) -> PartResult {
    let (verdict, refusal) = Judge::of(Protocol::WebApi, call)
        .verdict(Source::Part, &part)
        .await;
    let outcome = match (verdict, refusal) {
        (Verdict::DidNotRun(NotRun::Unauthorized), _)
        | (Verdict::DidNotRun(_), Some(Refusal::NotAUser(_))) => {
            return PartResult::SendAlone;
        }
        (Verdict::DidNotRun(NotRun::Throttled), Some(Refusal::Throttled(it)))
            if it.cause.is_about_user() =>
        {
            AttemptResult::Throttled
        }
        (Verdict::DidNotRun(NotRun::Deadlock), _) => AttemptResult::Deadlock,
        _ if matches!(part.status.as_u16(), 502..=504) => {
            AttemptResult::Silent(Silence::Status(part.status))
        }
        _ => AttemptResult::Answered,
    };
    PartResult::Attempted(outcome, Some(part))
}

/// Gives a part the headers that every answer has. Others could be about another caller's call.
fn complete_headers(part: &mut HeaderMap, batch: &HeaderMap) {
    headers::strip_answer(part);
    let is_general = |name: &HeaderName| {
        name == names::CREDENTIAL
            || name.as_str().starts_with("x-ms-ratelimit-")
            || [
                "cache-control",
                "expires",
                "odata-version",
                "req_id",
                "x-ms-dop-hint",
                "x-ms-service-request-id",
            ]
            .contains(&name.as_str())
    };
    for name in batch.keys().filter(|name| is_general(name)) {
        if !part.contains_key(name) {
            part.extend(
                batch
                    .get_all(name)
                    .iter()
                    .map(|it| (name.clone(), it.clone())),
            );
        }
    }
}
