//! Sends a call once, and tells the scheduler and the credential what came of it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderName, StatusCode, Uri, header};
use tokio::time::timeout_at;
use tracing::{debug, info, warn};

use super::call::{Call, Repeat};
use super::credential::{Credential, Token};
use super::failure::Silence;
use super::relay::{Answer, Download, Lease};
use super::replay::Outcome;
use super::transport::SendError;
use super::upstream::Upstream;
use crate::dataverse::{self, Cause, Refusal, Remaining, is_batch, retry_after};
use crate::schedule::{Exceeded, Feedback, Throttle};

const DVGATE_CREDENTIAL: HeaderName = HeaderName::from_static("dvgate-credential");

pub(super) struct Attempt {
    pub call: Arc<Call>,
    pub uri: Uri,
    pub upstream: Arc<Upstream>,
    pub credential: Arc<Credential>,
    pub token: Option<Arc<Token>>,
    pub lease: Lease,
    /// An earlier attempt at this call drew a 401.
    pub was_unauthorized: bool,
}

pub(super) struct Attempted {
    pub outcome: Outcome,
    pub answer: Option<Answer>,
    pub latency: Duration,
}

impl Attempt {
    pub async fn run(mut self) -> Attempted {
        let (sent, limit) = (Instant::now(), self.upstream.config.timeout);
        let received = timeout_at((sent + limit).into(), self.receive()).await;
        let latency = sent.elapsed();
        let (outcome, answer) = match received {
            Ok(Ok((mut head, start, rest))) => {
                let outcome = self.judge(&head, &start).await;
                if let Some(label) = &self.credential.label {
                    head.headers.insert(DVGATE_CREDENTIAL, label.clone());
                }
                let body = self.lease.relay(start, rest, sent + limit);
                (outcome, Some(Answer::from_parts(head, body)))
            }
            Ok(Err(outcome)) => (outcome, None),
            Err(_) => (Outcome::Silent(Silence::TimedOut(limit)), None),
        };
        if let Outcome::Silent(silence) = outcome {
            let (pool, caller) = (&*self.upstream.config.name, &*self.call.caller);
            let trace_id = super::headers::trace_id(&self.call.headers);
            match self.call.repeat {
                Repeat::Never => {
                    warn!(pool, caller, trace_id, %silence, "a write's outcome is unknown")
                }
                Repeat::Safe => debug!(pool, caller, trace_id, %silence, "a call got no answer"),
            }
        }
        Attempted {
            outcome,
            answer,
            latency,
        }
    }

    /// The answer's head, the start of its body, and the rest if there is more.
    async fn receive(&mut self) -> Result<(Parts, Bytes, Option<Download>), Outcome> {
        const LOST: Outcome = Outcome::Silent(Silence::ConnectionLost);
        let token = self.token.as_ref().map(|token| &token.authorization);
        let request = self
            .upstream
            .request(&self.call, std::mem::take(&mut self.uri), token);
        let response = self
            .lease
            .send(request)
            .await
            .map_err(|error| match error {
                SendError::Unsent => Outcome::NeverSent,
                SendError::Lost(_) => LOST,
            })?;
        let (mut head, body) = response.into_parts();
        let download = Download::open(&self.upstream, &self.call, &mut head, body);
        let ahead = match Refusal::is_possible(head.status) {
            true => download.read_up_to(Refusal::BODY_LIMIT).await,
            false => download.read_if_small().await,
        };
        let (start, rest) = ahead.map_err(|_| LOST)?;
        Ok((head, start, rest))
    }

