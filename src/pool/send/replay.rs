//! Whether to send a call again: the one place that decides.

use std::time::Duration;

use super::failure::Silence;
use crate::pool::call::StreamedAnswer;
use crate::pool::metrics::ReplayReason;
use crate::wire::{Backoff, Repeat};

/// Tries in all, for faults that may not recur.
pub const TRIES: u32 = 3;
const PAUSES: Backoff = Backoff {
    first: Duration::from_millis(100),
    longest: Duration::from_secs(1),
};

/// What came of sending a call once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    /// The upstream's own result of the call, which includes a 429 that is about no one user.
    Answered,
    /// A 429 about this user, who is now benched.
    Throttled,
    /// A `$batch` or a bulk message that met a 429 or an outage midway.
    PartlyExecuted,
    /// A 401 that has not been traced to the credential.
    Unauthorized,
    /// The credential was at fault, and is out or has lost its token.
    CredentialFailed,
    /// Rolled back by the database.
    Deadlock,
    NeverSent,
    /// Sent, and perhaps executed.
    Silent(Silence),
}

pub struct Attempted {
    pub outcome: AttemptResult,
    pub answer: Option<StreamedAnswer>,
    pub latency: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Relay,
    Replay(ReplayReason),
    GiveUp,
}

/// What a call has been through.
#[derive(Debug, Default)]
pub struct Tries {
    pub was_unauthorized: bool,
    credential_failures: usize,
    faults: u32,
    late_throttles: u32,
}

/// The facts about a call that bear on sending it again.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    pub repeat: Repeat,
    pub past_max_wait: bool,
    pub credentials: usize,
}

impl Tries {
    pub fn decide(&mut self, outcome: AttemptResult, call: Circumstances) -> Action {
        let replay_if = |allowed, reason, otherwise| match allowed {
            true => Action::Replay(reason),
            false => otherwise,
        };
        match outcome {
            AttemptResult::Answered => Action::Relay,
            AttemptResult::PartlyExecuted => Action::GiveUp,
            AttemptResult::Throttled => {
                // Past `max_wait` the queue refuses, but a credential that is free is worth a try.
                self.late_throttles += u32::from(call.past_max_wait);
                replay_if(
                    self.late_throttles < TRIES,
                    ReplayReason::Throttled,
                    Action::GiveUp,
                )
            }
            AttemptResult::Unauthorized => {
                let first = !std::mem::replace(&mut self.was_unauthorized, true);
                replay_if(first, ReplayReason::Credential, Action::Relay)
            }
            AttemptResult::CredentialFailed => {
                // Each credential can fail once for its token and once for its user.
                self.credential_failures += 1;
                let allowed = self.credential_failures <= 2 * call.credentials + 1;
                replay_if(allowed, ReplayReason::Credential, Action::GiveUp)
            }
            AttemptResult::Deadlock => {
                replay_if(self.fault(), ReplayReason::Deadlock, Action::Relay)
            }
            AttemptResult::NeverSent => {
                replay_if(self.fault(), ReplayReason::NeverSent, Action::GiveUp)
            }
            AttemptResult::Silent(_) if call.repeat == Repeat::Never => Action::GiveUp,
            AttemptResult::Silent(Silence::Status(_)) => {
                replay_if(self.fault(), ReplayReason::NoAnswer, Action::Relay)
            }
            AttemptResult::Silent(_) => {
                replay_if(self.fault(), ReplayReason::NoAnswer, Action::GiveUp)
            }
        }
    }

    /// How long to wait before a replay. Only a fault needs time to pass.
    pub fn pause(&self, reason: ReplayReason) -> Duration {
        match reason {
            ReplayReason::Throttled | ReplayReason::Credential => Duration::ZERO,
            _ => PAUSES.pause(self.faults.saturating_sub(1)),
        }
    }

    /// Counts a fault, and tells whether tries are left.
    fn fault(&mut self) -> bool {
        self.faults += 1;
        self.faults < TRIES
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    const WRITE: Circumstances = Circumstances {
        repeat: Repeat::Never,
        past_max_wait: true,
        credentials: 3,
    };
    const SILENCES: [Silence; 3] = [
        Silence::ConnectionLost,
        Silence::TimedOut(Duration::from_secs(1)),
        Silence::Status(StatusCode::BAD_GATEWAY),
    ];

    #[test]
    fn a_write_that_may_have_run_is_never_replayed() {
        for outcome in SILENCES
            .map(AttemptResult::Silent)
            .into_iter()
            .chain([AttemptResult::PartlyExecuted])
        {
            assert_eq!(Tries::default().decide(outcome, WRITE), Action::GiveUp);
        }
    }

    #[test]
    fn no_sequence_of_outcomes_replays_for_ever() {
        let read = Circumstances {
            repeat: Repeat::Safe,
            ..WRITE
        };
        let mut outcomes = SILENCES.map(AttemptResult::Silent).to_vec();
        outcomes.extend([
            AttemptResult::Throttled,
            AttemptResult::Unauthorized,
            AttemptResult::CredentialFailed,
            AttemptResult::Deadlock,
            AttemptResult::NeverSent,
        ]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut history = Tries::default();
            let mut replays = std::iter::repeat_with(|| *random.choice(&outcomes).unwrap())
                .map(|outcome| history.decide(outcome, read))
                .take_while(|action| matches!(action, Action::Replay(_)));
            assert!(replays.next().is_some());
            assert!(replays.nth(11).is_none());
        }
    }
}
