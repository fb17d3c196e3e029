//! Whether to send a call again: the one place that decides.

use std::time::Duration;

use super::call::Repeat;
use super::failure::Silence;

/// Tries in all, for faults that may not recur.
pub(super) const TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// What came of sending a call once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The upstream's own verdict on the call, which includes a 429 that is about no one user.
    Answered,
    /// A 429 about this user, who is now benched.
    Throttled,
    /// A `$batch` that met a 429 midway.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Relay,
    Replay(Reason),
    GiveUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Throttled,
    Credential,
    Deadlock,
    NeverSent,
    NoAnswer,
}

/// What a call has been through.
#[derive(Debug, Default)]
pub(super) struct History {
    pub was_unauthorized: bool,
    credential_failures: usize,
    faults: u32,
    late_throttles: u32,
}

/// The facts about a call that bear on sending it again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Circumstances {
    pub repeat: Repeat,
    pub past_max_wait: bool,
    pub credentials: usize,
}

impl History {
    pub fn decide(&mut self, outcome: Outcome, call: Circumstances) -> Action {
        let replay_if = |allowed, reason, otherwise| match allowed {
            true => Action::Replay(reason),
            false => otherwise,
        };
        match outcome {
            Outcome::Answered => Action::Relay,
            Outcome::PartlyExecuted => Action::GiveUp,
            Outcome::Throttled => {
                // Past `max_wait` the queue refuses, but a credential that is free is worth a try.
                self.late_throttles += u32::from(call.past_max_wait);
                replay_if(
                    self.late_throttles < TRIES,
                    Reason::Throttled,
                    Action::GiveUp,
                )
            }
            Outcome::Unauthorized => {
                let first = !std::mem::replace(&mut self.was_unauthorized, true);
                replay_if(first, Reason::Credential, Action::Relay)
            }
            Outcome::CredentialFailed => {
                // Each credential can fail once for its token and once for its user.
                self.credential_failures += 1;
                let allowed = self.credential_failures <= 2 * call.credentials + 1;
                replay_if(allowed, Reason::Credential, Action::GiveUp)
            }
            Outcome::Deadlock => replay_if(self.fault(), Reason::Deadlock, Action::Relay),
            Outcome::NeverSent => replay_if(self.fault(), Reason::NeverSent, Action::GiveUp),
            Outcome::Silent(_) if call.repeat == Repeat::Never => Action::GiveUp,
            Outcome::Silent(Silence::Status(_)) => {
                replay_if(self.fault(), Reason::NoAnswer, Action::Relay)
            }
            Outcome::Silent(_) => replay_if(self.fault(), Reason::NoAnswer, Action::GiveUp),
        }
    }

    /// How long to wait before a replay. Only a fault needs time to pass.
    pub fn pause(&self, reason: Reason) -> Duration {
        match reason {
            Reason::Throttled | Reason::Credential => Duration::ZERO,
            _ => back_off(FIRST_PAUSE, self.faults.saturating_sub(1)),
        }
    }

    /// Counts a fault, and tells whether tries are left.
    fn fault(&mut self) -> bool {
        self.faults += 1;
        self.faults < TRIES
    }
}

impl Reason {
    pub const ALL: [Self; 5] = [
        Self::Throttled,
        Self::Credential,
        Self::Deadlock,
        Self::NeverSent,
        Self::NoAnswer,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Credential => "credential",
            Self::Deadlock => "deadlock",
            Self::NeverSent => "never_sent",
            Self::NoAnswer => "no_answer",
        }
    }
}

/// Doubles with each failure. The jitter keeps those who failed together from returning together.
pub fn back_off(first: Duration, failures: u32) -> Duration {
    (first * (1 << failures.min(16))).mul_f64(0.75 + fastrand::f64() / 2.0)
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
            .map(Outcome::Silent)
            .into_iter()
            .chain([Outcome::PartlyExecuted])
        {
            assert_eq!(History::default().decide(outcome, WRITE), Action::GiveUp);
        }
    }

    #[test]
    fn no_sequence_of_outcomes_replays_for_ever() {
        let read = Circumstances {
            repeat: Repeat::Safe,
            ..WRITE
        };
        let mut outcomes = SILENCES.map(Outcome::Silent).to_vec();
        outcomes.extend([
            Outcome::Throttled,
            Outcome::Unauthorized,
            Outcome::CredentialFailed,
            Outcome::Deadlock,
            Outcome::NeverSent,
        ]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut history = History::default();
            let mut replays = std::iter::repeat_with(|| *random.choice(&outcomes).unwrap())
                .map(|outcome| history.decide(outcome, read))
                .take_while(|action| matches!(action, Action::Replay(_)));
            assert!(replays.next().is_some());
            assert!(replays.nth(11).is_none());
        }
    }
}
