//! Create, retrieve, upsert and delete, with their conditions.

use serde_json::{Value, json};
use uuid::Uuid;

use super::FAILING_VALUE;
use super::path::{Key, id_column, logical_name};
use super::query::Shape;
use super::schema;
use super::tables::{Fields, FileForm, Row};
use super::transaction::{Transaction, invalid_payload, json_body};
use crate::simulator::message::{Error, Reply, Request};

const CREATED_BY: &str = "_createdby_value";

/// `If-Match` and `If-None-Match`.
#[derive(Clone, Copy, Default)]
pub struct Conditions<'a> {
    must_match: Option<&'a str>,
    must_be_new: bool,
}

impl<'a> Conditions<'a> {
    pub const MUST_EXIST: Self = Self {
        must_match: Some("*"),
        must_be_new: false,
    };

    fn of(request: &'a Request) -> Self {
        Self {
            must_match: request.header("if-match"),
            must_be_new: request.header("if-none-match") == Some("*"),
        }
    }

    fn check(self, existing: &Row) -> Result<(), Error> {
        match self.must_match {
            _ if self.must_be_new => Err(duplicate()),
            Some(etag) if etag != "*" && etag != existing.etag() => Err(Error::new(
                412,
                "0x80060882",
                "The version of the existing record doesn't match the RowVersion property provided.",
            )),
            _ => Ok(()),
        }
    }
}

