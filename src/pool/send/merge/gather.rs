//! Gets a shared request ready to leave, and tells the scheduler what came of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::member::{Member, MemberResult};
use crate::config::PoolConfig;
use crate::pool::call::Call;
use crate::pool::credentials::credential::HeldToken;
use crate::pool::dispatcher::Merge;
use crate::pool::handle::Pool;
use crate::pool::send::attempt::Attempt;
use crate::pool::send::replay::{AttemptResult, Attempted};
use crate::pool::send::reservation::Reservation;
use crate::pool::upstream::PooledConnection;
use crate::schedule::{BatchEnd, Shape};

/// How long a request waits for tickets that are still being recorded. They get another turn.
const TIME_TO_JOIN: Duration = Duration::from_secs(1);

/// A slot, a token and an open connection, for all the members together.
pub struct SharedTurn {
    pool: Arc<Pool>,
    reservation: Reservation,
    token: Option<Arc<HeldToken>>,
    connection: PooledConnection,
}

impl Merge {
    /// The members that are still there, in their order of arrival. Nothing is sent yet.
    pub async fn gather(mut self, pool: &Arc<Pool>) -> Option<(SharedTurn, Vec<Member>)> {
        let (reservation, token) =
            Reservation::open(&pool.setup.load(), self.permit, Instant::now())?;
        let connection = reservation.upstream.transport.connection().await;
        let mut members = Vec::new();
        let all_join = async {
            while let Some(member) = self.members.recv().await {
                members.push(member);
            }
        };
        let _ = timeout(TIME_TO_JOIN, all_join).await;
        members.sort_by_key(|&(place, _)| place);
        let members = members.into_iter().map(|(_, member)| member);
        let Ok(connection) = connection else {
            // Each is then tried again, and fails, as it would alone.
            members.for_each(|member| member.tell(MemberResult::SendAlone));
            return None;
        };
        let may_leave = |member: &Member| {
            !member.has_hung_up() && Arc::ptr_eq(&member.terms.config, &reservation.upstream.config)
        };
        let members = members.filter(may_leave).collect();
        Some((
            SharedTurn {
                pool: pool.clone(),
                reservation,
                token,
                connection,
            },
            members,
        ))
    }
}

impl SharedTurn {
    pub fn config(&self) -> Arc<PoolConfig> {
        self.reservation.upstream.config.clone()
    }

    /// Sends `call`, which carries the members, once.
    pub async fn send(self, call: Arc<Call>, members: &mut [Member]) -> Attempted {
        let Self {
            pool,
            reservation,
            token,
            connection,
        } = self;
        let Ok(uri) = reservation.upstream.uri(&call) else {
            return Attempted {
                outcome: AttemptResult::NeverSent,
                answer: None,
                latency: Duration::ZERO,
            };
        };
        members.iter_mut().for_each(Member::leave);
        if members.len() > 1 {
            pool.metrics.merged(&call.caller, members.len());
        }
        let was_unauthorized = members.iter().any(|it| it.terms.was_unauthorized);
        let attempt = Attempt {
            pool,
            call,
            uri,
            token,
            reservation,
            was_unauthorized,
        };
        Box::new(attempt).run(connection).await
    }
}

impl Pool {
    /// `answered` has the shape and the size of each part that ran. `end` is `None` if the answer
    /// was about the user, and says nothing of batches.
    pub fn batch_ended(
        &self,
        caller: &str,
        end: Option<BatchEnd>,
        answered: &[(Shape, u64)],
        latency: Duration,
    ) {
        self.dispatcher.update(|scheduler, now| {
            if !answered.is_empty() {
                scheduler.learn_costs(answered, latency);
            }
            if let Some(end) = end {
                scheduler.batch_ended(now, caller, end);
            }
        });
    }
}