    async fn judge(&mut self, head: &Parts, body: &[u8]) -> Outcome {
        let refusal = self.refusal(head, body);
        let throttle = match refusal {
            Some(Refusal::Throttled(throttle) | Refusal::PartlyExecuted(throttle)) => {
                Some(throttle)
            }
            _ => None,
        };
        self.report(head, throttle);

        // A multipart answer's status is that of one part: the parts before it have run.
        let is_multipart = || {
            let media = head.headers.get(header::CONTENT_TYPE);
            media.is_some_and(|media| media.as_bytes().starts_with(b"multipart/"))
        };
        match (refusal, head.status.as_u16()) {
            (Some(Refusal::Throttled(throttle)), _) if throttle.cause.is_about_user() => {
                Outcome::Throttled
            }
            (Some(Refusal::PartlyExecuted(_)), _) => Outcome::PartlyExecuted,
            (Some(Refusal::Deadlock), _) if !is_batch(self.call.target.as_str()) => {
                Outcome::Deadlock
            }
            (Some(Refusal::NotAUser(_)), _) => self.examine(Outcome::Answered).await,
            (_, 401) if !is_multipart() => self.unauthorized().await,
            (_, 502..=504) => Outcome::Silent(Silence::Status(head.status)),
            _ => {
                self.token.iter().for_each(|token| token.worked());
                Outcome::Answered
            }
        }
    }

    fn refusal(&self, head: &Parts, body: &[u8]) -> Option<Refusal> {
        if !Refusal::is_possible(head.status) {
            return None;
        }
        let now = SystemTime::now();
        if self.upstream.is_dataverse() {
            let target = self.call.target.as_str();
            return Refusal::classify(target, head.status, &head.headers, body, now);
        }
        (head.status == StatusCode::TOO_MANY_REQUESTS).then(|| {
            Refusal::Throttled(dataverse::Throttle {
                cause: Cause::User,
                retry_after: retry_after(&head.headers, now),
            })
        })
    }

    fn report(&mut self, head: &Parts, throttle: Option<dataverse::Throttle>) {
        let remaining = match self.upstream.is_dataverse() {
            true => Remaining::read(&head.headers),
            false => Remaining::default(),
        };
        let learned = self.lease.answered(Feedback {
            remaining_requests: remaining.requests.map(u64::from),
            remaining_execution: remaining.execution,
            throttle: throttle.and_then(about_user),
        });
        let (pool, credential) = (&*self.upstream.config.name, &*self.credential.identity.name);
        if let Some(throttle) = throttle {
            self.credential.metrics.throttled(throttle.cause);
            let (limit, seconds) = (throttle.cause.label(), throttle.retry_after.as_secs());
            match throttle.cause.is_about_user() {
                true => warn!(
                    pool,
                    credential, limit, seconds, "throttled: credential benched"
                ),
                false => info!(pool, seconds, "throttled by the environment"),
            }
        }
        if let Some(limit) = learned {
            info!(pool, credential, ?limit, "learned a lower limit");
        }
    }

    async fn unauthorized(&self) -> Outcome {
        let Some(token) = &self.token else {
            return Outcome::Answered;
        };
        let can_examine = self.upstream.is_dataverse();
        if can_examine && (self.was_unauthorized || !token.is_worth_replacing()) {
            return self.examine(Outcome::Unauthorized).await;
        }
        if !self.was_unauthorized {
            self.credential.discard(token);
        }
        Outcome::Unauthorized
    }

    /// The check travels in this call's slot, so it cannot take the user past its concurrency.
    async fn examine(&self, if_sound: Outcome) -> Outcome {
        match &self.token {
            Some(token) if !Box::pin(self.credential.is_sound(token)).await => {
                Outcome::CredentialFailed
            }
            _ => if_sound,
        }
    }
}

fn about_user(throttle: dataverse::Throttle) -> Option<Throttle> {
    let exceeded = match throttle.cause {
        Cause::Requests { limit, window } => Exceeded::Requests {
            limit: limit.map(u64::from),
            window,
        },
        Cause::ExecutionTime { limit, window } => Exceeded::Execution { limit, window },
        Cause::Concurrency { limit } => Exceeded::Concurrency { limit },
        Cause::User => Exceeded::Unknown,
        Cause::Environment => return None,
    };
    Some(Throttle {
        exceeded,
        retry_after: throttle.retry_after,
    })
}
