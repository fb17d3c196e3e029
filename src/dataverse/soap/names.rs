//! The endpoint's path and XML namespaces.

/// Clients add `/web` to it.
pub const SERVICE_PATH: &str = "/XRMServices/2011/Organization.svc";

pub const SOAP: &str = "http://schemas.xmlsoap.org/soap/envelope/";
pub const INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
pub const SERIALIZATION: &str = "http://schemas.microsoft.com/2003/10/Serialization/";
/// Of the `key` and `value` of a pair.
pub const PAIRS: &str = "http://schemas.datacontract.org/2004/07/System.Collections.Generic";
pub const CONTRACTS: &str = "http://schemas.microsoft.com/xrm/2011/Contracts";
pub const SERVICES: &str = "http://schemas.microsoft.com/xrm/2011/Contracts/Services";
