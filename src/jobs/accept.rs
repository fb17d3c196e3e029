//! Turning a call into a job on disk, once for each idempotency key.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::admission::{Admitted, Refusal, Usage};
use super::input::InputWriter;
use super::needs::Needs;
use super::request::{JobRequest, Pace};
use super::run::handle::Run;
use super::run::single;
use super::split::shape::Shape;
use super::{Jobs, ticket_records};
use crate::config::BacklogLimit;
use crate::dataverse::{Links, Privilege, is_batch};
use crate::pool::{Call, Pool};
use crate::protocol::Protocol;
use crate::records::json::SplitOn;
use crate::store::{
    self, Accepted, IdempotencyKey, JOB_BYTES, Job, Kind, NewJob, OnError, StoreError,
};
use crate::wire::{Code, Problem};

/// How long a caller waits to learn whether a commit that an outage interrupted took effect.
const DOUBT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Split {
    pub on: SplitOn,
    pub on_error: OnError,
    pub pace: Pace,
    /// To rewrite in each item.
    pub links: Option<Links>,
}

/// A call that its caller may make, and wants as a job.
pub struct Proposal<'a> {
    pub pool: &'a Arc<Pool>,
    pub call: &'a Call,
    pub needs: &'a Needs,
    /// Where links in its answers point.
    pub public_base: &'a Arc<str>,
    pub key: Option<&'a [u8]>,
    pub label: Option<&'a str>,
    pub split: Option<&'a Split>,
    /// If not, its caller waits for the answer.
    pub is_ticket: bool,
    pub backlog: BacklogLimit,
}

/// A call whose input is stored, and which is not a job yet.
pub struct Prepared {
    job: NewJob,
    room: [Admitted; 2],
}

pub enum Preparation {
    Ready(Box<Prepared>),
    /// There is no room for the call, which may still be a repeat that needs none.
    Refused(Problem, Option<IdempotencyKey>),
}

pub enum Submitted {
    New(Job),
    /// The job that this call made before, under the same key.
    Repeat(Job),
    /// A new job that ran while its caller waited.
    Answered {
        job: store::JobId,
        answer: Response,
        was_sent: bool,
    },
}

impl Prepared {
    pub fn items(&self) -> u32 {
        self.job.total
    }

    pub fn refuse(self, refusal: Problem) -> Preparation {
        Preparation::Refused(refusal, self.job.key)
    }
}

impl Jobs {
    /// Stores the call's body. A split's is checked to its end, so that a bad one starts nothing.
    pub async fn prepare(&self, proposal: &Proposal<'_>) -> Result<Preparation, Problem> {
        let &Proposal {
            call, key, split, ..
        } = proposal;
        let config = proposal.pool.config();
        if !self.0.store.is_reachable() {
            return Err(self.0.refused("it is out of reach"));
        }
        let mut request = JobRequest::of(
            call,
            proposal.public_base.clone(),
            split.map(|it| it.pace).unwrap_or_default(),
        );
        request.label = proposal.label.map(String::from);
        if split.is_some() {
            fit_for_items(&mut request, Protocol::of(&config))?;
        }
        let (request, input_bytes) = (request.encode(), call.body.len());
        let stored_bytes = JOB_BYTES + request.len() as u64 + input_bytes;
        let usage = Usage {
            jobs: 1,
            input_bytes,
            stored_bytes,
        };
        let for_input = self
            .0
            .admission
            .admit_job(&call.caller, usage, proposal.backlog)
            .await;
        if let (Err(refusal), None) = (&for_input, key) {
            return Err((*refusal).into());
        }
        let writer = InputWriter {
            context: self.0.clone(),
            input: for_input.is_ok().then(|| self.0.store.new_input()),
            fingerprint: key.map(|_| fingerprint(&config.name, call, split)),
        };
        let (written, total) = match split {
            None => {
                let tracing = call.envelope.as_ref().map_or(&[][..], |it| &it.tracing);
                (writer.whole(&call.body, tracing).await?, 1)
            }
            Some(split) => {
                writer
                    .items(&call.body, split.on.clone(), split.links.clone())
                    .await?
            }
        };
        let key = key
            .zip(written.fingerprint)
            .map(|(key, fingerprint)| IdempotencyKey {
                hash: digest([call.caller.as_bytes(), key]).finalize().into(),
                fingerprint: fingerprint.finalize().into(),
            });
        let for_items = self.0.admission.admit_items(&call.caller, total);
        let room = async { Ok::<_, Refusal>([for_input?, for_items.await?]) };
        let room = match room.await {
            Ok(room) => room,
            Err(refusal) => return Ok(Preparation::Refused(refusal.into(), key)),
        };
        let input = written.input.ok_or_else(Problem::store_unavailable)?;
        let job = NewJob {
            caller: call.caller.to_string(),
            pool: config.name.to_string(),
            kind: split.map_or(Kind::Call, |_| Kind::Split),
            total,
            repeat: call.repeat,
            on_error: split.map_or(OnError::Continue, |split| split.on_error),
            attended: !proposal.is_ticket,
            needs: proposal.needs.encode(),
            records: match proposal.is_ticket && split.is_none() && proposal.needs.demand.writes {
                true => ticket_records::of(&config, call).await,
                false => Vec::new(),
            },
            key,
            request,
            input,
        };
        Ok(Preparation::Ready(Prepared { job, room }.into()))
    }

