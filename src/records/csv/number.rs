//! Numbers as spreadsheets show them, turned into JSON with every digit kept.

const GROUP_MARKS: [char; 7] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '’'];
const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '¥', '₹'];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    #[error("is not a number; write it as 1234.5")]
    Invalid,
    #[error(
        "is ambiguous, and the file does not show its decimal mark; add --decimal-mark point or --decimal-mark comma"
    )]
    Ambiguous,
}

/// The decimal marks that a file's numbers can only be read with.
#[derive(Default)]
pub struct ShownMarks {
    point: bool,
    comma: bool,
}

impl ShownMarks {
    pub fn note(&mut self, cell: &str) {
        if cell.contains(['.', ',']) {
            let [point, comma] = readings(&without_currency(cell)).map(|it| it.is_some());
            self.point |= point && !comma;
            self.comma |= comma && !point;
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.point && !self.comma
    }

    pub fn only(&self) -> Option<DecimalMark> {
        match (self.point, self.comma) {
            (true, false) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

pub fn to_json(text: &str, mark: Option<DecimalMark>) -> Result<String, NumberError> {
    let number = match mark {
        Some(mark) => read(text, mark),
        None => match readings(text) {
            [Some(point), Some(comma)] if point != comma => return Err(NumberError::Ambiguous),
            [point, comma] => point.or(comma),
        },
    };
    number.ok_or(NumberError::Invalid)
}

pub fn without_currency(text: &str) -> String {
    text.replacen(CURRENCY_SIGNS, "", 1)
}

fn readings(text: &str) -> [Option<String>; 2] {
    [DecimalMark::Point, DecimalMark::Comma].map(|mark| read(text, mark))
}

fn read(text: &str, mark: DecimalMark) -> Option<String> {
    let (sign, unsigned) = split_sign(text.trim());
    let (digits, exponent) = split_at(unsigned.trim(), &['e', 'E']);
    let (whole, fraction) = match mark {
        DecimalMark::Point => split_at(digits, &['.']),
        DecimalMark::Comma => split_at(digits, &[',']),
    };
    let is_grouped = whole.contains(GROUP_MARKS);
    let is_sound = match is_grouped {
        true => exponent.is_none() && has_sound_groups(whole),
        false => is_digits(whole) || (whole.is_empty() && fraction.is_some()),
    } && fraction.is_none_or(is_digits)
        && exponent.is_none_or(|it| is_digits(it.strip_prefix(['+', '-']).unwrap_or(it)));
    is_sound.then(|| {
        let mut json = String::from(sign);
        match whole.trim_start_matches('0') {
            "" => json.push('0'),
            whole => json.extend(whole.split(GROUP_MARKS)),
        }
        json.extend(fraction.into_iter().flat_map(|it| [".", it]));
        json.extend(exponent.into_iter().flat_map(|it| ["e", it]));
        json
    })
}

/// Accountants put a negative number in brackets, and SAP puts the minus last.
fn split_sign(text: &str) -> (&'static str, &str) {
    let negated = text
        .strip_prefix(['-', '−'])
        .or_else(|| text.strip_suffix('-'))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    match negated {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    }
}

fn split_at<'a>(text: &'a str, marks: &[char]) -> (&'a str, Option<&'a str>) {
    let halves = text.split_once(marks);
    halves.map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Groups of three digits or, as in India, of two before the last.
fn has_sound_groups(whole: &str) -> bool {
    let mark = whole.matches(GROUP_MARKS).next().unwrap_or_default();
    let groups: Vec<_> = whole.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else {
        return false;
    };
    let size = middle.first().map_or(3, |group| group.len());
    groups.iter().all(|group| is_digits(group))
        && !first.starts_with('0')
        && (2..=3).contains(&size)
        && first.len() <= size
        && middle.iter().all(|group| group.len() == size)
        && last.len() == 3
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
