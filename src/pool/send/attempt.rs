//! Sends a call once, and tells the scheduler and the credential what came of it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http::response::Parts;
use http::{StatusCode, Uri, header};
use tokio::time::timeout_at;
use tracing::{debug, warn};

use super::download::Download;
use super::failure::Silence;
use super::relay::relay;
use super::replay::AttemptResult;
use super::reservation::Reservation;
use crate::dataverse::{Refusal, is_batch, retry_after};
use crate::pool::call::{Call, Repeat, StreamedAnswer};
use crate::pool::credentials::credential::HeldToken;
use crate::pool::handle::Pool;
use crate::pool::upstream::{PooledConnection, SendError};
use crate::schedule::{Cause, Throttle};
use crate::wire::headers::trace_id;
use crate::wire::names;

pub struct Attempt {
    pub pool: Arc<Pool>,
    pub call: Arc<Call>,
    pub uri: Uri,
    pub token: Option<Arc<HeldToken>>,
    pub reservation: Reservation,
    /// An earlier attempt at this call drew a 401.
    pub was_unauthorized: bool,
}

pub struct Attempted {
    pub outcome: AttemptResult,
    pub answer: Option<StreamedAnswer>,
    pub latency: Duration,
}

impl Attempt {
    pub async fn run(mut self: Box<Self>, connection: PooledConnection) -> Attempted {
        let (sent, limit) = (Instant::now(), self.reservation.upstream.config.timeout);
        let received = timeout_at((sent + limit).into(), self.receive(connection)).await;
        let latency = sent.elapsed();
        self.pool.metrics.answered_after(latency);
        let timed_out = AttemptResult::Silent(Silence::TimedOut(limit));
        let (outcome, answer) = match received.unwrap_or(Err(timed_out)) {
            Ok((mut head, download)) => {
                let outcome = self.judge(&head, &download.start).await;
                self.log(outcome);
                if let Some(label) = &self.reservation.credential.label {
                    head.headers.insert(&names::CREDENTIAL, label.clone());
                }
                (
                    outcome,
                    Some(relay(head, download, self.reservation, sent + limit)),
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

    async fn receive(
        &mut self,
        connection: PooledConnection,
    ) -> Result<(Parts, Box<Download>), AttemptResult> {
        const LOST: AttemptResult = AttemptResult::Silent(Silence::ConnectionLost);
        if !self.reservation.depart().await {
            return Err(AttemptResult::NeverSent);
        }
        let (upstream, uri) = (&self.reservation.upstream, std::mem::take(&mut self.uri));
        let token = self.token.as_ref().map(|token| &token.authorization);
        let (mut head, body) = match connection
            .send(upstream.request(&self.call, uri, token))
            .await
        {
            Ok(response) => response.into_parts(),
            Err(SendError::Lost) => return Err(LOST),
            Err(SendError::Unsent) => {
                self.reservation.settle();
                return Err(AttemptResult::NeverSent);
            }
        };
        let mut download = Download::open(upstream, &self.call, &mut head, body);
        download.read_ahead(&head).await.map_err(|_| LOST)?;
        Ok((head, download))
    }

    fn log(&self, outcome: AttemptResult) {
        let AttemptResult::Silent(silence) = outcome else {
            return;
        };
        let (pool, caller) = (&*self.reservation.upstream.config.name, &*self.call.caller);
        let trace_id = trace_id(&self.call.headers);
        match self.call.repeat {
            Repeat::Never => {
                warn!(pool, caller, trace_id, %silence, "a write's outcome is unknown")
            }
            Repeat::Safe => debug!(pool, caller, trace_id, %silence, "a call got no answer"),
        }
    }

    async fn judge(&mut self, head: &Parts, body: &[u8]) -> AttemptResult {
        let refusal = self.refusal(head, body);
        let throttle = match refusal {
            Some(Refusal::Throttled(throttle) | Refusal::PartlyExecuted(throttle)) => {
                Some(throttle)
            }
            _ => None,
        };
        self.reservation.answered(&head.headers, throttle);

        // A multipart answer's status is that of one part: the parts before it have run.
        let is_multipart = || {
            let media = head.headers.get(header::CONTENT_TYPE);
            media.is_some_and(|media| media.as_bytes().starts_with(b"multipart/"))
        };
        match (refusal, head.status.as_u16()) {
            (Some(Refusal::Throttled(throttle)), _) if throttle.cause.is_about_user() => {
                AttemptResult::Throttled
            }
            (Some(Refusal::PartlyExecuted(_)), _) => AttemptResult::PartlyExecuted,
            (Some(Refusal::Deadlock), _) if !is_batch(self.call.target.as_str()) => {
                AttemptResult::Deadlock
            }
            (Some(Refusal::NotAUser(_)), _) => self.examine(AttemptResult::Answered).await,
            (_, 401) if !is_multipart() => self.unauthorized().await,
            (_, 502..=504) => AttemptResult::Silent(Silence::Status(head.status)),
            _ => {
                self.token.iter().for_each(|token| token.worked());
                AttemptResult::Answered
            }
        }
    }

    fn refusal(&self, head: &Parts, body: &[u8]) -> Option<Refusal> {
        if !Refusal::is_possible(head.status) {
            return None;
        }
        let now = SystemTime::now();
        if self.reservation.upstream.is_dataverse() {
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

    async fn unauthorized(&self) -> AttemptResult {
        let Some(token) = &self.token else {
            return AttemptResult::Answered;
        };
        let can_examine = self.reservation.upstream.is_dataverse();
        if can_examine && (self.was_unauthorized || !token.is_worth_replacing()) {
            return self.examine(AttemptResult::Unauthorized).await;
        }
        if !self.was_unauthorized {
            self.reservation.credential.discard(token);
        }
        AttemptResult::Unauthorized
    }

    /// The check travels in this call's slot, so it cannot take the user past its concurrency.
    async fn examine(&self, if_sound: AttemptResult) -> AttemptResult {
        match &self.token {
            Some(token) if !Box::pin(self.reservation.credential.is_sound(token)).await => {
                AttemptResult::CredentialFailed
            }
            _ => if_sound,
        }
    }
}
