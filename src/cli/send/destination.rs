//! Where each record goes.

use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::{Position, Url};

use crate::cli::client::WebApiUrl;
use crate::dataverse::bulk;
use crate::records::key::{self, RecordKey};
use crate::records::template::{Template, UnclosedField, UrlDialect};

/// Dataverse takes none of these in an alternate key's value, encoded or not.
const NOT_IN_KEYS: &str = r"/<>*%&:\?+";

pub struct Destination {
    pub method: Method,
    /// The path and query, with `{field}` places.
    pub target: String,
    pub template: Template,
    pub web_api: Option<WebApiUrl>,
    dialect: UrlDialect,
}

impl Destination {
    pub fn new(method: Method, url: &Url) -> Result<Self, UnclosedField> {
        let target = &url[Position::BeforePath..Position::AfterQuery];
        let web_api = WebApiUrl::of(url.path());
        let dialect = match web_api {
            Some(_) => UrlDialect::OData,
            None => UrlDialect::Plain,
        };
        Ok(Self {
            method,
            target: target.to_owned(),
            template: Template::parse(target, dialect)?,
            web_api,
            dialect,
        })
    }

    /// Makes the URL take a field under another name, which needs no escaping.
    pub fn rename_field(&mut self, from: &str, to: &str) -> Result<(), UnclosedField> {
        for (open, close) in [("{", "}"), ("%7B", "%7D"), ("%7b", "%7d")] {
            let [from, to] = [from, to].map(|name| format!("{open}{name}{close}"));
            self.target = self.target.replace(&from, &to);
        }
        self.template = Template::parse(&self.target, self.dialect)?;
        Ok(())
    }

    pub fn bulk_message(&self) -> Option<bulk::Message> {
        let may_be_bulk = self.web_api.is_some() && self.method == Method::POST;
        bulk::Message::of(&self.target).filter(|_| may_be_bulk)
    }

    /// The field that a bare id stands for, since a delete needs nothing else.
    pub fn id_field(&self) -> Option<&str> {
        let mut names = self.template.field_names();
        let first = names.next().filter(|_| self.method == Method::DELETE)?;
        names.all(|name| name == first).then_some(first)
    }

    pub fn keys_of(&self, item: &[u8]) -> Vec<RecordKey> {
        let keys = |target: String| {
            key::of_item(self.dialect, &self.method, &self.template, &target, item)
        };
        self.template.fill(item).map(keys).unwrap_or_default()
    }

    /// The service's own error for such a key speaks of a missing resource or a dangerous path.
    pub fn explain_key(&self, item: &[u8]) -> Option<String> {
        self.web_api.as_ref()?;
        let target = self.template.fill(item).ok()?;
        let fields: Map<_, _> = serde_json::from_slice(item).unwrap_or_default();
        let links = fields
            .iter()
            .filter(|(name, _)| *name == "@odata.id" || name.ends_with("@odata.bind"))
            .filter_map(|(_, link)| Value::as_str(link));
        let has_unfit_key = target.split('?').take(1).chain(links).any(|link| {
            let link = percent_decode_str(link).decode_utf8_lossy();
            let mut quoted = link.split('\'').skip(1).step_by(2);
            quoted.any(|value| value.contains(|it| NOT_IN_KEYS.contains(it)))
        });
        has_unfit_key.then(|| {
            format!(
                "Dataverse cannot take an alternate key with any of {NOT_IN_KEYS} in a URL; \
                 name this record by its id, or change the key."
            )
        })
    }
}
