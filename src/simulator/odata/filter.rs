//! `$filter`: comparisons, `contains`, `startswith` and `endswith`, under `and`, `or` and `not`.

use std::cmp::Ordering;

use serde_json::Value;
use uuid::Uuid;

use super::ids::IdRank;
use super::path::literal;
use super::tables::Fields;
use crate::simulator::message::Error;

const MAX_DEPTH: u8 = 32;

type Test = fn(&Value, &Value) -> bool;

const OPERATORS: [(&str, Test); 6] = [
    ("eq ", |field, value| {
        compare(field, value).is_some_and(Ordering::is_eq)
    }),
    ("ne ", |field, value| {
        compare(field, value).is_none_or(Ordering::is_ne)
    }),
    ("gt ", |field, value| {
        compare(field, value).is_some_and(Ordering::is_gt)
    }),
    ("ge ", |field, value| {
        compare(field, value).is_some_and(Ordering::is_ge)
    }),
    ("lt ", |field, value| {
        compare(field, value).is_some_and(Ordering::is_lt)
    }),
    ("le ", |field, value| {
        compare(field, value).is_some_and(Ordering::is_le)
    }),
];

const FUNCTIONS: [(&str, Test); 3] = [
    ("contains(", |field, value| {
        folded(field).contains(&folded(value))
    }),
    ("startswith(", |field, value| {
        folded(field).starts_with(&folded(value))
    }),
    ("endswith(", |field, value| {
        folded(field).ends_with(&folded(value))
    }),
];

pub enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Test(String, Test, Value),
}

impl Filter {
    /// No text is the filter that everything passes.
    pub fn parse(text: Option<&str>) -> Result<Self, Error> {
        let Some(text) = text else {
            return Ok(Self::All(Vec::new()));
        };
        let mut parser = Parser { rest: text };
        let filter = parser.any(0).filter(|_| parser.rest.trim().is_empty());
        filter.ok_or_else(|| {
            let position = text.len() - parser.rest.len();
            Error::bad_request(format!("Syntax error at position {position} in '{text}'."))
        })
    }

    pub fn passes(&self, fields: &Fields) -> bool {
        match self {
            Self::Any(filters) => filters.iter().any(|filter| filter.passes(fields)),
            Self::All(filters) => filters.iter().all(|filter| filter.passes(fields)),
            Self::Not(filter) => !filter.passes(fields),
            Self::Test(column, test, value) => {
                test(fields.get(column).unwrap_or(&Value::Null), value)
            }
        }
    }

    /// The first and last id that can pass, so that a page need not look at every row.
    pub fn id_bounds(&self, id_column: &str) -> (IdRank, IdRank) {
        let all = (IdRank::FIRST, IdRank::LAST);
        match self {
            Self::Any(filters) if filters.len() == 1 => filters[0].id_bounds(id_column),
            Self::All(filters) => {
                let each = filters.iter().map(|filter| filter.id_bounds(id_column));
                each.fold(all, |one, other| (one.0.max(other.0), one.1.min(other.1)))
            }
            Self::Test(column, test, value) if column == id_column => {
                let passes = |id: Uuid| test(&id.to_string().into(), value);
                match (
                    IdRank::of_value(value),
                    passes(Uuid::nil()),
                    passes(Uuid::max()),
                ) {
                    (Some(id), false, true) => (id, IdRank::LAST),
                    (Some(id), true, false) => (IdRank::FIRST, id),
                    _ => all,
                }
            }
            _ => all,
        }
    }
}

/// Values of different types have no order.
pub fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Null, Value::Null) => Some(Ordering::Equal),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        (Value::String(_), Value::String(_)) => {
            Some(match (IdRank::of_value(left), IdRank::of_value(right)) {
                (None, None) => folded(left).cmp(&folded(right)),
                (left, right) => left.cmp(&right),
            })
        }
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

fn folded(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_lowercase()
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn any(&mut self, depth: u8) -> Option<Filter> {
        self.list("or ", |parser| parser.all(depth))
            .map(Filter::Any)
    }

    fn all(&mut self, depth: u8) -> Option<Filter> {
        self.list("and ", |parser| parser.term(depth))
            .map(Filter::All)
    }

    fn list(
        &mut self,
        joint: &str,
        item: impl Fn(&mut Self) -> Option<Filter>,
    ) -> Option<Vec<Filter>> {
        let mut items = vec![item(self)?];
        while self.take(joint) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn term(&mut self, depth: u8) -> Option<Filter> {
        if depth > MAX_DEPTH {
            None
        } else if self.take("not ") {
            Some(Filter::Not(Box::new(self.term(depth + 1)?)))
        } else if self.take("(") {
            self.any(depth + 1).filter(|_| self.take(")"))
        } else if let Some(test) = self.one_of(&FUNCTIONS) {
            let column = self.column(',')?;
            let value = self.value()?;
            self.take(")").then_some(Filter::Test(column, test, value))
        } else {
            let column = self.column(' ')?;
            Some(Filter::Test(
                column,
                self.one_of(&OPERATORS)?,
                self.value()?,
            ))
        }
    }

    fn take(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn one_of(&mut self, tests: &[(&str, Test)]) -> Option<Test> {
        let found = tests.iter().find(|(token, _)| self.take(token));
        found.map(|(_, test)| *test)
    }

    fn column(&mut self, end: char) -> Option<String> {
        let column;
        (column, self.rest) = self.rest.trim_start().split_once(end)?;
        Some(column.trim_end().to_owned())
    }

    fn value(&mut self) -> Option<Value> {
        let value;
        (value, self.rest) = literal(self.rest.trim_start())?;
        Some(value)
    }
}
