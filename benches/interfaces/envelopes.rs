//! SOAP calls and their answers, with the namespaces declared where WCF declares them.

use uuid::Uuid;

use crate::content::Content;

const XRM: &str = "http://schemas.microsoft.com/xrm/2011/Contracts";
const XRM_2012: &str = "http://schemas.microsoft.com/xrm/2012/Contracts";
const ACTION: &str =
    "\"http://schemas.microsoft.com/xrm/2011/Contracts/Services/IOrganizationService/Execute\"";
const PREFIXES: &str = r#"xmlns:a="http://schemas.microsoft.com/xrm/2011/Contracts" xmlns:i="http://www.w3.org/2001/XMLSchema-instance""#;
const PAIRS: &str =
    r#"xmlns:b="http://schemas.datacontract.org/2004/07/System.Collections.Generic""#;

/// A request, and its answer.
pub fn create() -> (Content, Content) {
    exchange("Create", &create_request(0), &create_response(0))
}

pub fn multiple(rows: usize) -> (Content, Content) {
    let request = |n| {
        format!(
            r#"<c:OrganizationRequest i:type="a:CreateRequest">{}</c:OrganizationRequest>"#,
            create_request(n)
        )
    };
    let response = |n| {
        format!(
            "<c:ExecuteMultipleResponseItem><c:RequestIndex>{n}</c:RequestIndex>\
             <c:Response>{}</c:Response></c:ExecuteMultipleResponseItem>",
            create_response(n)
        )
    };
    let list = |key, kind, items: String| {
        pair(
            key,
            &format!(r#"i:type="c:{kind}" xmlns:c="{XRM_2012}""#),
            &items,
        )
    };
    let requests = list(
        "Requests",
        "OrganizationRequestCollection",
        (0..rows).map(request).collect(),
    );
    let responses = list(
        "Responses",
        "OrganizationResponseCollection",
        (0..rows).map(response).collect(),
    );
    let name = "ExecuteMultiple";
    exchange(
        name,
        &request_of(name, &requests),
        &response_of(name, &responses),
    )
}

/// Of a record with five columns.
fn create_request(number: usize) -> String {
    let text = r#"i:type="d:string" xmlns:d="http://www.w3.org/2001/XMLSchema""#;
    let names = [
        "accountnumber",
        "name",
        "emailaddress1",
        "websiteurl",
        "telephone1",
    ];
    let columns = names
        .map(|name| pair(name, text, &format!("Café {number} &amp; Co")))
        .concat();
    let entity = format!(
        r#"<a:Attributes>{columns}</a:Attributes><a:EntityState i:nil="true"/><a:FormattedValues/><a:Id>{}</a:Id><a:LogicalName>account</a:LogicalName><a:RelatedEntities/><a:RowVersion i:nil="true"/>"#,
        Uuid::nil()
    );
    request_of("Create", &pair("Target", r#"i:type="a:Entity""#, &entity))
}

fn create_response(number: usize) -> String {
    let guid = r#"i:type="d:guid" xmlns:d="http://schemas.microsoft.com/2003/10/Serialization/""#;
    response_of(
        "Create",
        &pair("id", guid, &Uuid::from_u128(number as u128).to_string()),
    )
}

fn pair(key: &str, attributes: &str, value: &str) -> String {
    format!(
        "<a:KeyValuePairOfstringanyType><b:key>{key}</b:key><b:value {attributes}>{value}</b:value></a:KeyValuePairOfstringanyType>"
    )
}

fn request_of(name: &str, parameters: &str) -> String {
    format!(
        r#"<a:Parameters {PAIRS}>{parameters}</a:Parameters><a:RequestId i:nil="true"/><a:RequestName>{name}</a:RequestName>"#
    )
}

fn response_of(name: &str, results: &str) -> String {
    format!("<a:ResponseName>{name}</a:ResponseName><a:Results {PAIRS}>{results}</a:Results>")
}

fn exchange(name: &str, request: &str, response: &str) -> (Content, Content) {
    let enclosed = |header: &str, outer: &str, inner: String| {
        let text = format!(
            r#"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/">{header}<s:Body><{outer} xmlns="{XRM}/Services">{inner}</{outer}></s:Body></s:Envelope>"#
        );
        Content::new("text/xml; charset=utf-8", text)
    };
    let header = format!(
        r#"<s:Header><UserType xmlns="{XRM}">CrmUser</UserType><SdkClientVersion xmlns="{XRM}">9.2.47.9489</SdkClientVersion></s:Header>"#
    );
    let request = format!(r#"<request i:type="a:{name}Request" {PREFIXES}>{request}</request>"#);
    let response = format!("<ExecuteResult {PREFIXES}>{response}</ExecuteResult>");
    let mut request = enclosed(&header, "Execute", request);
    request.headers.push(("soapaction", ACTION));
    (request, enclosed("", "ExecuteResponse", response))
}
