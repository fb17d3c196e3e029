//! `EntityDefinitions`: tables, with their columns, lookups and keys.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::filter::Filter;
use super::path::{Key, id_column, literal, logical_name, set_name};
use super::schema::{Schema, Type};
use super::transaction::Transaction;
use crate::simulator::entra::stable_id;
use crate::simulator::message::{Error, Reply, Request};

impl Transaction<'_> {
    /// A table that is asked for by name exists.
    pub(super) fn definitions(
        &self,
        key: Option<&Key>,
        rest: &[(&str, Option<&Key>)],
        request: &Request,
    ) -> Result<Reply, Error> {
        let Some(key) = key else {
            return self.all_definitions(request.parameter("$filter").as_deref());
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
        let schema = Schema::of(&set);
        let attributes = || {
            let columns = self.columns(&set).into_iter();
            columns.map(|(name, kind)| attribute(schema, &name, kind))
        };
        Ok(match rest {
            [] => Reply::odata(200, &self.definition(&set)),
            [("Attributes", None)] => self.collection("Attributes", attributes()),
            [("Attributes", None), (cast, None)] => {
                let is_cast = |it: &Value| it["@odata.type"] == format!("#{cast}");
                self.collection("Attributes", attributes().filter(is_cast))
            }
            [(name @ "ManyToOneRelationships", None)] => {
                let relationship = |(column, navigation, table)| {
                    json!({
                        "ReferencingAttribute": column,
                        "ReferencingEntityNavigationPropertyName": navigation,
                        "ReferencedEntity": table,
                    })
                };
                self.collection(name, schema.lookups().map(relationship))
            }
            [("Keys", None)] => {
                let key = |column| json!({ "KeyAttributes": [column] });
                self.collection("Keys", schema.alternate_key.map(key))
            }
            [(name, _), ..] => self.collection(name, []),
        })
    }

    fn all_definitions(&self, filter: Option<&str>) -> Result<Reply, Error> {
        let named = |prefix| {
            let (name, _) = literal(filter?.strip_prefix(prefix)?)?;
            name.as_str().map(str::to_owned)
        };
        let mut sets = self.known_sets();
        sets.extend(named("LogicalName eq ").map(|name| set_name(&name)));
        sets.extend(named("EntitySetName eq "));
        let filter = Filter::parse(filter)?;
        let passes =
            |definition: &Value| definition.as_object().is_some_and(|it| filter.passes(it));
        let definitions = sets.iter().map(|set| self.definition(set));
        Ok(self.collection("EntityDefinitions", definitions.filter(passes)))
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
            "ChangeTrackingEnabled": true,
            "TableType": if self.is_elastic(set) { "Elastic" } else { "Standard" },
        })
    }

    pub(super) fn known_sets(&self) -> BTreeSet<String> {
        let standard = ["accounts", "contacts"].map(String::from);
        self.tables.sizes().into_keys().chain(standard).collect()
    }

    /// The declared columns, and those that the table's first rows have.
    pub(super) fn columns(&self, set: &str) -> BTreeMap<String, Type> {
        let rows = self.tables.scan(set, 0).take(100);
        let is_identifier = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let found = rows
            .flat_map(|(_, row)| &row.fields)
            .filter(|(name, _)| is_identifier(name))
            .map(|(name, value)| (name.clone(), Type::of_value(value)));
        let declared = Schema::of(set).columns.iter();
        found
            .chain([("name".to_owned(), Type::Text), (id_column(set), Type::Id)])
            .chain(declared.map(|&(name, kind)| (name.to_owned(), kind)))
            .collect()
    }
}

fn attribute(schema: &Schema, name: &str, kind: Type) -> Value {
    let (type_name, is_writable) = (kind.names().0, !schema.read_only.contains(&name));
    let class = if kind == Type::Id { "" } else { type_name };
    let mut attribute = json!({
        "@odata.type": format!("#Microsoft.Dynamics.CRM.{class}AttributeMetadata"),
        "LogicalName": name,
        "SchemaName": name,
        "AttributeType": type_name,
        "AttributeTypeName": { "Value": format!("{type_name}Type") },
        "IsValidForCreate": is_writable,
        "IsValidForUpdate": is_writable && kind != Type::Id,
    });
    let option = |&(value, label): &(i64, &str)| {
        let label = json!({ "Label": label, "LanguageCode": 1033 });
        json!({ "Value": value, "Label": { "LocalizedLabels": [label], "UserLocalizedLabel": label } })
    };
    match kind {
        Type::Choice(choices) => {
            attribute["OptionSet"] =
                json!({ "Options": Value::from_iter(choices.iter().map(option)) });
        }
        Type::YesNo([no, yes]) => {
            attribute["OptionSet"] =
                json!({ "FalseOption": option(no), "TrueOption": option(yes) });
        }
        Type::Date => {
            attribute["Format"] = "DateOnly".into();
            attribute["DateTimeBehavior"] = json!({ "Value": "DateOnly" });
        }
        Type::Instant => {
            attribute["Format"] = "DateAndTime".into();
            attribute["DateTimeBehavior"] = json!({ "Value": "UserLocal" });
        }
        _ => {}
    }
    attribute
}
