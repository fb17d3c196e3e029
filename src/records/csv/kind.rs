//! What a cell means, given the type of its column. Its look never decides that.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use uuid::Uuid;

use super::date::{self, DateError, DateOrder};
use super::number::{self, DecimalMark, NumberError};

/// Beside the plain words, those that Excel writes in its most used languages.
const YES: &str = "true yes y t 1 wahr ja vrai oui verdadero sí vero waar";
const NO: &str = "false no n f 0 falsch nein faux non falso onwaar nee";

#[derive(Debug, Clone)]
pub enum Kind {
    Text,
    Id,
    Whole,
    Decimal,
    Money,
    Float,
    /// The labels are those of 1 and 0.
    YesNo(Choices),
    Choice(Choices),
    ManyChoices(Choices),
    Date,
    /// Shown alike in every time zone.
    WallTime,
    Instant,
}

/// Each value with its label, once for each language. If there are none, any value is taken.
#[derive(Debug, Clone, Default)]
pub struct Choices(pub Vec<(i64, String)>);

/// How a file writes its values, as far as that is known.
#[derive(Debug, Clone, Default)]
pub struct Notation {
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    pub time_zone: Option<TimeZone>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Text(Cow<'a, str>),
    /// An id or a date: a string in JSON, but without quotes in a URL.
    Formatted(String),
    /// A number, `true` or `false`.
    Literal(String),
}

/// Each message follows the cell's value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CellError {
    #[error(transparent)]
    Number(#[from] NumberError),
    #[error(transparent)]
    Date(#[from] DateError),
    #[error("is not a whole number that the column can hold")]
    NotWhole,
    #[error("has lost digits in the spreadsheet; format the column as a number, and save again")]
    Rounded,
    #[error("is not an id such as 0a1b2c3d-0000-4000-8000-00000000000f")]
    NotId,
    #[error("is neither yes nor no; write one of those")]
    NotYesNo,
    #[error("is none of the column's choices; write a number or a label of: {0}")]
    NoSuchChoice(String),
    #[error(
        "could be more than one of the column's choices; write the number or label that only one has"
    )]
    AmbiguousChoice,
    #[error("has a time of day, but the column holds only a date; remove the time")]
    HasTime,
    #[error(
        "has no time zone, which the column needs; write it as 2026-04-30T14:30:00Z or with +02:00, or add --time-zone, as in --time-zone Europe/Berlin"
    )]
    NoZone,
    #[error(
        "is skipped or repeated when the clocks change; write it with its offset, such as +02:00"
    )]
    ClockChange,
}

impl Kind {
    pub fn is_number(&self) -> bool {
        matches!(
            self,
            Self::Whole | Self::Decimal | Self::Money | Self::Float
        )
    }

    pub fn read<'a>(&self, cell: &'a str, notation: &Notation) -> Result<Cell<'a>, CellError> {
        let (text, mark) = (cell.trim(), notation.decimal_mark);
        Ok(match self {
            Self::Text => Cell::Text(cell.into()),
            Self::Id => {
                let id = Uuid::try_parse(text).map_err(|_| CellError::NotId)?;
                Cell::Formatted(id.to_string())
            }
            Self::Whole => Cell::Literal(whole(text, mark)?.to_string()),
            Self::Decimal => Cell::Literal(exact(text, mark)?),
            Self::Money => Cell::Literal(exact(&number::without_currency(text), mark)?),
            Self::Float => Cell::Literal(number::to_json(text, mark)?),
            Self::YesNo(labels) => Cell::Literal(yes_or_no(text, labels)?.to_string()),
            Self::Choice(choices) => Cell::Literal(choices.read(text)?.to_string()),
            Self::ManyChoices(choices) => Cell::Text(choices.read_many(text)?.into()),
            Self::Date => match date::read(text, notation.date_order)? {
                (at, _) if at.time() == Time::midnight() => Cell::Formatted(at.date().to_string()),
                _ => return Err(CellError::HasTime),
            },
            // The service wants a zone here too, and ignores it.
            Self::WallTime => {
                Cell::Formatted(format!("{}Z", date::read(text, notation.date_order)?.0))
            }
            Self::Instant => Cell::Formatted(instant(text, notation)?.to_string()),
        })
    }
}

