//! What the environment says about itself: as much as client libraries and set-up checks ask.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::filter::Filter;
use super::path::{Key, id_column, literal, logical_name, set_name};
use super::transaction::Transaction;
use crate::simulator::entra::stable_id;
use crate::simulator::message::{Error, Reply, Request};

impl Transaction<'_> {
    pub(super) fn who_am_i(&self) -> Reply {
        let body = json!({
            "@odata.context": self.session.context("Microsoft.Dynamics.CRM.WhoAmIResponse"),
            "BusinessUnitId": stable_id("business unit", "root"),
            "UserId": self.session.user.id,
            "OrganizationId": stable_id("organization", "simulated"),
        });
        Reply::odata(200, &body)
    }

    /// `systemusers(<own id>)`, or its roles.
    pub(super) fn own_user(&self, rest: &[(&str, Option<&Key>)]) -> Result<Reply, Error> {
        let user = self.session.user;
        let role = |name: &String| json!({ "roleid": stable_id("role", name), "name": name });
        let roles = user.roles.iter().map(role);
        match rest {
            [] => {
                let body = json!({
                    "@odata.context": self.session.context("systemusers/$entity"),
                    "systemuserid": user.id,
                    "fullname": user.name,
                    "systemuserroles_association": roles.collect::<Value>(),
                });
                Ok(Reply::odata(200, &body))
            }
            [("systemuserroles_association", None)] => Ok(self.collection("roles", roles)),
            [(other, _), ..] => Err(Error::unknown_segment(other)),
        }
    }

    pub(super) fn service_document(&self) -> Reply {
        let entry = |set| json!({ "name": set, "kind": "EntitySet", "url": set });
        self.collection("", self.known_sets().into_iter().map(entry))
    }

    /// `EntityDefinitions`. A table that is asked for by name exists, and has no option sets,
    /// relationships or declared keys.
    pub(super) fn definitions(
        &self,
        key: Option<&Key>,
        rest: &[(&str, Option<&Key>)],
        request: &Request,
    ) -> Result<Reply, Error> {
        let Some(key) = key else {
            let text = request.parameter("$filter");
            let filter = Filter::parse(text.as_deref())?;
            let named = text
                .as_deref()
                .and_then(|text| literal(text.strip_prefix("LogicalName eq ")?));
            let mut sets = self.known_sets();
            sets.extend(named.and_then(|(name, _)| name.as_str().map(set_name)));
            let definitions = sets.iter().map(|set| self.definition(set));
            let passes = |definition: &Value| {
                definition
                    .as_object()
                    .is_some_and(|fields| filter.passes(fields))
            };
            return Ok(self.collection("EntityDefinitions", definitions.filter(passes)));
        };
        let set = match key {
            Key::Id(id) => self
                .known_sets()
                .into_iter()
                .find(|set| stable_id("table", set) == *id),
            Key::Alternate(values) => values
                .get("LogicalName")
                .and_then(Value::as_str)
                .map(set_name),
        };
        let set = set.ok_or_else(|| Error::unknown_segment("EntityDefinitions"))?;
        Ok(match rest {
            [] => Reply::odata(200, &self.definition(&set)),
            [("Attributes", None)] => {
                let attribute = |name| json!({ "LogicalName": name, "SchemaName": name });
                self.collection("Attributes", self.columns(&set).into_keys().map(attribute))
            }
            [(name, _), ..] => self.collection(name, []),
        })
    }

    /// `$metadata`, with the columns that each table's first rows have.
    pub(super) fn schema(&self) -> Reply {
        let (mut types, mut sets) = (String::new(), String::new());
        for set in self.known_sets() {
            let (table, id) = (logical_name(&set), id_column(&set));
            types +=
                &format!(r#"<EntityType Name="{table}"><Key><PropertyRef Name="{id}"/></Key>"#);
            for (column, kind) in self.columns(&set) {
                types += &format!(r#"<Property Name="{column}" Type="Edm.{kind}"/>"#);
            }
            types += "</EntityType>";
            sets += &format!(
                r#"<EntitySet Name="{set}" EntityType="Microsoft.Dynamics.CRM.{table}"/>"#
            );
        }
        let document = format!(
            r#"<?xml version="1.0" encoding="utf-8"?>
<edmx:Edmx Version="4.0" xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx"><edmx:DataServices>
<Schema Namespace="Microsoft.Dynamics.CRM" xmlns="http://docs.oasis-open.org/odata/ns/edm">
{types}<EntityContainer Name="System">{sets}</EntityContainer>
</Schema></edmx:DataServices></edmx:Edmx>"#
        );
        Reply::new(200, "application/xml", document)
    }

    fn definition(&self, set: &str) -> Value {
        json!({
            "MetadataId": stable_id("table", set),
            "LogicalName": logical_name(set),
            "SchemaName": logical_name(set),
            "EntitySetName": set,
            "PrimaryIdAttribute": id_column(set),
            "PrimaryNameAttribute": "name",
            "PrimaryImageAttribute": null,
            "IsPrivate": false,
            "TableType": if self.is_elastic(set) { "Elastic" } else { "Standard" },
        })
    }

    fn known_sets(&self) -> BTreeSet<String> {
        let standard = ["accounts", "contacts"].map(String::from);
        self.tables.sizes().into_keys().chain(standard).collect()
    }

    /// Names with their Edm types.
    fn columns(&self, set: &str) -> BTreeMap<String, &'static str> {
        let fields = self
            .tables
            .scan(set, 0)
            .take(100)
            .flat_map(|(_, row)| &row.fields);
        let is_identifier = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let typed = fields
            .filter(|(name, _)| is_identifier(name))
            .map(|(name, value)| {
                let kind = match value {
                    Value::Bool(_) => "Boolean",
                    Value::Number(number) if number.is_f64() => "Double",
                    Value::Number(_) => "Int64",
                    _ => "String",
                };
                (name.clone(), kind)
            });
        typed
            .chain([("name".to_owned(), "String"), (id_column(set), "Guid")])
            .collect()
    }

    fn collection(&self, name: &str, items: impl IntoIterator<Item = Value>) -> Reply {
        let value = Value::from_iter(items);
        Reply::odata(
            200,
            &json!({ "@odata.context": self.session.context(name), "value": value }),
        )
    }
}
