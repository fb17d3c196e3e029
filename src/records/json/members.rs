//! Walks through an object that may be too large to hold, such as a page of the Web API.

use std::fmt;
use std::io::{BufReader, Read};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::error::SplitError;
use super::guard::{Guard, READ_AHEAD, Taken};

#[derive(Debug, Clone, Copy)]
pub enum Member<'a> {
    Text(&'a str),
    Flag(bool),
    /// Its items follow, under the same name.
    Array,
    /// JSON, as it was written.
    Item(&'a str),
    Other,
}

/// Calls `each` with the members of the object at the start of `input`, and returns whether the
/// input ends with that object.
pub fn members<E>(
    input: impl Read,
    mut each: impl FnMut(&str, Member) -> Result<(), E>,
) -> Result<bool, SplitError<E>> {
    let taken = Taken::default();
    let input = BufReader::with_capacity(READ_AHEAD, Guard::new(input, u64::MAX, &taken));
    let mut take = |name: &str, member: Member| {
        if let Member::Item(item) = member {
            taken.add(item)?;
        }
        each(name, member).map_err(SplitError::Stopped)
    };
    let mut stopped = None;
    let mut json = serde_json::Deserializer::from_reader(input);
    let walked = json.deserialize_map(Object(&mut |name, member| {
        take(name, member)
            .map_err(|error| stopped = Some(error))
            .is_ok()
    }));
    stopped.map_or(Ok(()), Err)?;
    walked?;
    Ok(json.end().is_ok())
}

/// Returns whether to go on.
type Take<'a> = &'a mut dyn FnMut(&str, Member) -> bool;

struct Object<'a>(Take<'a>);

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(name) = object.next_key::<String>()? {
            let (name, take) = (&*name, &mut *self.0);
            object.next_value_seed(Named { name, take })?;
        }
        Ok(())
    }
}

struct Named<'a> {
    name: &'a str,
    take: Take<'a>,
}

impl Named<'_> {
    fn found<E: de::Error>(&mut self, member: Member) -> Result<(), E> {
        let goes_on = (self.take)(self.name, member);
        goes_on.then_some(()).ok_or_else(|| E::custom("stopped"))
    }
}

impl<'de> DeserializeSeed<'de> for Named<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Named<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        self.found(Member::Array)?;
        while let Some(item) = array.next_element::<Box<RawValue>>()? {
            self.found(Member::Item(item.get()))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, object: A) -> Result<(), A::Error> {
        IgnoredAny.visit_map(object)?;
        self.found(Member::Other)
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.found(Member::Text(text))
    }

    fn visit_bool<E: de::Error>(mut self, flag: bool) -> Result<(), E> {
        self.found(Member::Flag(flag))
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<(), E> {
        self.found(Member::Other)
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.visit_unit()
    }
}
