//! What the request line and the HTTP headers of a SOAP call must say.

use http::header::{AsHeaderName, CONTENT_TYPE};
use http::{HeaderMap, Method};

use super::error::EnvelopeError;
use super::names::{SERVICE_PATH, SERVICES};
use crate::dataverse::content::is_encoded;
use crate::dataverse::text::{after, is_one_of};

/// Only `Execute` is used by `ServiceClient`. A bare proxy can call the rest.
const ACTIONS: [&str; 8] = [
    "Execute",
    "Create",
    "Retrieve",
    "RetrieveMultiple",
    "Update",
    "Delete",
    "Associate",
    "Disassociate",
];

pub fn is_endpoint(target: &str) -> bool {
    let rest = after(
        target.trim_start_matches('/').as_bytes(),
        &SERVICE_PATH[1..],
    );
    let path = rest.and_then(|rest| rest.split(|&byte| byte == b'?').next());
    path.is_some_and(|path| is_one_of(path, &["/web", "/web/"]))
}

/// The operation that `SOAPAction` names. The service goes by it, so the body must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action(pub(super) &'static str);

impl Action {
    pub const EXECUTE: Self = Self(ACTIONS[0]);

    /// Also checks that the service would decode the body as the gateway does.
    pub fn of(method: &Method, headers: &HeaderMap) -> Result<Self, EnvelopeError> {
        if method != Method::POST {
            return Err(EnvelopeError::Method);
        }
        if is_encoded(headers) || !only(headers, CONTENT_TYPE).is_some_and(is_utf8_xml) {
            return Err(EnvelopeError::Format);
        }
        let named = only(headers, "soapaction").and_then(|action| {
            let unquoted = action.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            let below = unquoted.unwrap_or(action).strip_prefix(SERVICES)?;
            let name = below.strip_prefix("/IOrganizationService/")?;
            ACTIONS.into_iter().find(|&known| known == name)
        });
        named.map(Self).ok_or(EnvelopeError::Action)
    }
}

fn only(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).iter();
    let first = values.next().filter(|_| values.next().is_none());
    first?.to_str().ok()
}

fn is_utf8_xml(content_type: &str) -> bool {
    let mut fields = content_type.split(';').map(|it| it.trim().as_bytes());
    fields.next().is_some_and(|it| is_one_of(it, &["text/xml"]))
        && fields.all(|it| is_one_of(it, &["charset=utf-8", "charset=\"utf-8\"", ""]))
}
