//! The fields of a row, in their order and with their values as they were written.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use uuid::Uuid;

pub struct Row<'a>(pub Vec<(Text<'a>, &'a RawValue)>);

/// A JSON string, copied only if it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub fn id_of(row: &str, id_column: &str) -> Option<Uuid> {
    let Row(fields) = serde_json::from_str(row).ok()?;
    let (_, id) = fields.iter().find(|(name, _)| name.0 == id_column)?;
    serde_json::from_str(id.get()).ok()
}

impl<'de> Deserialize<'de> for Row<'de> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Row(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Row<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a row with columns")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(field) = object.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
