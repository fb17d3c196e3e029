//! Reads what a SOAP call asks for from its body, within the memory budget.

use std::io::{self, BufReader};
use std::sync::Arc;

use http::{HeaderMap, Method};
use tokio::task::spawn_blocking;

use super::kind::Protocol;
use crate::dataverse::soap::{Action, Envelope, EnvelopeError};
use crate::wire::{Code, Payload, Problem, memory};

/// A larger body would keep other calls off the thread for too long.
const LARGEST_INLINE: usize = 64 << 10;
const READ_BUFFER: usize = 64 << 10;

/// A call whose head announces an envelope that the gateway can read.
pub struct Announced(Action);

impl Protocol {
    /// `None` if this protocol has no envelopes.
    pub fn announced_envelope(
        self,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<Option<Announced>, Problem> {
        let action = (self == Self::Soap).then(|| Action::of(method, headers));
        Ok(action.transpose()?.map(Announced))
    }
}

impl Announced {
    pub async fn inspect(self, body: &Payload) -> Result<Arc<Envelope>, Problem> {
        if let Some(small) = body.in_memory().filter(|it| it.len() <= LARGEST_INLINE) {
            return Ok(Envelope::inspect(self.0, &small[..])?.into());
        }
        let room = memory::for_work(body.len().min(Envelope::WORKING_MEMORY) as usize).await;
        let body = body.reader();
        let inspection = spawn_blocking(move || {
            let _room = room;
            Envelope::inspect(self.0, BufReader::with_capacity(READ_BUFFER, body))
        });
        let inspected = inspection
            .await
            .map_err(|error| io::Error::from(error).into());
        Ok(inspected.flatten()?.into())
    }
}

impl From<EnvelopeError> for Problem {
    fn from(error: EnvelopeError) -> Self {
        match error {
            EnvelopeError::TooLarge(_) => Code::BodyTooLarge.because(error),
            EnvelopeError::Unreadable(error) => {
                tracing::warn!(%error, "cannot read a request's body back");
                Self::store_unavailable()
            }
            _ => Code::BadRequest.because(error),
        }
    }
}