    /// The job that has the key already, if any.
    async fn earlier(&self, key: Option<IdempotencyKey>) -> Result<Option<Submitted>, Problem> {
        let Some(key) = key else {
            return Ok(None);
        };
        let holder = self.0.store.key_holder(&key).await.transpose();
        holder.map(|holder| self.submitted(holder)).transpose()
    }

    /// Returns once a ticket is on disk. A call whose caller waits is run now, and goes on if the
    /// caller hangs up.
    pub async fn submit(
        &self,
        proposal: &Proposal<'_>,
        preparation: Preparation,
    ) -> Result<Submitted, Problem> {
        let prepared = match preparation {
            Preparation::Ready(prepared) => *prepared,
            Preparation::Refused(refusal, key) => return self.earlier(key).await?.ok_or(refusal),
        };
        if !proposal.is_ticket {
            return self.attend(proposal, prepared).await;
        }
        let accepted = self
            .unless_in_doubt(self.0.writer.accept(prepared.job))
            .await;
        self.submitted(accepted.flatten())
    }

    async fn attend(
        &self,
        proposal: &Proposal<'_>,
        prepared: Prepared,
    ) -> Result<Submitted, Problem> {
        let (pool, call, public_base) = (
            proposal.pool.clone(),
            proposal.call.clone(),
            proposal.public_base.clone(),
        );
        let (jobs, (accepted, acceptance), (answered, answer)) =
            (self.clone(), oneshot::channel(), oneshot::channel());
        self.0.tasks.spawn(async move {
            let submitted = jobs.submitted(jobs.0.writer.accept(prepared.job).await);
            drop(prepared.room);
            let new = match &submitted {
                Ok(Submitted::New(job)) => job.claim().zip(Some(job.clone())),
                _ => None,
            };
            let _ = accepted.send(submitted);
            if let Some((claim, job)) = new {
                // Like any direct call, it runs through a drain, under the grants that it began with.
                let run = Run::new(&jobs.0, claim, job, CancellationToken::new());
                run.guarding(single::attend(&run, &pool, call, &public_base, answered))
                    .await;
            }
        });
        let acceptance = self.unless_in_doubt(acceptance).await;
        match acceptance
            .ok()
            .and_then(Result::ok)
            .ok_or_else(in_doubt)??
        {
            Submitted::New(job) => Ok(match answer.await {
                Ok((answer, was_sent)) => Submitted::Answered {
                    job: job.id,
                    answer,
                    was_sent,
                },
                Err(_) => Submitted::New(job),
            }),
            repeat => Ok(repeat),
        }
    }

