//! Dates and times as spreadsheets, PowerShell and databases write them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use super::number::is_digits;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DateError {
    #[error("is not a date; write it as 2026-04-30, or with a time as 2026-04-30T14:30:00Z")]
    Invalid,
    #[error(
        "is ambiguous: either number could be the month; add --date-format dmy or --date-format mdy"
    )]
    Ambiguous,
    #[error("is no date in the order that --date-format gives")]
    OtherOrder,
}

/// A date alone is read as its midnight.
pub fn read(text: &str, order: Option<DateOrder>) -> Result<(DateTime, Option<Offset>), DateError> {
    let Some(colon) = text.find(':') else {
        return Ok((date(text, order)?.into(), None));
    };
    let day = text[..colon].trim_end_matches(|it: char| it.is_ascii_digit());
    let (time, offset) = time(&text[day.len()..]).ok_or(DateError::Invalid)?;
    let day = date(day.strip_suffix(['T', 't']).unwrap_or(day), order)?;
    Ok((day.to_datetime(time), offset))
}

fn date(text: &str, order: Option<DateOrder>) -> Result<Date, DateError> {
    let parts = text.split(['-', '/', '.', ',', ' ', '\u{a0}']);
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    let date = match parts[..] {
        [all] if all.len() == 8 && is_digits(all) => civil(&all[..4], &all[4..6], &all[6..]),
        [year, month, day] if year.len() == 4 && is_digits(year) => civil(year, month, day),
        [first, second, year] => {
            let (dmy, mdy) = (civil(year, second, first), civil(year, first, second));
            let names_its_month = !is_digits(first) || !is_digits(second);
            match order {
                _ if names_its_month || dmy == mdy => dmy.or(mdy),
                Some(DateOrder::Dmy) => Some(dmy.ok_or(DateError::OtherOrder)?),
                Some(DateOrder::Mdy) => Some(mdy.ok_or(DateError::OtherOrder)?),
                // Wherever dates are written with points, the day comes first.
                None if text.contains('.') => dmy,
                None if dmy.is_some() && mdy.is_some() => return Err(DateError::Ambiguous),
                None => dmy.or(mdy),
            }
        }
        _ => None,
    };
    date.ok_or(DateError::Invalid)
}

/// A year of two digits could lie in either century, and is refused.
fn civil(year: &str, month: &str, day: &str) -> Option<Date> {
    let year = Some(year).filter(|year| year.len() == 4 && is_digits(year))?;
    let month = two_digits(month).or_else(|| {
        let name = month.to_ascii_lowercase();
        let is_named = |(_, full): &(_, &str)| name.len() >= 3 && full.starts_with(&name);
        (1..).zip(MONTHS).find(is_named).map(|(number, _)| number)
    });
    Date::new(year.parse().ok()?, month?, two_digits(day)?).ok()
}

/// `14:30`, `2:30:15 PM` or `14:30:15.123 +02:00`.
fn time(text: &str) -> Option<(Time, Option<Offset>)> {
    let is_clock = |it: char| it.is_ascii_digit() || ":.".contains(it);
    let (clock, rest) = text.split_at(text.find(|it| !is_clock(it)).unwrap_or(text.len()));
    let (hour, after_hour) = clock.split_once(':')?;
    let (hour, rest) = (two_digits(hour)?, rest.trim().to_ascii_uppercase());
    let (hour, zone) = match rest.split_at_checked(2) {
        Some(("AM", zone)) if hour <= 12 => (hour % 12, zone),
        Some(("PM", zone)) if hour <= 12 => (hour % 12 + 12, zone),
        _ => (hour, &*rest),
    };
    let offset = match zone.trim() {
        "" => None,
        "Z" | "UTC" | "GMT" => Some(Offset::UTC),
        zone => Some(offset(zone)?),
    };
    Some((format!("{hour:02}:{after_hour}").parse().ok()?, offset))
}

/// `+02`, `+0200` or `+02:00`.
fn offset(zone: &str) -> Option<Offset> {
    let (sign, digits) = match zone.split_at_checked(1)? {
        ("+", digits) => (1, digits),
        ("-", digits) => (-1, digits),
        _ => return None,
    };
    let (hours, minutes) = digits.split_once(':').or(digits.split_at_checked(2))?;
    let minutes = match minutes {
        "" => 0,
        _ => two_digits(minutes).filter(|&minutes| minutes < 60)?,
    };
    let minutes = i32::from(two_digits(hours)?) * 60 + i32::from(minutes);
    Offset::from_seconds(sign * minutes * 60).ok()
}

fn two_digits(text: &str) -> Option<i8> {
    (text.len() <= 2 && is_digits(text)).then(|| text.parse().ok())?
}
