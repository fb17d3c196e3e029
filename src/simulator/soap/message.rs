//! The messages that are served, each as a request to the Web API and a reading of its reply.

use http::{HeaderMap, HeaderValue, Method};
use quick_xml::escape::escape;
use serde_json::{Map, Value};

use super::element::Element;
use super::reply::response;
use super::value::{self, column, columns, entity, pair};
use crate::simulator::message::{Error, Reply, Request};
use crate::simulator::odata::set_name;

/// An `OrganizationRequest`.
#[derive(Clone, Copy)]
pub struct Message<'a>(pub(super) &'a Element);

impl<'a> Message<'a> {
    pub(super) fn request_name(self) -> &'a str {
        &self.0.at("RequestName").text
    }

    pub(super) fn parameter(self, key: &str) -> &'a Element {
        self.0.at("Parameters").value(key)
    }

    fn table(self) -> &'a str {
        match self.request_name() {
            "RetrieveMultiple" => &self.parameter("Query").at("EntityName").text,
            _ => &self.parameter("Target").at("LogicalName").text,
        }
    }

    pub fn request(self) -> Result<Request, Error> {
        let (name, target, set) = (
            self.request_name(),
            self.parameter("Target"),
            set_name(self.table()),
        );
        let record = format!("{set}({})", target.at("Id").text);
        let (method, path) = match name {
            "WhoAmI" | "RetrieveCurrentOrganization" => (Method::GET, name.to_owned()),
            "Create" => (Method::POST, set),
            "Retrieve" => (Method::GET, record),
            "RetrieveMultiple" => (Method::GET, set + &query(self.parameter("Query"))?),
            "Update" => (Method::PATCH, record),
            "Delete" => (Method::DELETE, record),
            _ => return Err(not_served(name)),
        };
        let attributes = target.at("Attributes").pairs();
        let row: Map<_, _> = attributes
            .map(|(name, it)| (name.to_owned(), value::read(it)))
            .collect();
        let mut headers = HeaderMap::new();
        // An update must not create the record.
        headers.insert("if-match", HeaderValue::from_static("*"));
        Ok(Request {
            method,
            target: format!("/api/data/v9.2/{path}"),
            headers,
            body: Value::from(row).to_string().into(),
        })
    }

    /// The content of its `OrganizationResponse`, or the Web API's error.
    pub fn response(self, reply: Reply) -> Result<String, Box<Reply>> {
        if !reply.status.is_success() {
            return Err(reply.into());
        }
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let results = match self.request_name() {
            "WhoAmI" => columns(&body),
            "RetrieveCurrentOrganization" => organization(&body["Detail"]),
            "Create" => {
                let link = reply
                    .headers
                    .get("location")
                    .and_then(|it| it.to_str().ok());
                let id = link.and_then(|link| link.rsplit(['(', ')']).nth(1));
                column("id", &id.into())
            }
            "Retrieve" => pair("Entity", "a:Entity", entity(self.table(), &body)),
            "RetrieveMultiple" => {
                let rows = body["value"].as_array().into_iter().flatten();
                let item = |row| format!("<a:Entity>{}</a:Entity>", entity(self.table(), row));
                let rows: String = rows.map(item).collect();
                let collection = format!("<a:Entities>{rows}</a:Entities>");
                pair("EntityCollection", "a:EntityCollection", collection)
            }
            _ => String::new(),
        };
        Ok(response(self.request_name(), &results))
    }
}

/// A `QueryExpression` whose conditions are all `Equal`, as a query string.
fn query(expression: &Element) -> Result<String, Error> {
    if expression.kind != "QueryExpression" {
        return Err(not_served(&expression.kind));
    }
    let mut tests = Vec::new();
    for condition in &expression.at("Criteria/Conditions").children {
        let operator = &condition.at("Operator").text;
        let literal = match value::read(condition.at("Values/anyType")) {
            _ if operator != "Equal" => return Err(not_served(operator)),
            Value::String(text) => format!("'{}'", text.replace('\'', "''")),
            other => other.to_string(),
        };
        tests.push(format!(
            "{} eq {literal}",
            condition.at("AttributeName").text
        ));
    }
    let mut query = form_urlencoded::Serializer::for_suffix("?".to_owned(), 1);
    if !tests.is_empty() {
        query.append_pair("$filter", &tests.join(" and "));
    }
    Ok(query.finish())
}

fn organization(detail: &Value) -> String {
    let texts = |list: &str| {
        let items = detail["Endpoints"][list].as_array().into_iter().flatten();
        items.filter_map(Value::as_str).map(escape)
    };
    let endpoint = |(key, url)| {
        format!(
            "<d:KeyValuePairOfEndpointTypestringyDL0RVHi><b:key>{key}</b:key>\
             <b:value>{url}</b:value></d:KeyValuePairOfEndpointTypestringyDL0RVHi>"
        )
    };
    let endpoints: String = texts("Keys").zip(texts("Values")).map(endpoint).collect();
    let content = format!("<d:Endpoints>{endpoints}</d:Endpoints>");
    pair("Detail", "d:OrganizationDetail", content)
}

fn not_served(what: &str) -> Error {
    Error::bad_request(format!("The simulator does not serve '{what}' over SOAP."))
}