    async fn unless_in_doubt<T>(&self, write: impl Future<Output = T>) -> store::Result<T> {
        let outage = async {
            self.0.store.unreachable().await;
            tokio::time::sleep(DOUBT).await;
        };
        tokio::select! {
            biased;
            written = write => Ok(written),
            () = outage => Err(StoreError::Uncertain),
        }
    }

    fn submitted(&self, accepted: store::Result<Accepted>) -> Result<Submitted, Problem> {
        match accepted {
            Ok(Accepted::New(job)) => {
                self.0.metrics.accepted(&job);
                // A split of no items.
                if job.is_finished() {
                    self.0.log(&job).ended(job.state(), job.counts());
                }
                Ok(Submitted::New(job))
            }
            Ok(Accepted::Repeat(job)) => Ok(Submitted::Repeat(job)),
            Ok(Accepted::KeyReused) => Err(Code::KeyReused.because(
                "this Idempotency-Key was used with another method, URL, body or impersonated user",
            )),
            Err(StoreError::Uncertain) => Err(in_doubt()),
            Ok(Accepted::Missed) => Err(self.0.refused("the draft or the key changed hands")),
            Err(error) => Err(self.0.refused(error)),
        }
    }
}

/// Not `store_unavailable`, which tells a caller that sending the call again is safe.
fn in_doubt() -> Problem {
    Code::OutcomeUnknown.because(
        "contact with the store was lost while the job was written, so it may still run; \
         look for it in /_dvgate/jobs, or repeat the call under its Idempotency-Key",
    )
}

/// Makes the headers that came with an array right for each of its items.
fn fit_for_items(request: &mut JobRequest, protocol: Protocol) -> Result<(), Problem> {
    if is_batch(&request.target) {
        return Err(Code::BadRequest.because(
            "a $batch cannot be split; aim the split at the table, and its items are packed",
        ));
    }
    let shape = Shape::new(request, protocol).map_err(|error| Code::BadRequest.because(error))?;
    if shape.bulk && shape.has_fields() {
        return Err(Code::BadRequest.because("the URL of a bulk message cannot have {fields}"));
    }
    let headers = &mut request.headers;
    if headers
        .remove(CONTENT_ENCODING)
        .is_some_and(|coding| coding != "identity")
    {
        return Err(
            Code::BadRequest.because("the body of a split cannot have this Content-Encoding")
        );
    }
    // An upstream that honours the key would take every item for a repeat of the first.
    for name in ["idempotency-key", "content-md5", "content-digest", "digest"] {
        headers.remove(name);
    }
    let media = headers
        .get(CONTENT_TYPE)
        .and_then(|it| it.to_str().ok()?.parse::<mime::Mime>().ok());
    if !media.is_some_and(|it| it.subtype() == mime::JSON || it.suffix() == Some(mime::JSON)) {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    Ok(())
}

/// All that must be the same in a repeat, but for the body.
fn fingerprint(pool: &str, call: &Call, split: Option<&Split>) -> Sha256 {
    let users = call
        .headers
        .iter()
        .filter(|(name, _)| Privilege::names_a_user(name));
    let mut users: Vec<_> = users
        .map(|(_, user)| user.as_bytes().to_ascii_lowercase())
        .collect();
    users.sort_unstable();
    digest([
        pool.as_bytes(),
        call.method.as_str().as_bytes(),
        call.target.as_str().as_bytes(),
        &users.join(&b'\n'),
        &[u8::from(split.is_some())],
    ])
}

fn digest<const N: usize>(fields: [&[u8]; N]) -> Sha256 {
    fields.iter().fold(Sha256::new(), |hash, field| {
        hash.chain_update((field.len() as u64).to_be_bytes())
            .chain_update(field)
    })
}
