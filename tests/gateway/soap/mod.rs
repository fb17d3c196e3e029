//! The SOAP endpoint, and what Microsoft's .NET clients need beside it. `tests/clients/` has the real WCF.

mod client;
mod grants;
mod never_twice;
mod pooling;

use axum::body::Body;
use http::Method;
use reqwest::RequestBuilder;

use crate::support::{Client, header, reply};

const PATH: &str = "/XRMServices/2011/Organization.svc/web?SDKClientVersion=9.2";
const CONTRACTS: &str = "http://schemas.microsoft.com/xrm/2011/Contracts";
const XML: (&str, &str) = ("content-type", "text/xml; charset=utf-8");
const USER: &str = "11111111-2222-4333-8444-555555555555";
const THROTTLED: i32 = -2147015902;
const OTHER: i32 = -2147220970;

fn enclosed(headers: &str, body: &str) -> String {
    format!(
        "<s:Envelope xmlns:s='http://schemas.xmlsoap.org/soap/envelope/' xmlns:a='{CONTRACTS}' \
         xmlns:b='http://schemas.datacontract.org/2004/07/System.Collections.Generic' \
         xmlns:i='http://www.w3.org/2001/XMLSchema-instance'>\
         <s:Header>{headers}</s:Header><s:Body>{body}</s:Body></s:Envelope>"
    )
}

fn envelope(headers: &str, request: &str) -> String {
    enclosed(
        headers,
        &format!("<Execute xmlns='{CONTRACTS}/Services'><request>{request}</request></Execute>"),
    )
}

fn message(name: &str, parameters: &str) -> String {
    format!("<a:Parameters>{parameters}</a:Parameters><a:RequestName>{name}</a:RequestName>")
}

fn pair(key: &str, value: &str) -> String {
    format!(
        "<a:KeyValuePairOfstringanyType><b:key>{key}</b:key><b:value>{value}</b:value></a:KeyValuePairOfstringanyType>"
    )
}

fn create(name: &str) -> String {
    create_in("lead", name)
}

pub fn create_in(table: &str, name: &str) -> String {
    let column = pair("name", name).replace("<b:value>", "<b:value i:type='string'>");
    let row =
        format!("<a:Attributes>{column}</a:Attributes><a:LogicalName>{table}</a:LogicalName>");
    message("Create", &pair("Target", &row))
}

fn who_am_i() -> String {
    message("WhoAmI", "")
}

fn holding(name: &str, requests: &[String]) -> String {
    let item = |it| format!("<OrganizationRequest>{it}</OrganizationRequest>");
    message(
        name,
        &pair("Requests", &requests.iter().map(item).collect::<String>()),
    )
}

fn post(client: &Client, path: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
    let action = format!("\"{CONTRACTS}/Services/IOrganizationService/Execute\"");
    let request = client.call(Method::POST, path).header("SOAPAction", action);
    request.header(XML.0, XML.1).body(body)
}

pub fn execute(client: &Client, request: &str) -> RequestBuilder {
    post(client, PATH, envelope("", request))
}

/// One of the service's. `members` follow its code.
fn fault(code: i32, reason: &str, members: &str) -> String {
    let detail = format!(
        "<a:OrganizationServiceFault><a:ErrorCode>{code}</a:ErrorCode>{members}</a:OrganizationServiceFault>"
    );
    enclosed(
        "",
        &format!("<s:Fault><faultstring>{reason}</faultstring><detail>{detail}</detail></s:Fault>"),
    )
}

fn xml(status: u16, body: &str) -> http::Response<Body> {
    reply(status, &[XML], body.to_owned())
}

struct Answer {
    status: u16,
    /// `Dvgate-Error`.
    error: String,
    body: String,
}

async fn send(request: RequestBuilder) -> Answer {
    let answer = request.send().await.unwrap();
    let error = header(&answer, "dvgate-error").to_owned();
    if !error.is_empty() {
        assert_eq!(
            (answer.status().as_u16(), header(&answer, XML.0)),
            (500, XML.1),
            "{error}"
        );
    }
    Answer {
        status: answer.status().as_u16(),
        error,
        body: answer.text().await.unwrap(),
    }
}

impl Answer {
    fn after(&self, start: &str) -> Option<&str> {
        self.body.split_once(start)?.1.split('<').next()
    }

    fn code(&self) -> Option<i32> {
        self.after("ErrorCode>")?.parse().ok()
    }

    fn wait_seconds(&self) -> Option<u64> {
        self.after(">PT")?.strip_suffix('S')?.parse().ok()
    }

    /// The rule of `ServiceClient`, which holds for writes too.
    fn is_retried(&self) -> bool {
        let text = self.after("<faultstring>").unwrap_or(&self.body);
        let outages = ["(502) bad gateway", "(503) service unavailable"];
        let has_words =
            text.contains("SQL") || outages.iter().any(|it| text.to_lowercase().contains(it));
        let is_throttle = matches!(self.code(), Some(THROTTLED | -2147015903 | -2147015898));
        self.status == 502 || (self.status == 500 && (has_words || is_throttle))
    }
}
