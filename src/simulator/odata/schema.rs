//! The few columns that have a type. All other tables and columns take anything.

use jiff::Timestamp;
use jiff::civil::Date;
use serde_json::Value;

use super::path::logical_name;
use super::transaction::invalid_payload;
use crate::simulator::message::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Id,
    Text,
    Money,
    Whole,
    Float,
    YesNo(&'static [(i64, &'static str)]),
    Choice(&'static [(i64, &'static str)]),
    Date,
    Instant,
    /// Navigation properties, each with the table that it leads to.
    Lookup(&'static [(&'static str, &'static str)]),
}

pub struct Schema {
    pub columns: &'static [(&'static str, Type)],
    pub read_only: &'static [&'static str],
    pub alternate_key: Option<&'static str>,
}

const ACCOUNT: Schema = Schema {
    columns: &[
        ("accountid", Type::Id),
        ("name", Type::Text),
        ("accountnumber", Type::Text),
        ("description", Type::Text),
        ("revenue", Type::Money),
        ("numberofemployees", Type::Whole),
        (
            "donotemail",
            Type::YesNo(&[(0, "Allow"), (1, "Do Not Allow")]),
        ),
        (
            "industrycode",
            Type::Choice(&[
                (1, "Accounting"),
                (6, "Business Services"),
                (7, "Consulting"),
                (16, "Financial"),
                (20, "Insurance"),
            ]),
        ),
        ("lastusedincampaign", Type::Instant),
        ("createdon", Type::Instant),
    ],
    read_only: &["createdon"],
    alternate_key: Some("accountnumber"),
};

const CONTACT: Schema = Schema {
    columns: &[
        ("contactid", Type::Id),
        ("firstname", Type::Text),
        ("lastname", Type::Text),
        ("employeeid", Type::Text),
        ("birthdate", Type::Date),
        (
            "parentcustomerid",
            Type::Lookup(&[
                ("parentcustomerid_account", "account"),
                ("parentcustomerid_contact", "contact"),
            ]),
        ),
        ("createdon", Type::Instant),
    ],
    read_only: &["createdon"],
    alternate_key: Some("employeeid"),
};

const FREE: Schema = Schema {
    columns: &[],
    read_only: &[],
    alternate_key: None,
};

impl Schema {
    pub fn of(set: &str) -> &'static Self {
        match set {
            "accounts" => &ACCOUNT,
            "contacts" => &CONTACT,
            _ => &FREE,
        }
    }

    /// Each lookup column, with a navigation property of it and the table that this leads to.
    pub fn lookups(&self) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        self.columns.iter().flat_map(|&(column, kind)| {
            let targets = if let Type::Lookup(targets) = kind {
                targets
            } else {
                &[]
            };
            let lookup = move |&(navigation, table)| (column, navigation, table);
            targets.iter().map(lookup)
        })
    }

    fn type_of(&self, name: &str) -> Option<Type> {
        let found = self.columns.iter().find(|(column, _)| *column == name);
        found.map(|&(_, kind)| kind)
    }
}

/// The property that shows where a navigation property leads.
pub fn lookup_property(set: &str, navigation: &str) -> String {
    let declared = Schema::of(set).lookups().find(|it| it.1 == navigation);
    let column = declared.map_or(navigation, |(column, ..)| column);
    format!("_{}_value", column.to_lowercase())
}

/// Refuses a value of the wrong type and, if `is_strict`, a property that the schema lacks.
pub fn check(set: &str, name: &str, value: &Value, is_strict: bool) -> Result<(), Error> {
    let schema = Schema::of(set);
    if let Some(kind) = schema.type_of(name) {
        return kind.check(name, value);
    }
    let is_known = match name.strip_suffix("@odata.bind") {
        Some(navigation) => schema.lookups().any(|it| it.1 == navigation),
        None => name.contains('@'),
    };
    if is_known || !is_strict || schema.columns.is_empty() {
        return Ok(());
    }
    Err(invalid_payload(format!(
        "Invalid property '{name}' was found in entity 'Microsoft.Dynamics.CRM.{}'",
        logical_name(set)
    )))
}

impl Type {
    /// The type of a column that is not declared, going by a value in it.
    pub fn of_value(value: &Value) -> Self {
        match value {
            Value::Bool(_) => Self::YesNo(&[(0, "No"), (1, "Yes")]),
            Value::Number(number) if number.is_f64() => Self::Float,
            Value::Number(_) => Self::Whole,
            _ => Self::Text,
        }
    }

    /// Its `AttributeType`, and its type in OData.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Id => ("Uniqueidentifier", "Guid"),
            Self::Text => ("String", "String"),
            Self::Money => ("Money", "Decimal"),
            Self::Whole => ("Integer", "Int32"),
            Self::Float => ("Double", "Double"),
            Self::YesNo(_) => ("Boolean", "Boolean"),
            Self::Choice(_) => ("Picklist", "Int32"),
            Self::Date => ("DateTime", "Date"),
            Self::Instant => ("DateTime", "DateTimeOffset"),
            Self::Lookup(_) => ("Lookup", "Guid"),
        }
    }

    fn check(self, column: &str, value: &Value) -> Result<(), Error> {
        let text = value.as_str().unwrap_or_default();
        let is_date = || text.len() == 10 && text.parse::<Date>().is_ok();
        let fits = match self {
            _ if value.is_null() => true,
            Self::Id | Self::Text => value.is_string(),
            Self::Money | Self::Float => value.is_number(),
            Self::Whole | Self::Choice(_) => {
                value.as_i64().is_some_and(|it| i32::try_from(it).is_ok())
            }
            Self::YesNo(_) => value.is_boolean(),
            Self::Date => is_date(),
            Self::Instant => is_date() || text.parse::<Timestamp>().is_ok(),
            Self::Lookup(_) => false,
        };
        match self {
            _ if !fits => Err(invalid_payload(format!(
                "Cannot convert the literal {value} of '{column}' to the expected type 'Edm.{}'",
                self.names().1
            ))),
            Self::Choice(choices)
                if !value.is_null() && choices.iter().all(|it| *value != it.0) =>
            {
                let message = format!(
                    "A validation error occurred. The value {value} of '{column}' is outside the valid range."
                );
                Err(Error::new(400, "0x8004431a", message))
            }
            _ => Ok(()),
        }
    }
}
