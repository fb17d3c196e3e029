//! The SOAP endpoint that Microsoft's .NET clients use.

mod endpoints;
mod envelope;
mod error;
mod fault;
mod head;
mod messages;
mod names;
mod retry;
mod user;
mod xml;

pub(super) use self::endpoints::{JsonEndpoints, XmlEndpoints};
pub use self::envelope::Envelope;
pub use self::error::EnvelopeError;
pub use self::fault::{SoapFault, fault_envelope};
pub use self::head::{Action, is_endpoint};
pub use self::retry::{names_an_outage, reword, reword_fault};
pub use self::user::User;
