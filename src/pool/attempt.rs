//! Sends a call once, and tells the scheduler and the credential what came of it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http::response::Parts;
use http::{HeaderName, StatusCode, Uri, header};
use tokio::time::timeout_at;
use tracing::{debug, warn};

use super::Pool;
use super::call::{Call, Repeat};
use super::credential::Token;
use super::download::Download;
use super::failure::Silence;
use super::headers::trace_id;
use super::lease::Lease;
use super::relay::{Answer, relay};
use super::replay::Outcome;
use super::transport::{Line, SendError};
use crate::dataverse::{Cause, Refusal, Throttle, is_batch, retry_after};

const DVGATE_CREDENTIAL: HeaderName = HeaderName::from_static("dvgate-credential");

pub(super) struct Attempt {
    pub pool: Arc<Pool>,
    pub call: Arc<Call>,
    pub uri: Uri,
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
    pub async fn run(mut self: Box<Self>, line: Line) -> Attempted {
        let (sent, limit) = (Instant::now(), self.lease.upstream.config.timeout);
        let received = timeout_at((sent + limit).into(), self.receive(line)).await;
        let latency = sent.elapsed();
        self.pool.metrics.answered_after(latency);
        let timed_out = Outcome::Silent(Silence::TimedOut(limit));
        let (outcome, answer) = match received.unwrap_or(Err(timed_out)) {
            Ok((mut head, download)) => {
                let outcome = self.judge(&head, &download.start).await;
                self.log(outcome);
                if let Some(label) = &self.lease.credential.label {
                    head.headers.insert(DVGATE_CREDENTIAL, label.clone());
                }
                (
                    outcome,
                    Some(relay(head, download, self.lease, sent + limit)),
                )
            }
            Err(outcome) => {
                self.log(outcome);
                (outcome, None)
            }
        };
        Attempted {
            outcome,
            answer,
            latency,
        }
    }

    async fn receive(&mut self, line: Line) -> Result<(Parts, Box<Download>), Outcome> {
        const LOST: Outcome = Outcome::Silent(Silence::ConnectionLost);
        if !self.lease.depart().await {
            return Err(Outcome::NeverSent);
        }
        let (upstream, uri) = (&self.lease.upstream, std::mem::take(&mut self.uri));
        let token = self.token.as_ref().map(|token| &token.authorization);
        let (mut head, body) = match line.send(upstream.request(&self.call, uri, token)).await {
            Ok(response) => response.into_parts(),
            Err(SendError::Lost) => return Err(LOST),
            Err(SendError::Unsent) => {
                self.lease.settle();
                return Err(Outcome::NeverSent);
            }
        };
        let mut download = Download::open(upstream, &self.call, &mut head, body);
        download.read_ahead(&head).await.map_err(|_| LOST)?;
        Ok((head, download))
    }

    fn log(&self, outcome: Outcome) {
        let Outcome::Silent(silence) = outcome else {
            return;
        };
        let (pool, caller) = (&*self.lease.upstream.config.name, &*self.call.caller);
        let trace_id = trace_id(&self.call.headers);
        match self.call.repeat {
            Repeat::Never => {
                warn!(pool, caller, trace_id, %silence, "a write's outcome is unknown")
            }
            Repeat::Safe => debug!(pool, caller, trace_id, %silence, "a call got no answer"),
        }
    }

    async fn judge(&mut self, head: &Parts, body: &[u8]) -> Outcome {
        let refusal = self.refusal(head, body);
        let throttle = match refusal {
            Some(Refusal::Throttled(throttle) | Refusal::PartlyExecuted(throttle)) => {
                Some(throttle)
            }
            _ => None,
        };
        self.lease.answered(&head.headers, throttle);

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
        if self.lease.upstream.is_dataverse() {
            let target = self.call.target.as_str();
            return Refusal::classify(target, head.status, &head.headers, body, now);
        }
        (head.status == StatusCode::TOO_MANY_REQUESTS).then(|| {
            Refusal::Throttled(Throttle {
                cause: Cause::User,
                retry_after: retry_after(&head.headers, now),
            })
        })
    }

    async fn unauthorized(&self) -> Outcome {
        let Some(token) = &self.token else {
            return Outcome::Answered;
        };
        let can_examine = self.lease.upstream.is_dataverse();
        if can_examine && (self.was_unauthorized || !token.is_worth_replacing()) {
            return self.examine(Outcome::Unauthorized).await;
        }
        if !self.was_unauthorized {
            self.lease.credential.discard(token);
        }
        Outcome::Unauthorized
    }

    /// The check travels in this call's slot, so it cannot take the user past its concurrency.
    async fn examine(&self, if_sound: Outcome) -> Outcome {
        match &self.token {
            Some(token) if !Box::pin(self.lease.credential.is_sound(token)).await => {
                Outcome::CredentialFailed
            }
            _ => if_sound,
        }
    }
}