impl Transaction<'_> {
    pub(super) fn post(&mut self, set: &str, request: &Request) -> Result<Reply, Error> {
        let id = self.create(set, json_body(request)?)?;
        self.written(set, id, 201, request)
    }

    pub(super) fn patch(
        &mut self,
        set: &str,
        key: &Key,
        request: &Request,
    ) -> Result<Reply, Error> {
        let status = if self.tables.find(set, key).is_some() {
            200
        } else {
            201
        };
        let id = self.upsert(set, key, json_body(request)?, Conditions::of(request))?;
        self.written(set, id, status, request)
    }

    pub(super) fn retrieve(
        &mut self,
        set: &str,
        key: &Key,
        request: &Request,
    ) -> Result<Reply, Error> {
        let row = self.existing(set, key)?;
        if request.header("if-none-match") == Some(&row.etag()) {
            return Ok(Reply::empty(304));
        }
        self.entity(set, &row, 200, request)
    }

    pub(super) fn delete(
        &mut self,
        set: &str,
        key: &Key,
        request: &Request,
    ) -> Result<Reply, Error> {
        let row = self.existing(set, key)?;
        Conditions::of(request).check(&row)?;
        self.tables.remove(set, row.id);
        Ok(Reply::empty(204))
    }

    pub(super) fn read_column(
        &mut self,
        set: &str,
        key: &Key,
        column: &str,
        request: &Request,
    ) -> Result<Reply, Error> {
        let row = self.existing(set, key)?;
        if row.files.contains_key(column) {
            return self.download(set, key, column, FileForm::Base64, request);
        }
        let value = if row.links.contains_key(column) {
            json!(self.related(&row, column, &Shape::of(request)?))
        } else {
            row.field(column).clone()
        };
        if value.is_null() {
            return Ok(Reply::empty(204));
        }
        let context = self.session.context(&format!("{set}({})/{column}", row.id));
        Ok(Reply::odata(
            200,
            &json!({ "@odata.context": context, "value": value }),
        ))
    }

    /// A PUT sets the column, and a DELETE clears it.
    pub(super) fn write_column(
        &mut self,
        set: &str,
        key: &Key,
        column: &str,
        request: &Request,
    ) -> Result<Reply, Error> {
        let value = match request.method.as_str() {
            "PUT" => json_body(request)?.remove("value").unwrap_or_default(),
            _ => Value::Null,
        };
        let mut row = self.existing(set, key)?;
        row.files.remove(column);
        self.save(set, row, Fields::from_iter([(column.to_owned(), value)]))?;
        Ok(Reply::empty(204))
    }

    /// A copy of the row, to read or to change and save.
    pub(super) fn existing(&mut self, set: &str, key: &Key) -> Result<Row, Error> {
        let row = self.tables.find(set, key).cloned();
        row.ok_or_else(|| missing(set, key))
    }

    pub(super) fn create(&mut self, set: &str, fields: Fields) -> Result<Uuid, Error> {
        let id = given_id(set, &fields)?.unwrap_or_else(Uuid::new_v4);
        self.insert(set, id, fields)
    }

    pub(super) fn upsert(
        &mut self,
        set: &str,
        key: &Key,
        mut fields: Fields,
        conditions: Conditions,
    ) -> Result<Uuid, Error> {
        match (self.tables.find(set, key).cloned(), key) {
            (Some(row), _) => {
                conditions.check(&row)?;
                self.save(set, row, fields)
            }
            (None, _) if conditions.must_match.is_some() => Err(missing(set, key)),
            (None, Key::Id(id)) => self.insert(set, *id, fields),
            (None, Key::Alternate(values)) => {
                for (column, value) in values {
                    fields.entry(column).or_insert_with(|| value.clone());
                }
                self.create(set, fields)
            }
        }
    }

    fn insert(&mut self, set: &str, id: Uuid, mut fields: Fields) -> Result<Uuid, Error> {
        if self.tables.get(set, id).is_some() {
            return Err(duplicate());
        }
        let creator = self.session.acting_as.unwrap_or(self.session.user.id);
        let mut row = Row::new(set, id);
        fields.remove(CREATED_BY);
        row.fields
            .insert(CREATED_BY.to_owned(), creator.to_string().into());
        self.save(set, row, fields)
    }

    pub(super) fn save(&mut self, set: &str, mut row: Row, fields: Fields) -> Result<Uuid, Error> {
        let (id, id_column) = (row.id, id_column(set));
        for (name, value) in fields {
            if value == FAILING_VALUE {
                let message = format!("A plug-in refused the value of '{name}'.");
                return Err(Error::new(400, "0x80040265", message));
            }
            schema::check(set, &name, &value, self.session.settings.strict_columns)?;
            if let Some(navigation) = name.strip_suffix("@odata.bind") {
                self.bind(set, &mut row, navigation, &value)?;
            } else if !name.contains('@') && name != id_column {
                row.fields.insert(name, value);
            }
        }
        if self.session.settings.discard_rows && self.tables.get(set, id).is_none() {
            self.tables.discard(set);
        } else {
            self.tables.put(set, row);
        }
        Ok(id)
    }

    /// `status` applies if the caller asked for the record back.
    fn written(&self, set: &str, id: Uuid, status: u16, request: &Request) -> Result<Reply, Error> {
        let link = self.session.link(set, id);
        let reply = match self.tables.get(set, id) {
            Some(row) if request.preference("return") == Some("representation") => self
                .entity(set, row, status, request)?
                .with("preference-applied", "return=representation"),
            _ => Reply::empty(204).with("odata-entityid", &link),
        };
        Ok(reply.with("location", link))
    }

    fn entity(&self, set: &str, row: &Row, status: u16, request: &Request) -> Result<Reply, Error> {
        let mut entity = self.present(set, row, &Shape::of(request)?);
        let context = self.session.context(&format!("{set}/$entity"));
        entity.insert("@odata.context".to_owned(), context.into());
        Ok(Reply::odata(status, &entity).with("etag", row.etag()))
    }
}

pub fn given_id(set: &str, fields: &Fields) -> Result<Option<Uuid>, Error> {
    let given = fields.get(&id_column(set)).filter(|id| !id.is_null());
    let id = given.map(|id| id.as_str().unwrap_or_default().parse());
    id.transpose()
        .map_err(|_| invalid_payload("the id is not a GUID"))
}

fn duplicate() -> Error {
    Error::new(
        412,
        "0x80040237",
        "A record with matching key values already exists.",
    )
}

fn missing(set: &str, key: &Key) -> Error {
    let table = logical_name(set);
    match key {
        Key::Id(id) => {
            let message = format!("Entity '{table}' With Id = {id} Does Not Exist");
            Error::new(404, "0x80040217", message)
        }
        Key::Alternate(_) => {
            let message =
                format!("A record with the specified key values does not exist in {table} entity");
            Error::new(404, "0x80060891", message)
        }
    }
}
