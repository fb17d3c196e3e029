//! Answers and faults as the SDK reads them.

use quick_xml::escape::escape;
use serde_json::Value;

use super::value::pair;
use crate::simulator::message::Reply;

const PREFIXES: &str = "xmlns:s=\"http://schemas.xmlsoap.org/soap/envelope/\" \
    xmlns:a=\"http://schemas.microsoft.com/xrm/2011/Contracts\" \
    xmlns:b=\"http://schemas.datacontract.org/2004/07/System.Collections.Generic\" \
    xmlns:c=\"http://schemas.microsoft.com/xrm/2012/Contracts\" \
    xmlns:d=\"http://schemas.microsoft.com/xrm/2014/Contracts\" \
    xmlns:i=\"http://www.w3.org/2001/XMLSchema-instance\" \
    xmlns:x=\"http://www.w3.org/2001/XMLSchema\" \
    xmlns:z=\"http://schemas.microsoft.com/2003/10/Serialization/\"";

/// The content of an `OrganizationResponse`.
pub fn response(name: &str, results: &str) -> String {
    format!("<a:ResponseName>{name}</a:ResponseName><a:Results>{results}</a:Results>")
}

/// The answer to `Execute`.
pub fn envelope(response: &str) -> Reply {
    let body = format!(
        "<ExecuteResponse xmlns=\"http://schemas.microsoft.com/xrm/2011/Contracts/Services\">\
         <ExecuteResult>{response}</ExecuteResult></ExecuteResponse>"
    );
    enclosed(200, &body)
}

fn enclosed(status: u16, body: &str) -> Reply {
    let envelope = format!("<s:Envelope {PREFIXES}><s:Body>{body}</s:Body></s:Envelope>");
    Reply::new(status, "text/xml; charset=utf-8", envelope)
}

/// An OData error as a fault, under status 500 and with its wait inside. Any other reply stays.
pub fn as_fault(reply: Reply) -> Reply {
    let Some((message, members)) = fault(&reply) else {
        return reply;
    };
    let body = format!(
        "<s:Fault><faultcode>s:Client</faultcode><faultstring>{message}</faultstring>\
         <detail><a:OrganizationServiceFault>{members}</a:OrganizationServiceFault></detail></s:Fault>"
    );
    enclosed(500, &body)
}

/// The message of an OData error, and the content of its `OrganizationServiceFault`.
pub fn fault(reply: &Reply) -> Option<(String, String)> {
    let body: Value = serde_json::from_slice(&reply.body).ok()?;
    let hex = body["error"]["code"].as_str()?.strip_prefix("0x")?;
    let code = u32::from_str_radix(hex, 16).ok()?.cast_signed();
    let message = escape(body["error"]["message"].as_str()?).into_owned();
    let seconds = reply.headers.get("retry-after");
    let wait = seconds.and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    let details = wait.map_or_else(String::new, |seconds| {
        let duration = format!("PT{}M{}S", seconds / 60, seconds % 60);
        pair("Retry-After", "z:duration", duration)
    });
    let members = format!(
        "<a:ErrorCode>{code}</a:ErrorCode><a:ErrorDetails>{details}</a:ErrorDetails>\
         <a:Message>{message}</a:Message>"
    );
    Some((message, members))
}
