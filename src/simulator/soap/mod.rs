//! The SOAP endpoint. Each message runs as the Web API request that means the same.

mod element;
mod message;
mod reply;
mod request;
mod value;

pub use self::reply::as_fault;
pub use self::request::{SoapRequest, is_soap};
