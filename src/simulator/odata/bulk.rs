//! `CreateMultiple` and its kin: all or nothing on a standard table, row by row on an elastic one.

use std::collections::HashSet;

use serde_json::{Value, json};
use uuid::Uuid;

use super::path::{Key, logical_name};
use super::records::{Conditions, given_id};
use super::tables::{Fields, index_key};
use super::transaction::{Transaction, invalid_payload, json_body};
use crate::simulator::message::{Error, Reply, Request};

const NAMESPACE: &str = "Microsoft.Dynamics.CRM.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Message {
    Create,
    Update,
    Upsert,
    Delete,
}

struct Target {
    /// The place in the request.
    index: usize,
    key: Option<Key>,
    fields: Fields,
}

impl Transaction<'_> {
    pub(super) fn bulk(
        &mut self,
        set: &str,
        name: &str,
        request: &Request,
    ) -> Result<Reply, Error> {
        let elastic = self.is_elastic(set);
        let message = match name.strip_prefix(NAMESPACE) {
            Some("CreateMultiple") => Message::Create,
            Some("UpdateMultiple") => Message::Update,
            Some("UpsertMultiple") => Message::Upsert,
            Some("DeleteMultiple") if elastic => Message::Delete,
            _ => return Err(Error::unknown_segment(name)),
        };
        let targets = self.targets(set, message, request)?;
        self.bulk_rows += targets.len();

        let (mut ids, mut failures) = (Vec::new(), Vec::new());
        for target in targets {
            let index = target.index;
            match self.apply(set, message, target) {
                Ok(id) => ids.push(id),
                Err(error) if elastic => failures.push((index, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(match failures.first() {
            Some((_, first)) => partial_failure(first, &failures, request),
            None if message == Message::Create => {
                let context = self
                    .session
                    .context(&format!("{NAMESPACE}CreateMultipleResponse"));
                Reply::odata(200, &json!({ "@odata.context": context, "Ids": ids }))
            }
            None => Reply::empty(204),
        })
    }

    pub(super) fn is_elastic(&self, set: &str) -> bool {
        self.session
            .settings
            .elastic_tables
            .iter()
            .any(|elastic| elastic == set)
    }

    fn targets(
        &self,
        set: &str,
        message: Message,
        request: &Request,
    ) -> Result<Vec<Target>, Error> {
        let Some(Value::Array(items)) = json_body(request)?.remove("Targets") else {
            return Err(invalid_payload("Targets is not an array"));
        };
        let expected_type = format!("{NAMESPACE}{}", logical_name(set));
        let mut seen = HashSet::new();
        let mut targets = Vec::with_capacity(items.len());
        for (index, item) in items.into_iter().enumerate() {
            let given_type = item["@odata.type"].as_str().unwrap_or_default();
            let typed = given_type.trim_start_matches('#') == expected_type;
            let (Value::Object(fields), true) = (item, typed) else {
                return Err(invalid_payload(format!(
                    "each target needs the @odata.type {expected_type}"
                )));
            };
            let key = match fields.get("@odata.id").and_then(Value::as_str) {
                Some(link) => Some(self.address(link)?.1),
                None => given_id(set, &fields)?.map(Key::Id),
            };
            let repeated = key.as_ref().is_some_and(|key| !seen.insert(identity(key)));
            match message {
                Message::Update if repeated => {}
                Message::Upsert if repeated => {
                    return Err(invalid_payload("two targets have the same key"));
                }
                _ => targets.push(Target { index, key, fields }),
            }
        }
        Ok(targets)
    }

    fn apply(&mut self, set: &str, message: Message, target: Target) -> Result<Uuid, Error> {
        let Target { key, fields, .. } = target;
        match (message, key) {
            (Message::Create, _) | (Message::Upsert, None) => self.create(set, fields),
            (Message::Upsert, Some(key)) => self.upsert(set, &key, fields, Conditions::default()),
            (Message::Update, Some(key)) => self.upsert(set, &key, fields, Conditions::MUST_EXIST),
            (Message::Delete, Some(key)) => {
                let id = self.existing(set, &key)?.id;
                self.tables.remove(set, id);
                Ok(id)
            }
            (_, None) => Err(invalid_payload("a target has no id")),
        }
    }
}

fn identity(key: &Key) -> String {
    match key {
        Key::Id(id) => id.to_string(),
        Key::Alternate(values) => index_key(values.values()),
    }
}

/// Which rows failed shows only to a caller that asks for annotations.
fn partial_failure(first: &Error, failures: &[(usize, Error)], request: &Request) -> Reply {
    let mut error = json!({ "code": first.code, "message": first.message });
    let annotations = request.preference("odata.include-annotations");
    if matches!(
        annotations,
        Some("*" | "Microsoft.PowerApps.CDS.ErrorDetails.*")
    ) {
        let details = failures
            .iter()
            .map(|(index, error)| json!({ "RequestIndex": index, "StatusCode": error.status }));
        error["@Microsoft.PowerApps.CDS.ErrorDetails.Plugin.BulkApiErrorDetails"] =
            details.collect::<Value>().to_string().into();
    }
    Reply::odata(first.status, &json!({ "error": error }))
}
