//! Sends a call once, and tells the scheduler and the credential what came of it.

use std::sync::Arc;
use std::time::Instant;

use http::header::RETRY_AFTER;
use http::response::Parts;
use http::{StatusCode, Uri};
use tokio::time::timeout_at;

use super::download::Download;
use super::failure::Silence;
use super::relay::relay;
use super::replay::{AttemptResult, Attempted};
use super::reservation::Reservation;
use crate::dataverse::{Operation, Refusal};
use crate::pool::call::Call;
use crate::pool::credentials::credential::HeldToken;
use crate::pool::handle::Pool;
use crate::pool::health::Symptom;
use crate::pool::upstream::{PooledConnection, SendError};
use crate::protocol::{Evidence, NotRun, Source, Verdict};
use crate::wire::{Repeat, names};

pub struct Attempt {
    pub pool: Arc<Pool>,
    pub call: Arc<Call>,
    pub uri: Uri,
    pub token: Option<Arc<HeldToken>>,
    pub reservation: Reservation,
    /// An earlier attempt at this call drew a 401.
    pub was_unauthorized: bool,
}

impl Attempt {
    pub async fn run(mut self: Box<Self>, connection: PooledConnection) -> Attempted {
        let (sent, limit) = (Instant::now(), self.reservation.upstream.config.timeout);
        let received = timeout_at((sent + limit).into(), self.receive(connection)).await;
        let latency = sent.elapsed();
        self.pool.metrics.answered_after(latency);
        let timed_out = AttemptResult::Silent(Silence::TimedOut(limit));
        let (outcome, answer) = match received.unwrap_or(Err(timed_out)) {
            Ok((mut head, mut download)) => {
                let outcome = self.judge(&mut head, &mut download.start).await;
                self.note(outcome, Some(head.status));
                if let Some(label) = &self.reservation.credential.label {
                    head.headers.insert(&names::CREDENTIAL, label.clone());
                }
                (
                    outcome,
                    Some(relay(head, download, self.reservation, sent + limit)),
                )
            }
            Err(outcome) => {
                self.note(outcome, None);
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
        let mut download = Download::open(upstream.protocol, &self.call, &mut head, body);
        download.read_ahead().await.map_err(|_| LOST)?;
        Ok((head, download))
    }

    /// Counts the call's operations unless they were turned away, and tells whether the upstream works.
    fn note(&self, outcome: AttemptResult, status: Option<StatusCode>) {
        use AttemptResult::{Answered, Deadlock, PartlyExecuted, Silent};
        let (pool, call) = (&self.pool, &self.call);
        let symptom = match (outcome, status) {
            (Silent(_), _) => Some(status.map_or(Symptom::NoAnswer, Symptom::Status)),
            (PartlyExecuted, Some(it)) if it.is_server_error() => Some(Symptom::Status(it)),
            (Answered | Deadlock | PartlyExecuted, _) => None,
            _ => return,
        };
        pool.metrics.sent(&call.caller, call.operations);
        match symptom {
            Some(symptom) => pool.health.failed(symptom, call.repeat),
            None => pool.health.answered(call.repeat),
        }
    }

    async fn judge(&mut self, head: &mut Parts, body: &mut [u8]) -> AttemptResult {
        let (protocol, status) = (
            self.reservation.upstream.protocol_of(&self.call),
            head.status,
        );
        let evidence = Evidence {
            source: Source::Answer,
            status,
            headers: &head.headers,
            body,
        };
        let refusal = protocol.refusal(self.call.target.as_str(), evidence);
        let throttle = match refusal {
            Some(Refusal::Throttled(throttle)) => Some(throttle),
            _ => None,
        };
        self.reservation.answered(&head.headers, throttle);

        let bench = throttle.filter(|it| it.cause.is_about_user());
        let is_safe = self.call.repeat == Repeat::Safe;
        let invites_resend = protocol.invites_resend(evidence);
        let verdict = protocol.verdict(self.call.operation, evidence);
        if !is_safe && matches!(verdict, Verdict::PartlyRan | Verdict::Unknown(_)) {
            protocol.discourage_resend(body);
        }
        match verdict {
            Verdict::DidNotRun(_) if matches!(refusal, Some(Refusal::NotAUser(_))) => {
                self.examine(AttemptResult::Answered).await
            }
            Verdict::DidNotRun(NotRun::Unauthorized) => self.unauthorized().await,
            Verdict::DidNotRun(NotRun::Throttled) if let Some(bench) = bench => {
                // A fault has its wait in its body, and the exchange looks for it here.
                let seconds = bench.retry_after.as_secs_f64().ceil() as u64;
                head.headers.insert(RETRY_AFTER, seconds.into());
                AttemptResult::Throttled
            }
            Verdict::DidNotRun(NotRun::Deadlock) => AttemptResult::Deadlock,
            Verdict::PartlyRan if invites_resend => {
                let is_worth_another_try =
                    is_safe && throttle.is_none() && self.call.operation != Operation::Packed;
                match is_worth_another_try {
                    true => AttemptResult::Silent(Silence::Status(status)),
                    false => AttemptResult::PartlyExecuted,
                }
            }
            Verdict::Unknown(_) if is_safe && bench.is_some() => AttemptResult::Throttled,
            Verdict::Unknown(_) if invites_resend => AttemptResult::Silent(Silence::Status(status)),
            _ => {
                self.token.iter().for_each(|token| token.worked());
                AttemptResult::Answered
            }
        }
    }

    async fn unauthorized(&self) -> AttemptResult {
        let Some(token) = &self.token else {
            return AttemptResult::Answered;
        };
        let can_examine = self.reservation.upstream.protocol.has_users();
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