/// A spreadsheet saves a long number as it shows it, `1.23457E+11`, so digits must reach the units.
fn exact(text: &str, mark: Option<DecimalMark>) -> Result<String, CellError> {
    let json = number::to_json(text, mark)?;
    let Some((mantissa, exponent)) = json.split_once('e').filter(|_| !json.contains("e-")) else {
        return Ok(json);
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shifted = exponent
        .parse()
        .ok()
        .and_then(|by| fraction.split_at_checked(by));
    let (units, fraction) = shifted.ok_or(CellError::Rounded)?;
    let point = if fraction.is_empty() { "" } else { "." };
    Ok(number::to_json(
        &format!("{whole}{units}{point}{fraction}"),
        Some(DecimalMark::Point),
    )?)
}

fn whole(text: &str, mark: Option<DecimalMark>) -> Result<i64, CellError> {
    let json = exact(text, mark)?;
    let (whole, fraction) = json.split_once('.').unwrap_or((&json, ""));
    let is_whole = fraction.bytes().all(|digit| digit == b'0');
    let number = whole.parse().ok().filter(|_| is_whole);
    number.ok_or(CellError::NotWhole)
}

fn instant(text: &str, notation: &Notation) -> Result<Timestamp, CellError> {
    let (at, offset) = date::read(text, notation.date_order)?;
    match (offset, &notation.time_zone) {
        (Some(offset), _) => Ok(offset.to_timestamp(at).map_err(|_| DateError::Invalid)?),
        (None, Some(zone)) => {
            let instant = zone.to_ambiguous_timestamp(at).unambiguous();
            instant.map_err(|_| CellError::ClockChange)
        }
        (None, None) => Err(CellError::NoZone),
    }
}

fn yes_or_no(text: &str, labels: &Choices) -> Result<bool, CellError> {
    let is_in = |words: &str| words.split(' ').any(|word| is_same_word(word, text));
    let by_word = [(YES, 1), (NO, 0)].into_iter();
    let by_word = by_word.filter_map(|(words, value)| is_in(words).then_some(value));
    let value = only(by_word.chain(labels.labelled(text)))?;
    value.map(|value| value != 0).ok_or(CellError::NotYesNo)
}

impl Choices {
    fn read(&self, text: &str) -> Result<i64, CellError> {
        let exists = |value: &i64| self.0.is_empty() || self.0.iter().any(|(it, _)| it == value);
        let by_number = whole(text, None).ok().filter(exists);
        only(self.labelled(text).chain(by_number))?.ok_or_else(|| {
            let shown = self.0.iter().take(8);
            let shown = shown.map(|(value, label)| format!("{value} {label:?}"));
            let rest = self.0.get(8).map(|_| "…".to_owned());
            CellError::NoSuchChoice(shown.chain(rest).collect::<Vec<_>>().join(", "))
        })
    }

    /// The service's exports put semicolons between labels, and commas between numbers.
    fn read_many(&self, text: &str) -> Result<String, CellError> {
        let mut values = Vec::new();
        for part in text.split(';').map(str::trim) {
            let is_one_label = self.labelled(part).next().is_some();
            for choice in part.split(|it| it == ',' && !is_one_label) {
                values.push(self.read(choice.trim())?.to_string());
            }
        }
        Ok(values.join(","))
    }

    fn labelled(&self, text: &str) -> impl Iterator<Item = i64> {
        let choices = self.0.iter();
        choices.filter_map(move |(value, label)| is_same_word(label, text).then_some(*value))
    }
}

/// The one value that all the readings agree on.
fn only(mut readings: impl Iterator<Item = i64>) -> Result<Option<i64>, CellError> {
    let first = readings.next();
    match readings.all(|other| Some(other) == first) {
        true => Ok(first),
        false => Err(CellError::AmbiguousChoice),
    }
}

fn is_same_word(one: &str, other: &str) -> bool {
    if one.is_ascii() && other.is_ascii() {
        one.eq_ignore_ascii_case(other)
    } else {
        one.to_lowercase() == other.to_lowercase()
    }
}
