//! The one type behind which the protocols differ.

use std::time::SystemTime;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use uuid::Uuid;

use super::demand::Demand;
use super::verdict;
use super::verdict::{Evidence, Verdict};
use crate::config::{CallerConfig, PoolConfig, PoolKind};
use crate::dataverse::soap::{self, Envelope, SoapFault};
use crate::dataverse::{
    self, Operation, Privilege, Privileges, Refusal, Remaining, bulk, is_plain_batch, pack, prefer,
    retry_after,
};
use crate::records::template::UrlDialect;
use crate::schedule::{Cause, Throttle};
use crate::wire::{BadTarget, Repeat, Target};

const CALLER_OBJECT_ID: HeaderName = HeaderName::from_static("callerobjectid");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    WebApi,
    /// One path of a Dataverse pool.
    Soap,
    Http,
}

/// Requests.
impl Protocol {
    /// That of the pool as a whole. One call can have another: see [`Self::at`].
    pub fn of(pool: &PoolConfig) -> Self {
        match pool.kind {
            PoolKind::Dataverse => Self::WebApi,
            PoolKind::Http => Self::Http,
        }
    }

    /// That of a call to `target`, in a pool that has this one.
    pub fn at(self, target: &str) -> Self {
        match self {
            Self::WebApi if soap::is_endpoint(target) => Self::Soap,
            other => other,
        }
    }

    /// The target as the upstream is to see it, if this protocol serves it.
    pub fn admit(self, target: Target) -> Result<Target, BadTarget> {
        match self {
            Self::Http => Ok(target),
            // A base URL that ends in a slash is common, and the service takes it.
            _ if target.path().starts_with("//") => self.admit(Target::parse(&format!(
                "/{}",
                target.as_str().trim_start_matches('/')
            ))?),
            Self::Soap => Ok(target),
            Self::WebApi => match target.path().get(..5) {
                Some(start) if start.eq_ignore_ascii_case("/api/") => Ok(target),
                _ => Err(BadTarget::NotWebApi),
            },
        }
    }

    /// As far as the head tells, so that most refusals come before the body is read.
    pub fn demand(self, method: &Method, target: &str, headers: &HeaderMap) -> Demand {
        match self {
            Self::Http => Demand {
                writes: dataverse::writes(method, headers),
                privileges: Privileges::default(),
            },
            Self::WebApi | Self::Soap => {
                // A `$batch` or a SOAP call is always a POST. Its body decides whether it writes.
                let body_decides =
                    method == Method::POST && (self == Self::Soap || is_plain_batch(target));
                Demand {
                    writes: dataverse::writes(
                        if body_decides { &Method::GET } else { method },
                        headers,
                    ),
                    privileges: Privileges::asked_by(target, headers),
                }
            }
        }
    }

    /// What a SOAP call does, which only its envelope tells.
    pub fn operation_in(envelope: &Envelope, repeat: Repeat) -> Operation {
        repeated(envelope.operation, repeat)
    }

    /// As far as the head tells.
    pub fn operation(self, method: &Method, target: &str, repeat: Repeat) -> Operation {
        match self {
            Self::WebApi => repeated(
                Operation::of(method.as_str().as_bytes(), target.as_bytes()),
                repeat,
            ),
            Self::Soap | Self::Http => Operation::Action,
        }
    }

    /// Whether its clients can follow a ticket.
    pub fn has_tickets(self) -> bool {
        self != Self::Soap
    }

    pub fn url_dialect(self) -> UrlDialect {
        match self {
            Self::WebApi | Self::Soap => UrlDialect::OData,
            Self::Http => UrlDialect::Plain,
        }
    }

    /// Whether the item of a split is sent as a body, besides filling the URL.
    pub fn sends_item(self, method: &Method) -> bool {
        match *method {
            Method::GET | Method::HEAD => false,
            Method::DELETE => self == Self::Http,
            _ => true,
        }
    }

    /// Where many calls like this one can be sent as one.
    pub fn batch_target(self, target: &str) -> Option<Target> {
        let batch = pack::batch_target(target).filter(|_| self == Self::WebApi);
        Target::parse(&batch?).ok()
    }

    /// Whether bodies and queries hold links, and so are decoded and rewritten.
    pub fn has_links(self) -> bool {
        self != Self::Http
    }

    /// Whether the upstream can be asked `WhoAmI`.
    pub fn has_users(self) -> bool {
        self != Self::Http
    }

    /// The user that the caller's calls run as here, if it always has the same.
    pub fn fixed_user(self, caller: &CallerConfig) -> Option<Uuid> {
        caller.act_as.filter(|_| self.has_users())
    }

