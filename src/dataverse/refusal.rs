//! Tells apart the answers by which the service declines to run a call.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

use super::batch::{BatchAnswer, PartAnswer};
use super::budget::{bounded_pause, retry_after, stated_pause, thousandths};
use super::fault::{TOO_MANY_AT_ONCE, TOO_MANY_REQUESTS, TOO_MUCH_TIME};
use super::soap::SoapFault;
use super::{Fault, target};
use crate::schedule::{Cause, Throttle};

/// What an answer says about the user. Whether the call ran is another question.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// A 429, to the call or to the part that stopped a `$batch`, or a fault that names a limit.
    Throttled(Throttle),
    /// The caller, or the user it impersonates, cannot use the environment at all.
    NotAUser(Exclusion),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Exclusion {
    #[error("the application is not a user of this environment")]
    NotAMember,
    #[error("the application user has no security role")]
    NoRoles,
    #[error("the application user is disabled or in no business unit")]
    Disabled,
    #[error("the environment is in administration mode")]
    AdminOnly,
}

impl Exclusion {
    pub fn fix(self) -> &'static str {
        match self {
            Self::NotAMember => {
                "add it in the Power Platform admin center, under the environment's \
             Settings > Users + permissions > Application users"
            }
            Self::NoRoles => "assign it the pool's security roles, under Application users",
            Self::Disabled => "activate it and give it a business unit, under Application users",
            Self::AdminOnly => "turn administration mode off in the Power Platform admin center",
        }
    }
}

impl Refusal {
    /// As much of a body as is worth reading for [`Self::classify`].
    pub const BODY_LIMIT: usize = 1 << 20;

    /// `body` may be cut short.
    pub fn classify(
        target: &str,
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        now: SystemTime,
    ) -> Option<Self> {
        if !matches!(status.as_u16(), 401 | 403 | 429) {
            return None;
        }
        let is_throttled = status == StatusCode::TOO_MANY_REQUESTS;
        if let Some(answer) = BatchAnswer::read(headers, body) {
            return is_throttled.then(|| Self::Throttled(throttle_inside(&answer, headers, now)));
        }
        let fault = Fault::read(body);
        match is_throttled {
            true => Some(Self::Throttled(Throttle {
                cause: cause_of(target, &fault),
                retry_after: retry_after(headers, now),
            })),
            false => Exclusion::of(fault.code?).map(Self::NotAUser),
        }
    }

    /// On the SOAP endpoint the status tells nothing, and the wait is in the fault.
    pub fn of_fault(fault: &SoapFault, headers: &HeaderMap, now: SystemTime) -> Option<Self> {
        if !fault.detail.names_a_limit() {
            return Exclusion::of(fault.detail.code?).map(Self::NotAUser);
        }
        let stated = fault.retry_after.map(bounded_pause);
        Some(Self::Throttled(Throttle {
            cause: cause_of("", &fault.detail),
            retry_after: stated.unwrap_or_else(|| retry_after(headers, now)),
        }))
    }
}

/// The longest wait among refused parts that name a user's limit. A part does not say what it
/// answers, so one that names none could be a search, which has limits of its own.
pub fn throttle_among(refused: &[PartAnswer], now: SystemTime) -> Option<Throttle> {
    let throttles = refused.iter().map(|part| Throttle {
        cause: cause_of("", &Fault::read(&part.body)),
        retry_after: retry_after(&part.headers, now),
    });
    throttles
        .filter(|throttle| !matches!(throttle.cause, Cause::User | Cause::Environment))
        .max_by_key(|throttle| throttle.retry_after)
}

fn throttle_inside(reply: &BatchAnswer, outer: &HeaderMap, now: SystemTime) -> Throttle {
    let refused = reply
        .parts
        .iter()
        .find(|part| part.status == StatusCode::TOO_MANY_REQUESTS);
    let inner_pause = refused.and_then(|part| stated_pause(&part.headers, now));
    Throttle {
        cause: refused.map_or(Cause::User, |part| cause_of("", &Fault::read(&part.body))),
        retry_after: inner_pause
            .max(stated_pause(outer, now))
            .unwrap_or_else(|| retry_after(outer, now)),
    }
}

fn cause_of(target: &str, fault: &Fault) -> Cause {
    let message = fault.message.to_ascii_lowercase();
    let limit = figure_after(&message, "limit of")
        .map(|n| n / 1000)
        .filter(|&n| n > 0);
    let count = limit.and_then(|n| u32::try_from(n).ok());
    let window = figure_after(&message, "window of")
        .filter(|&n| n > 0)
        .map(Duration::from_millis);
    let code_by_message = || {
        let openings = [
            ("number of requests exceeded", TOO_MANY_REQUESTS),
            ("combined execution time", TOO_MUCH_TIME),
            ("number of concurrent requests exceeded", TOO_MANY_AT_ONCE),
        ];
        openings
            .into_iter()
            .find_map(|(words, code)| message.contains(words).then_some(code))
    };
    let names_the_environment = [
        "cannot start the requested operation",
        "too many concurrent requests detected",
    ]
    .iter()
    .any(|words| message.contains(words));
    match fault.code.or_else(code_by_message) {
        Some(TOO_MANY_REQUESTS) => Cause::Requests { limit, window },
        Some(TOO_MUCH_TIME) => Cause::ExecutionTime {
            limit: limit.map(Duration::from_millis),
            window,
        },
        Some(TOO_MANY_AT_ONCE) => Cause::Concurrency { limit: count },
        Some(_) => Cause::Environment,
        None if names_the_environment || target::is_search(target) => Cause::Environment,
        None => Cause::User,
    }
}

impl Exclusion {
    pub fn of(code: u32) -> Option<Self> {
        match code {
            0x8007_2560 => Some(Self::NotAMember),
            0x8004_2f09 => Some(Self::NoRoles),
            0x8004_0225 => Some(Self::Disabled),
            0x8004_a113 => Some(Self::AdminOnly),
            _ => None,
        }
    }
}

/// The number that follows `words`, in thousandths.
fn figure_after(message: &str, words: &str) -> Option<u64> {
    let rest = message.split_once(words)?.1.trim_start();
    let figure = rest.split(|c| !matches!(c, '0'..='9' | ',' | '.')).next()?;
    thousandths(figure.trim_end_matches(['.', ',']).as_bytes())
}
