//! The headers that say how much a user has left, and how long to wait.

use std::time::{Duration, SystemTime};

use http::header::{HeaderMap, HeaderName, RETRY_AFTER};

use super::text::split_once;

static REQUESTS_LEFT: HeaderName =
    HeaderName::from_static("x-ms-ratelimit-burst-remaining-xrm-requests");
static SECONDS_LEFT: HeaderName =
    HeaderName::from_static("x-ms-ratelimit-time-remaining-xrm-requests");
pub static PARALLELISM: HeaderName = HeaderName::from_static("x-ms-dop-hint");

/// The documented number of requests that a user may make in a window.
pub const USUAL_REQUESTS: u64 = 6000;
/// A read of one small row that every environment has, below the Web API's root.
pub const DELAY_PROBE: &str = "organizations?$select=organizationid";

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const DEFAULT_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_hours(7 * 24);

/// What is left of a user's budgets, on the one web server that answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Remaining {
    pub requests: Option<u32>,
    pub execution: Option<Duration>,
    /// How many calls at once the environment advises.
    pub parallelism: Option<u32>,
}

impl Remaining {
    pub fn read(headers: &HeaderMap) -> Self {
        let figure = |name| thousandths(headers.get(name)?.as_bytes());
        let count = |name| figure(name).and_then(|n| u32::try_from(n / 1000).ok());
        Self {
            requests: count(&REQUESTS_LEFT),
            parallelism: count(&PARALLELISM),
            execution: figure(&SECONDS_LEFT).map(Duration::from_millis),
        }
    }
}

/// The pause that `Retry-After` asks for, kept between a second and a week; five seconds if it is
/// missing or unreadable.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Duration {
    stated_pause(headers, now).unwrap_or(DEFAULT_PAUSE)
}

pub(super) fn stated_pause(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let pauses = headers.get_all(RETRY_AFTER).iter().filter_map(|value| {
        thousandths(value.as_bytes())
            .map(Duration::from_millis)
            .or_else(|| {
                let date = httpdate::parse_http_date(value.to_str().ok()?).ok()?;
                Some(date.duration_since(now).unwrap_or_default())
            })
    });
    pauses.max().map(bounded_pause)
}

pub(super) fn bounded_pause(pause: Duration) -> Duration {
    pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// A number such as `1,200.50`, times a thousand. It saturates, and an overdraft reads as zero.
pub(super) fn thousandths(text: &[u8]) -> Option<u64> {
    let text = text.trim_ascii();
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    unsigned.first().filter(|first| first.is_ascii_digit())?;
    let (whole, fraction) = split_once(unsigned, b'.').unwrap_or((unsigned, b""));
    let whole = whole.iter().filter(|&&byte| byte != b',');
    let value = whole
        .chain(fraction.iter().chain(b"000").take(3))
        .try_fold(0_u64, |sum, &byte| {
            Some(
                sum.saturating_mul(10)
                    .saturating_add(char::from(byte).to_digit(10)?.into()),
            )
        })?;
    Some(if unsigned.len() < text.len() {
        0
    } else {
        value
    })
}
