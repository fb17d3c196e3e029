//! Relationships: `@odata.bind` and `$ref`. A link is kept on the side that it was made from.

use serde_json::{Value, json};
use uuid::Uuid;

use super::path::{Key, Segment};
use super::schema::lookup_property;
use super::tables::{Fields, Row};
use super::transaction::{Transaction, invalid_payload, json_body};
use crate::simulator::message::{Error, Reply, Request};

impl Transaction<'_> {
    /// Sets a lookup from one link or null, or adds an array of links to a collection.
    pub(super) fn bind(
        &mut self,
        set: &str,
        row: &mut Row,
        navigation: &str,
        value: &Value,
    ) -> Result<(), Error> {
        if let Value::Array(links) = value {
            return links
                .iter()
                .try_for_each(|link| self.associate(row, navigation, link));
        }
        row.links.remove(navigation);
        if !value.is_null() {
            self.associate(row, navigation, value)?;
        }
        let target = row.links.get(navigation).and_then(|links| links.first());
        let id = json!(target.map(|(_, id)| id));
        row.fields.insert(lookup_property(set, navigation), id);
        Ok(())
    }

    pub(super) fn reference(
        &mut self,
        set: &str,
        key: &Key,
        navigation: &str,
        other: Option<&Key>,
        request: &Request,
    ) -> Result<Reply, Error> {
        let mut row = self.existing(set, key)?;
        match (request.method.as_str(), other, request.parameter("$id")) {
            ("GET", ..) => return Ok(self.list_references(&row, navigation)),
            ("POST", ..) => self.associate(&mut row, navigation, &self.link_in_body(request)?)?,
            ("PUT", ..) => self.bind(set, &mut row, navigation, &self.link_in_body(request)?)?,
            ("DELETE", Some(Key::Id(id)), _) => disassociate(&mut row, navigation, *id),
            ("DELETE", None, Some(link)) => {
                disassociate(&mut row, navigation, self.target(&link)?.1)
            }
            ("DELETE", None, None) => self.bind(set, &mut row, navigation, &Value::Null)?,
            _ => return Err(Error::bad_request("This use of $ref is not supported.")),
        }
        self.save(set, row, Fields::new())?;
        Ok(Reply::empty(204))
    }

    /// The set and key that a link names.
    pub(super) fn address(&self, link: &str) -> Result<(String, Key), Error> {
        match <[Segment; 1]>::try_from(self.segments(link)?) {
            Ok(
                [
                    Segment {
                        name,
                        key: Some(key),
                    },
                ],
            ) => Ok((name, key)),
            _ => Err(Error::bad_request(format!(
                "The URI '{link}' names no record."
            ))),
        }
    }

    fn target(&mut self, link: &str) -> Result<(String, Uuid), Error> {
        let (set, key) = self.address(link)?;
        let id = self.existing(&set, &key)?.id;
        Ok((set, id))
    }

    fn associate(&mut self, row: &mut Row, navigation: &str, link: &Value) -> Result<(), Error> {
        let link = link
            .as_str()
            .ok_or_else(|| invalid_payload("a link is not text"))?;
        let target = self.target(link)?;
        let links = row.links.entry(navigation.to_owned()).or_default();
        if !links.contains(&target) {
            links.push(target);
        }
        Ok(())
    }

    fn link_in_body(&self, request: &Request) -> Result<Value, Error> {
        let mut body = json_body(request)?;
        if let Some(Value::String(context)) = body.get("@odata.context") {
            self.session.relative(context)?;
        }
        body.remove("@odata.id")
            .ok_or_else(|| invalid_payload("@odata.id is missing"))
    }

    fn list_references(&self, row: &Row, navigation: &str) -> Reply {
        let links = row.links.get(navigation).into_iter().flatten();
        let links = links.map(|(set, id)| json!({ "@odata.id": self.session.link(set, *id) }));
        let body = json!({
            "@odata.context": self.session.context("Collection($ref)"),
            "value": links.collect::<Value>(),
        });
        Reply::odata(200, &body)
    }
}

fn disassociate(row: &mut Row, navigation: &str, id: Uuid) {
    if let Some(links) = row.links.get_mut(navigation) {
        links.retain(|(_, linked)| *linked != id);
    }
}
