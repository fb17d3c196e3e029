//! Things that go wrong on request: the next few times, or by seeded chance.

use std::time::Duration;

use super::limits::Limit;
use super::message::{Ending, Error, Reply, Request};
use super::pause::pause;

/// What happens to a call of the Web API or of the legacy API.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// A 429 about the user, who is locked out as the settings say. Not for the legacy API.
    Throttle { limit: Limit, retry_after: Duration },
    /// A `$batch` runs `after` parts (a change set is one), and the rest meet the execution limit.
    ThrottleBatch { after: usize, retry_after: Duration },
    /// A 429 about a solution operation, which holds for all users.
    EnvironmentBusy,
    /// A 401 to a valid token.
    Unauthorized,
    /// A 403 about this request, not about the user.
    MissingPrivilege,
    /// A 500 for a database deadlock, rolled back.
    Deadlock,
    /// The same for one part of a `$batch`, counted from zero.
    DeadlockPart(usize),
    /// This status, and nothing is executed.
    Status(u16),
    /// The call is executed, and its answer replaced by this status.
    StatusAfterExecuting(u16),
    /// The connection closes after the request was read, and nothing is executed.
    Drop,
    /// The call is executed, and the connection closes without an answer.
    DropAfterExecuting,
    /// The call is executed, and the connection breaks halfway through the answer's body.
    CutAnswer,
    /// The call takes this much longer, holding its slot.
    Stall(Duration),
}

impl Fault {
    /// Happens to the next `count` calls.
    pub fn times(self, count: u64) -> Rule {
        Rule {
            fault: self,
            remaining: count,
            chance: 1.0,
            user: None,
            reads: true,
            writes: true,
            only_batches: matches!(self, Self::ThrottleBatch { .. } | Self::DeadlockPart(_)),
        }
    }

    /// Happens to each call with a probability from 0 to 1.
    pub fn with_chance(self, chance: f64) -> Rule {
        Rule {
            chance,
            ..self.times(u64::MAX)
        }
    }

    /// Runs `work` as far as the fault lets it. Throttles and the faults of single parts are
    /// left to `work`.
    pub(super) async fn around(fault: Option<Self>, work: impl Future<Output = Reply>) -> Ending {
        let refuse = |status, code, text| Ending::Whole(Error::new(status, code, text).into());
        let bare = |status| Ending::Whole(Reply::new(status, "text/html", "<h1>Failed</h1>"));
        match fault {
            None
            | Some(Self::Throttle { .. } | Self::ThrottleBatch { .. } | Self::DeadlockPart(_)) => {
                Ending::Whole(work.await)
            }
            Some(Self::EnvironmentBusy) => refuse(
                429,
                "0x80071151",
                "Cannot start the requested operation [Import] because there is another \
                 [EntityCustomization] running at this moment.",
            ),
            Some(Self::Unauthorized) => Ending::Whole(Reply::empty(401)),
            Some(Self::MissingPrivilege) => refuse(
                403,
                "0x80040220",
                "Principal user is missing the privilege that this request needs.",
            ),
            Some(Self::Deadlock) => Ending::Whole(deadlock()),
            Some(Self::Status(status)) => bare(status),
            Some(Self::StatusAfterExecuting(status)) => {
                work.await;
                bare(status)
            }
            Some(Self::Drop) => Ending::Dropped,
            Some(Self::DropAfterExecuting) => {
                work.await;
                Ending::Dropped
            }
            Some(Self::CutAnswer) => Ending::Cut(work.await),
            Some(Self::Stall(duration)) => {
                pause(duration).await;
                Ending::Whole(work.await)
            }
        }
    }
}

pub(super) fn deadlock() -> Reply {
    let text = "Sql error: Generic SQL error. CRM ErrorCode: -2147204784 \
                Sql ErrorCode: -2146232060 Sql Number: 1205";
    Error::new(500, "0x80044150", text).into()
}

/// A fault and the calls that it happens to.
#[derive(Clone, Debug)]
pub struct Rule {
    fault: Fault,
    remaining: u64,
    chance: f64,
    user: Option<String>,
    reads: bool,
    writes: bool,
    only_batches: bool,
}

impl Rule {
    pub fn for_user(mut self, user: &str) -> Self {
        self.user = Some(user.to_lowercase());
        self
    }

    pub fn on_reads(mut self) -> Self {
        self.writes = false;
        self
    }

    pub fn on_writes(mut self) -> Self {
        self.reads = false;
        self
    }

    pub fn on_batches(mut self) -> Self {
        self.only_batches = true;
        self
    }

    fn fits(&self, request: &Request, user: Option<&str>) -> bool {
        let possible = match self.fault {
            _ if self.only_batches => user.is_some() && request.path().ends_with("batch"),
            Fault::Throttle { .. } => user.is_some(),
            _ => true,
        };
        let kind = if request.is_read() {
            self.reads
        } else {
            self.writes
        };
        possible && kind && (self.user.is_none() || self.user.as_deref() == user)
    }
}

impl From<Fault> for Rule {
    fn from(fault: Fault) -> Self {
        fault.times(1)
    }
}

/// What happens to a token request.
#[derive(Clone, Copy, Debug)]
pub enum TokenFault {
    /// A 503 that says to try again.
    Unavailable,
    /// A 429 with a body of plain text.
    Throttled { retry_after: Duration },
}

pub(super) struct Faults {
    rules: Vec<Rule>,
    tokens: Option<(TokenFault, u64)>,
    rng: fastrand::Rng,
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        Self {
            rules: Vec::new(),
            tokens: None,
            // The choice of web server uses the seed itself, and the two must not move together.
            rng: fastrand::Rng::with_seed(seed).fork(),
        }
    }

    pub fn add(&mut self, rule: Rule) {
        self.rules.push(rule);
    }

    pub fn fail_tokens(&mut self, fault: TokenFault, times: u64) {
        self.tokens = Some((fault, times));
    }

    pub fn clear(&mut self) {
        self.rules.clear();
        self.tokens = None;
    }

    /// The legacy API has no user.
    pub fn draw(&mut self, request: &Request, user: Option<&str>) -> Option<Fault> {
        self.rules.retain(|rule| rule.remaining > 0);
        let mut rules = self.rules.iter_mut();
        let rule = rules.find(|rule| rule.fits(request, user) && self.rng.f64() < rule.chance)?;
        rule.remaining -= 1;
        Some(rule.fault)
    }

    pub fn draw_for_token(&mut self) -> Option<TokenFault> {
        let (fault, remaining) = self.tokens.as_mut()?;
        *remaining = remaining.checked_sub(1)?;
        Some(*fault)
    }
}
