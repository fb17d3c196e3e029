//! Columns' values, between the SDK's XML and the tables' JSON.

use quick_xml::escape::escape;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::element::Element;

pub fn read(value: &Element) -> Value {
    let text = match &*value.kind {
        "Money" | "OptionSetValue" => &value.at("Value").text,
        _ => &value.text,
    };
    match &*value.kind {
        "string" | "guid" | "dateTime" => text.as_str().into(),
        _ => serde_json::from_str(text).unwrap_or_default(),
    }
}

/// `kind` is the value's type, with one of the prefixes that a reply declares.
pub fn pair(key: &str, kind: &str, content: impl std::fmt::Display) -> String {
    format!(
        "<a:KeyValuePairOfstringanyType><b:key>{}</b:key>\
         <b:value i:type=\"{kind}\">{content}</b:value></a:KeyValuePairOfstringanyType>",
        escape(key)
    )
}

pub fn column(key: &str, value: &Value) -> String {
    match value {
        Value::Bool(_) => pair(key, "x:boolean", value),
        Value::Number(number) if number.is_f64() => pair(key, "x:decimal", value),
        Value::Number(_) => pair(key, "x:int", value),
        Value::String(text) if Uuid::try_parse(text).is_ok() => pair(key, "z:guid", text),
        Value::String(text) => pair(key, "x:string", escape(text)),
        _ => String::new(),
    }
}

pub fn columns(row: &Value) -> String {
    let fields = row.as_object().into_iter().flat_map(Map::iter);
    let data = fields.filter(|(name, _)| !name.contains('@'));
    data.map(|(name, value)| column(name, value)).collect()
}

/// The content of an `Entity`.
pub fn entity(table: &str, row: &Value) -> String {
    let id = row[format!("{table}id")].as_str().unwrap_or_default();
    format!(
        "<a:Attributes>{}</a:Attributes><a:Id>{id}</a:Id><a:LogicalName>{}</a:LogicalName>",
        columns(row),
        escape(table)
    )
}
