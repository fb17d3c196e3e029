//! How an item of a split becomes a call.

use http::{HeaderMap, Method};

use super::plan::SplitItem;
use crate::dataverse::{Operation, bulk};
use crate::jobs::request::JobRequest;
use crate::jobs::run::retries::Retries;
use crate::protocol::{Demand, Protocol};
use crate::records::key;
use crate::records::template::{Template, UnclosedField};
use crate::wire::{Code, Payload, Problem, Target};

pub struct Shape {
    protocol: Protocol,
    method: Method,
    template: Template,
    /// What the URL asks for before it is filled, which is what the caller's grants were checked for.
    checked: Demand,
    pub bulk: bool,
}

impl Shape {
    pub fn new(request: &JobRequest, protocol: Protocol) -> Result<Self, UnclosedField> {
        let JobRequest { method, target, .. } = request;
        let is_bulk = protocol.operation(method, target, request.repeat) == Operation::Bulk;
        Ok(Self {
            template: Template::parse(target, protocol.url_dialect())?,
            checked: protocol.demand(method, target, &HeaderMap::new()),
            bulk: is_bulk && bulk::Message::of(target).is_some(),
            method: method.clone(),
            protocol,
        })
    }

    pub fn has_fields(&self) -> bool {
        self.template.has_fields()
    }

    /// `json` is the content of `item`.
    pub(super) fn item(
        &self,
        index: u32,
        item: Payload,
        json: &[u8],
    ) -> Result<SplitItem, Problem> {
        let (protocol, method) = (self.protocol, &self.method);
        let filled = self
            .template
            .fill(json)
            .map_err(|error| Code::BadRequest.because(error))?;
        if self.has_fields() && protocol.demand(method, &filled, &HeaderMap::new()) != self.checked
        {
            return Err(
                Code::Forbidden.because("the item's values would make the URL ask for a privilege")
            );
        }
        let target = Target::parse(&filled).and_then(|target| protocol.admit(target));
        Ok(SplitItem {
            index,
            records: key::of_item(
                protocol.url_dialect(),
                method,
                &self.template,
                &filled,
                json,
            ),
            target: target.map_err(|error| Code::BadRequest.because(error))?,
            body: if protocol.sends_item(method) {
                item
            } else {
                Payload::default()
            },
            retries: Retries::default(),
            half: 0,
        })
    }
}
