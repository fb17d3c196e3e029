//! What the service says about its tables.
//!
//! The queries are the plainest that Microsoft documents, and nearly all of an answer is optional.

use anyhow::Context;
use http::HeaderMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::gateway::{CallError, GatewayClient};
use crate::records::csv::{Choices, Kind};

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Table {
    pub logical_name: String,
    pub entity_set_name: Option<String>,
    pub primary_id_attribute: Option<String>,
    pub table_type: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Attribute {
    pub logical_name: String,
    pub is_primary_id: Option<bool>,
    pub is_valid_for_create: Option<bool>,
    pub is_valid_for_update: Option<bool>,
    attribute_type: Option<String>,
    attribute_type_name: Option<Wrapped>,
    format: Option<String>,
    date_time_behavior: Option<Wrapped>,
    option_set: Option<OptionSet>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Relationship {
    pub referencing_attribute: String,
    pub referenced_entity: String,
    #[serde(rename = "ReferencingEntityNavigationPropertyName")]
    pub navigation: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Key {
    key_attributes: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Wrapped {
    value: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OptionSet {
    options: Option<Vec<Choice>>,
    true_option: Option<Choice>,
    false_option: Option<Choice>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Choice {
    value: Option<i64>,
    label: Option<Labels>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Labels {
    localized_labels: Option<Vec<Label>>,
    user_localized_label: Option<Label>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Label {
    label: Option<String>,
}

#[derive(Deserialize)]
struct Collection<T> {
    value: Vec<T>,
}

pub struct Metadata<'a> {
    pub gateway: &'a GatewayClient,
    /// The Web API's path, with its final slash.
    pub root: &'a str,
}

impl Metadata<'_> {
    pub async fn table_of_set(&self, set: &str) -> Result<Option<Table>, CallError> {
        let query = format!("EntityDefinitions?$filter=EntitySetName eq '{set}'");
        let mut tables = self.list::<Table>(&query).await?.into_iter();
        Ok(tables.find(|table| table.entity_set_name.as_deref() == Some(set)))
    }

    pub async fn set_of_table(&self, table: &str) -> anyhow::Result<String> {
        let definition: Table = self.get(&definition(table)).await?;
        let set = definition.entity_set_name;
        set.with_context(|| format!("the Web API does not serve the table {table}"))
    }

    pub async fn attributes(&self, table: &str) -> Result<Vec<Attribute>, CallError> {
        self.list(&format!("{}/Attributes", definition(table)))
            .await
    }

    pub async fn lookups(&self, table: &str) -> Result<Vec<Relationship>, CallError> {
        self.list_if_offered(table, "ManyToOneRelationships").await
    }

    /// The columns of each alternate key.
    pub async fn keys(&self, table: &str) -> Result<Vec<Vec<String>>, CallError> {
        let keys = self.list_if_offered::<Key>(table, "Keys").await?;
        Ok(keys.into_iter().map(|key| key.key_attributes).collect())
    }

    /// `None` for a column that no cell can fill, such as a file.
    pub async fn kind(&self, table: &str, column: &Attribute) -> Result<Option<Kind>, CallError> {
        const CHOICES: &str = "?$select=LogicalName&$expand=OptionSet";
        let type_name = column.type_name();
        // What belongs to one type of column shows only in a list that is cast to that type.
        let in_detail = async |options: &str| {
            let path =
                format!("Attributes/Microsoft.Dynamics.CRM.{type_name}AttributeMetadata{options}");
            let mut all = self
                .list_if_offered::<Attribute>(table, &path)
                .await?
                .into_iter();
            let found = all.find(|it| it.logical_name == column.logical_name);
            Ok::<_, CallError>(found.unwrap_or_else(|| column.clone()))
        };
        Ok(Some(match type_name {
            "String" | "Memo" | "EntityName" => Kind::Text,
            "Uniqueidentifier" => Kind::Id,
            "Integer" | "BigInt" => Kind::Whole,
            "Decimal" => Kind::Decimal,
            "Money" => Kind::Money,
            "Double" => Kind::Float,
            "Boolean" => Kind::YesNo(in_detail(CHOICES).await?.choices()),
            "Picklist" | "State" | "Status" => Kind::Choice(in_detail(CHOICES).await?.choices()),
            "MultiSelectPicklist" => Kind::ManyChoices(in_detail(CHOICES).await?.choices()),
            "DateTime" if column.date_time_behavior.is_some() => column.date_kind(),
            "DateTime" => in_detail("").await?.date_kind(),
            _ => return Ok(None),
        }))
    }

    async fn list_if_offered<T: DeserializeOwned>(
        &self,
        table: &str,
        path: &str,
    ) -> Result<Vec<T>, CallError> {
        match self.list(&format!("{}/{path}", definition(table))).await {
            Err(error) if error.is_unsupported() => Ok(Vec::new()),
            listed => listed,
        }
    }

    async fn list<T: DeserializeOwned>(&self, resource: &str) -> Result<Vec<T>, CallError> {
        Ok(self.get::<Collection<T>>(resource).await?.value)
    }

    async fn get<T: DeserializeOwned>(&self, resource: &str) -> Result<T, CallError> {
        let target = format!("{}{resource}", self.root);
        let headers = HeaderMap::new();
        self.gateway
            .read(&target, &headers, || Ok(Vec::new()))
            .await?
            .json()
    }
}

fn definition(table: &str) -> String {
    format!("EntityDefinitions(LogicalName='{table}')")
}

impl Attribute {
    /// The types that came late, such as a choice of many, are all `Virtual` in `AttributeType`.
    fn type_name(&self) -> &str {
        let precise = self.attribute_type_name.as_ref();
        let precise = precise.and_then(|it| it.value.as_deref()?.strip_suffix("Type"));
        let plain = self.attribute_type.as_deref().filter(|it| *it != "Virtual");
        plain.or(precise).unwrap_or_default()
    }

    fn date_kind(&self) -> Kind {
        let behavior = self.date_time_behavior.as_ref();
        let behavior = behavior.and_then(|it| it.value.as_deref());
        match behavior.or(self.format.as_deref()) {
            Some("DateOnly") => Kind::Date,
            Some("TimeZoneIndependent") => Kind::WallTime,
            _ => Kind::Instant,
        }
    }

    fn choices(self) -> Choices {
        let options = self.option_set.into_iter().flat_map(|set| {
            let many = set.options.into_iter().flatten();
            many.chain(set.true_option).chain(set.false_option)
        });
        let mut choices = Vec::new();
        for (value, labels) in options.filter_map(|it| Some((it.value?, it.label))) {
            let labels = labels.unwrap_or_default();
            let mut texts: Vec<_> = (labels.localized_labels.into_iter().flatten())
                .chain(labels.user_localized_label)
                .filter_map(|it| it.label)
                .collect();
            if texts.is_empty() {
                texts.push(value.to_string());
            }
            choices.extend(texts.into_iter().map(|text| (value, text)));
        }
        choices.sort_unstable();
        choices.dedup();
        Choices(choices)
    }
}