    /// With `None`, the call runs as the pool's user.
    pub fn act_as(user: Option<Uuid>, headers: &mut HeaderMap) {
        headers.remove(CALLER_OBJECT_ID);
        let user = user
            .map(|user| HeaderValue::try_from(user.to_string()).expect("a GUID is a valid header"));
        headers.extend(user.map(|user| (CALLER_OBJECT_ID, user)));
    }

    /// Adds the pool's `headers`, and those that the gateway needs, to a call's.
    ///
    /// A packed batch gets only the headers that are about the exchange, since its parts have the rest.
    pub fn complete_headers(self, operation: Operation, pool: &HeaderMap, headers: &mut HeaderMap) {
        let applies =
            |name: &HeaderName| operation != Operation::Packed || !is_about_operation(name);
        self.add_pool_headers(
            operation,
            pool.iter().filter(|(name, _)| applies(name)),
            headers,
        );
    }

    /// The same for a call that is a part of a packed batch.
    pub fn complete_part_headers(
        self,
        operation: Operation,
        pool: &HeaderMap,
        headers: &mut HeaderMap,
    ) {
        self.add_pool_headers(
            operation,
            pool.iter().filter(|(name, _)| is_about_operation(name)),
            headers,
        );
    }

    fn add_pool_headers<'a>(
        self,
        operation: Operation,
        pool: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
        headers: &mut HeaderMap,
    ) {
        let mut has_own_user = None;
        for (name, value) in pool {
            match self {
                Self::WebApi if name == "prefer" => prefer::add_missing(headers, value),
                Self::WebApi
                    if Privilege::names_a_user(name)
                        && *has_own_user
                            .get_or_insert_with(|| headers.keys().any(Privilege::names_a_user)) => {
                }
                // That user goes into the envelope, unless the call has its own.
                Self::Soap if Privilege::names_a_user(name) => {}
                _ => drop(headers.insert(name, value.clone())),
            }
        }
        if operation == Operation::Bulk && self == Self::WebApi {
            bulk::ask_for_row_details(headers);
        }
    }
}

/// Answers.
impl Protocol {
    /// Did it run?
    pub fn verdict(self, operation: Operation, evidence: Evidence) -> Verdict {
        match self {
            Self::WebApi => verdict::of_web_api(operation, evidence),
            Self::Soap => verdict::of_soap(operation, evidence),
            Self::Http => verdict::of_http(evidence.status),
        }
    }

    /// Whether clients would send the call again if this answer were relayed.
    pub fn invites_resend(self, answer: Evidence) -> bool {
        match answer.status.as_u16() {
            429 | 502..=504 => true,
            // The SDK searches an error page for words of an outage.
            500 if self == Self::Soap => {
                SoapFault::read(answer.body).is_none_or(|fault| fault.detail.names_a_limit())
            }
            _ => false,
        }
    }

    /// For the error that answers a write which may have run. Its length stays the same.
    pub fn discourage_resend(self, body: &mut [u8]) {
        if self == Self::Soap {
            soap::reword_fault(body);
        }
    }

    /// Whether the body is needed for [`Self::verdict`] or [`Self::refusal`].
    pub fn needs_body(self, status: StatusCode) -> bool {
        self != Self::Http && (status.is_client_error() || status.is_server_error())
    }

    pub fn refusal(self, target: &str, answer: Evidence) -> Option<Refusal> {
        let Evidence {
            status,
            headers,
            body,
            ..
        } = answer;
        match self {
            _ if status.is_success() => None,
            Self::Soap if let Some(fault) = SoapFault::read(body) => {
                Refusal::of_fault(&fault, headers, SystemTime::now())
            }
            Self::WebApi | Self::Soap => {
                Refusal::classify(target, status, headers, body, SystemTime::now())
            }
            Self::Http => (status == StatusCode::TOO_MANY_REQUESTS).then(|| {
                Refusal::Throttled(Throttle {
                    cause: Cause::User,
                    retry_after: retry_after(headers, SystemTime::now()),
                })
            }),
        }
    }

    pub fn remaining(self, headers: &HeaderMap) -> Remaining {
        match self {
            Self::WebApi | Self::Soap => Remaining::read(headers),
            Self::Http => Remaining::default(),
        }
    }
}

fn repeated(operation: Operation, repeat: Repeat) -> Operation {
    match operation {
        // Its caller has said that its effects may happen twice.
        Operation::Action if repeat == Repeat::Safe => Operation::Record,
        other => other,
    }
}

/// Whether the service reads a header from each part of a batch, and not from the batch.
fn is_about_operation(header: &HeaderName) -> bool {
    let name = header.as_str();
    let named = [
        "prefer",
        "consistency",
        "accept",
        "content-type",
        "if-match",
        "if-none-match",
    ];
    name.starts_with("mscrm.") || named.contains(&name)
}
