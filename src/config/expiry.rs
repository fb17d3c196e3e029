//! When the secrets and certificates end.

use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::document::{Field, Mistake};

const WARN_AHEAD: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Debug)]
pub struct Expiry {
    /// The pool and the credential, or `None` for the listener's certificate.
    pub of: Option<(Arc<str>, Arc<str>)>,
    pub at: Timestamp,
}

impl Expiry {
    pub fn is_past(&self) -> bool {
        self.at <= Timestamp::now()
    }

    /// What to tell an operator, from 30 days before.
    pub fn warning(&self) -> Option<String> {
        let left = Timestamp::now().duration_until(self.at);
        let what = match &self.of {
            Some((pool, name)) => format!("The secret or certificate of {name} in pool {pool}"),
            None => "The listener's certificate".into(),
        };
        let date = self.at.strftime("%F");
        let when = match left.as_hours() / 24 {
            _ if self.is_past() => format!("expired on {date}"),
            0 => format!("expires on {date}, within a day"),
            1 => format!("expires on {date}, in 1 day"),
            days => format!("expires on {date}, in {days} days"),
        };
        (left <= WARN_AHEAD).then(|| format!("{what} {when}. Replace it."))
    }
}

/// A date counts from its start in UTC, which errs on the early side.
pub(super) fn read(field: &Field) -> Result<Timestamp, Mistake> {
    let text = field.date_text().unwrap_or_default();
    let start = |date: Date| TimeZone::UTC.to_timestamp(date.into());
    let at = text.parse().or_else(|_| text.parse().and_then(start));
    at.map_err(|_| field.must_be("a date with the year first, such as 2027-12-31"))
}

pub(super) fn of_certificate(der: &[u8]) -> Option<Timestamp> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let seconds = certificate.validity().not_after.timestamp();
    Timestamp::from_second(seconds).ok()
}
