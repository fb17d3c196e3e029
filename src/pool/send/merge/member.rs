//! One call's part in a shared request.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::record_locks::RecordLock;
use crate::config::PoolConfig;
use crate::pool::call::Call;
use crate::pool::send::failure::Silence;
use crate::pool::send::replay::{AttemptResult, Attempted};
use crate::schedule::{Place, Shape};

/// The right to join a request. Dropping it lets the others go without the call.
pub struct Invitation {
    pub place: Place,
    pub members: mpsc::Sender<(Place, Member)>,
}

/// A call that has joined.
pub struct Member {
    pub call: Arc<Call>,
    pub shape: Shape,
    pub(in crate::pool) terms: MemberTerms,
    reply: Option<oneshot::Sender<MemberResult>>,
    /// What the call is told if it is dropped, as in a panic.
    has_left: bool,
}

pub(in crate::pool) struct MemberTerms {
    /// The settings under which its sender has agreed to send it.
    pub config: Arc<PoolConfig>,
    pub was_unauthorized: bool,
    /// Kept until the batch ends, even if the caller hangs up.
    pub _record: Option<RecordLock>,
}

pub enum MemberResult {
    Attempted(Attempted),
    NotSent,
    /// It did not run, and is not to be merged again.
    SendAlone,
}

impl Invitation {
    /// Dropping the future before the request has left takes the call out of it.
    pub(in crate::pool) async fn join(
        self,
        call: Arc<Call>,
        shape: Shape,
        terms: MemberTerms,
    ) -> MemberResult {
        let (reply, result) = oneshot::channel();
        let member = Member {
            call,
            shape,
            terms,
            reply: Some(reply),
            has_left: false,
        };
        // There is room for every invitation. If the request has gone, the member is dropped.
        let _ = self.members.try_send((self.place, member));
        drop(self);
        result.await.unwrap_or_else(|_| lost())
    }
}

impl Member {
    pub fn tell(mut self, result: MemberResult) {
        self.reply(result);
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.reply.as_ref().is_none_or(|reply| reply.is_closed())
    }

    pub(super) fn leave(&mut self) {
        self.has_left = true;
    }

    fn reply(&mut self, result: MemberResult) {
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(result);
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.reply(if self.has_left {
            lost()
        } else {
            MemberResult::NotSent
        });
    }
}

fn lost() -> MemberResult {
    MemberResult::Attempted(Attempted {
        outcome: AttemptResult::Silent(Silence::ConnectionLost),
        answer: None,
        latency: Duration::ZERO,
    })
}
