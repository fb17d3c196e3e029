use std::io::{BufReader, Read, repeat};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::dataverse::Privilege::{Bypass, Callback, Impersonation};
use crate::dataverse::soap::{Action, Envelope, EnvelopeError, SoapFault, User, fault_envelope};

const PATH: &str = "/XRMServices/2011/Organization.svc/web?SDKClientVersion=9.2";
const CONTRACTS: &str = "http://schemas.microsoft.com/xrm/2011/Contracts";
const ID: &str = "22222222-2222-2222-2222-222222222222";

fn enclosed(header: &str, body: &str) -> String {
    format!(
        r#"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:a="{CONTRACTS}"
        xmlns:b="http://schemas.datacontract.org/2004/07/System.Collections.Generic"
        xmlns:i="http://www.w3.org/2001/XMLSchema-instance">{header}<s:Body>{body}</s:Body></s:Envelope>"#
    )
}

fn execute(header: &str, request: &str) -> String {
    let body =
        format!(r#"<Execute xmlns="{CONTRACTS}/Services"><request>{request}</request></Execute>"#);
    enclosed(header, &body)
}

fn message(name: &str, parameters: &str) -> String {
    format!(
        r#"<a:Parameters>{parameters}</a:Parameters><a:RequestId i:nil="true"/><a:RequestName>{name}</a:RequestName>"#
    )
}

fn pair(key: &str, value: &str) -> String {
    format!(
        "<a:KeyValuePairOfstringanyType><b:key>{key}</b:key><b:value>{value}</b:value></a:KeyValuePairOfstringanyType>"
    )
}

fn items(requests: &[String]) -> String {
    let item = |it| format!("<OrganizationRequest>{it}</OrganizationRequest>");
    pair("Requests", &requests.iter().map(item).collect::<String>())
}

/// The size of the reader's buffer must change nothing.
fn inspect(body: impl AsRef<[u8]>) -> Option<Envelope> {
    let body = body.as_ref();
    let whole = Envelope::inspect(Action::EXECUTE, body).ok();
    for size in [3, 4, 7, 64] {
        let pieces = BufReader::with_capacity(size, body);
        assert_eq!(Envelope::inspect(Action::EXECUTE, pieces).ok(), whole);
    }
    whole
}

fn privileges(envelope: &Envelope) -> Vec<Privilege> {
    envelope.privileges.into()
}

#[test]
fn only_a_listed_read_or_a_batch_of_them_does_not_write() {
    let plain = |name| message(name, "");
    let holding = |name, inner: &[&str]| {
        let inner: Vec<_> = inner.iter().map(|it| message(it, "")).collect();
        message(name, &items(&inner))
    };
    use Operation::*;
    for (request, writes, requests, operation) in [
        (plain("WhoAmI"), false, 1, Record),
        (plain("RetrieveEntity"), false, 1, Record),
        (plain("Create"), true, 1, Record),
        (plain("CreateMultiple"), true, 1, Bulk),
        (plain("RetrieveAndDelete"), true, 1, Action),
        (plain("retrieve"), true, 1, Action),
        (plain(" Retrieve"), true, 1, Action),
        (
            holding("ExecuteMultiple", &["Retrieve", "WhoAmI"]),
            false,
            2,
            Record,
        ),
        (
            holding("ExecuteMultiple", &["Delete", "WhoAmI"]),
            true,
            2,
            Batch,
        ),
        (
            holding("ExecuteTransaction", &["Create", "Update"]),
            true,
            2,
            Record,
        ),
        (
            holding("ExecuteTransaction", &["Create", "SendEmail"]),
            true,
            2,
            Batch,
        ),
        (holding("WhoAmI", &["Delete"]), true, 1, Action),
        (
            message("ExecuteAsync", &pair("Request", &plain("WhoAmI"))),
            true,
            1,
            Action,
        ),
        (
            message("new_Import", &pair("Request", "{}")),
            true,
            1,
            Action,
        ),
    ] {
        let found = inspect(execute("", &request)).unwrap();
        let found = (found.writes, found.requests, found.operation);
        assert_eq!(found, (writes, requests, operation), "{request}");
    }
}

#[test]
fn a_header_that_names_another_user_is_impersonation() {
    for (name, value, asked) in [
        ("UserType", "CrmUser", vec![]),
        ("SdkClientVersion", "9.2", vec![]),
        ("UserType", "ExternalPartyUser", vec![Impersonation]),
        ("CallerId", ID, vec![Impersonation]),
        ("CallerObjectId", ID, vec![Impersonation]),
        ("CallerRegardingObjectId", ID, vec![Impersonation]),
    ] {
        let header =
            format!(r#"<s:Header><{name} xmlns="{CONTRACTS}">{value}</{name}></s:Header>"#);
        let found = inspect(execute(&header, &message("WhoAmI", ""))).unwrap();
        assert_eq!(privileges(&found), asked, "{header}");
    }
}

#[test]
fn an_envelope_that_two_parsers_could_read_differently_is_refused() {
    let header = "<s:Header><a:UserType>CrmUser</a:UserType></s:Header>";
    let sound = execute(header, &message("WhoAmI", &pair("Tag", "text")));
    assert!(inspect(&sound).is_some());
    let name = "<a:RequestName>WhoAmI</a:RequestName>";
    for (old, new) in [
        ("<s:Envelope", "<!DOCTYPE x [<!ENTITY e 'v'>]><s:Envelope"),
        (
            "<s:Envelope",
            "<?xml version='1.0' encoding='utf-7'?><s:Envelope",
        ),
        ("<s:Envelope", "<?xml version='1.1'?><s:Envelope"),
        ("<s:Envelope", "text<s:Envelope"),
        ("<s:Envelope", "\u{FEFF}\u{FEFF}<s:Envelope"),
        ("</s:Envelope>", "</s:Envelope><s:Envelope/>"),
        ("</s:Envelope>", ""),
        (
            "schemas.xmlsoap.org/soap/envelope/",
            "www.w3.org/2003/05/soap-envelope",
        ),
        ("</s:Header>", "</s:Header><s:Header/>"),
        ("</s:Header>", "<a:UserType>CrmUser</a:UserType></s:Header>"),
        ("</s:Header>", "<a:ImpersonatedUserId/></s:Header>"),
        ("</s:Header>", "<s:CallerId/></s:Header>"),
        ("</s:Body>", "</s:Body><s:Body/>"),
        ("</s:Body>", "</s:Body><s:Header/>"),
        ("</Execute>", "</Execute><Execute/>"),
        ("Execute", "Delete"),
        ("</request>", "</request><request/>"),
        ("<request>", "<request i:type='a:DeleteRequest'>"),
        ("<request>", "<request i:type='b:Mine'>"),
        ("<request>", "<request type='a:WhoAmIRequest'>"),
        (
            "<request>",
            "<request b:type='a:DeleteRequest' i:type='a:WhoAmIRequest'>",
        ),
        ("<request>", "<request href='#other'>"),
        ("<request>", "<request><a:Parameters/>"),
        ("<request>", "<request><b:Parameters/>"),
        (name, ""),
        (name, &name.repeat(2)),
        (name, "<b:RequestName>WhoAmI</b:RequestName>"),
        ("<a:RequestName>", "<a:RequestName i:nil='true'>"),
        ("WhoAmI", "Who<!-- -->AmI"),
        ("WhoAmI", "Who<x/>AmI"),
        ("<b:key>", "<b:key xmlns:z='z' z:Ref='i1'>"),
        ("<b:key>", "<b:key xmlns:b='&#104;ttp://x'>"),
        ("</b:key>", "</b:key><b:key>Other</b:key>"),
        ("Tag", "SuppressCallbac\u{212A}RegistrationExpanderJob"),
        ("text", "&unknown;"),
        ("text", "<?do this?>"),
        ("text", "<q:undeclared/>"),
        ("text", "<x\"><y\"/>"),
        ("text", "<OrganizationRequest/>"),
        ("text", "<x i:type='a:PublishAllXmlRequest'/>"),
    ] {
        assert!(sound.contains(old), "{old}");
        assert_eq!(inspect(sound.replace(old, new)), None, "{new}");
    }
    let (before, after) = sound.split_once("text").unwrap();
    for invalid in [&b"\xC3"[..], b"a\xC0\xBC", b"\x80", b"\xF0\x9F\x98"] {
        assert_eq!(
            inspect([before.as_bytes(), invalid, after.as_bytes()].concat()),
            None
        );
    }
}

#[test]
fn the_head_must_announce_what_the_gateway_reads() {
    let action = format!("\"{CONTRACTS}/Services/IOrganizationService/Retrieve\"");
    let (action, xml) = (
        ("soapaction", &*action),
        ("content-type", "text/xml; charset=UTF-8"),
    );
    let of = |pairs: &[(&str, &str)]| Action::of(&Method::POST, &headers(pairs));

    let body = enclosed(
        "",
        &format!(r#"<Retrieve xmlns="{CONTRACTS}/Services"><id/></Retrieve>"#),
    );
    let bare = Envelope::inspect(of(&[action, xml]).unwrap(), body.as_bytes());
    assert!(!bare.unwrap().writes);
    for refused in [
        &[xml][..],
        &[action],
        &[action, action, xml],
        &[action, xml, xml],
        &[action, xml, ("content-encoding", "deflate")],
        &[action, ("content-type", "text/xml; charset=utf-16")],
        &[action, ("content-type", "application/soap+msbin1")],
        &[("soapaction", "Retrieve"), xml],
    ] {
        assert!(of(refused).is_err(), "{refused:?}");
    }
}

#[test]
fn a_text_has_any_length_and_markup_has_limits() {
    let envelope = execute("", &message("UploadBlock", &pair("BlockData", "*")));
    let (before, after) = envelope.split_once('*').unwrap();
    let with = |open: &str, close: &str| {
        let long = open
            .as_bytes()
            .chain(repeat(b'A').take(3 << 20))
            .chain(close.as_bytes());
        let body = before.as_bytes().chain(long).chain(after.as_bytes());
        Envelope::inspect(Action::EXECUTE, BufReader::new(body))
    };
    assert!(with("é", "é").is_ok());
    let nested = ("<x>".repeat(300), "</x>".repeat(300));
    for (open, close) in [("<!--", "-->"), ("<x", "/>"), (&nested.0, &nested.1)] {
        assert!(
            matches!(with(open, close), Err(EnvelopeError::TooLarge(_))),
            "{close}"
        );
    }
}

/// A request, and what it must be found to ask for.
#[derive(Clone, Debug)]
struct Sample {
    xml: String,
    writes: bool,
    requests: u64,
    privileges: Privileges,
}

/// One of the ways in which XML can write the text.
fn spelled(text: &str, way: usize) -> String {
    let (start, rest) = text.split_at(way / 4 % text.len());
    let (letter, rest) = (rest.as_bytes()[0], &rest[1..]);
    match way % 4 {
        0 => format!("{start}&#{letter};{rest}"),
        1 => format!("{start}&#x{letter:X};{rest}"),
        2 => format!("{start}<![CDATA[{}]]>{rest}", char::from(letter)),
        _ => text.to_owned(),
    }
}

/// Columns and text that only look like requests, bypasses and users.
fn decoy() -> impl Strategy<Value = String> {
    let texts = vec![
        "&lt;a:RequestName&gt;Delete&lt;/a:RequestName&gt;",
        "<![CDATA[<a:RequestName>Delete</a:RequestName>]]>",
        "<!-- <a:CallerId>1</a:CallerId> -->",
        "Zoë &#x1; 😀 > ]",
    ];
    prop::sample::select(texts).prop_map(|text| {
        let column = pair("BypassCustomPluginExecution", text);
        pair("Target", &format!("<a:Attributes>{column}</a:Attributes>"))
    })
}

fn sample(name: &str, writes: bool, inner: String, key: usize, way: usize) -> Sample {
    let keys = [
        ("BypassCustomPluginExecution", Bypass),
        ("bypassBusinessLogicExecutionStepIds", Bypass),
        ("SuppressCallbackRegistrationExpanderJob", Bypass),
        ("CallbackUri", Callback),
    ];
    let asking = keys.get(key);
    let parameter = pair(&spelled(asking.map_or("tag", |it| it.0), way), "true");
    let mut xml = message(&spelled(name, way / 3), &(inner + &parameter));
    if way.is_multiple_of(5) {
        let own_prefix = format!("<q:RequestName\nxmlns:q='{CONTRACTS}' >");
        xml = xml.replace("<a:RequestName>", &own_prefix);
        xml = xml.replace("</a:RequestName>", "</q:RequestName >");
    }
    Sample {
        xml,
        writes,
        requests: 1,
        privileges: asking.map(|it| it.1).into_iter().collect(),
    }
}

fn requests() -> impl Strategy<Value = Sample> {
    let names = vec![
        ("Retrieve", false),
        ("WhoAmI", false),
        ("RetrieveVersion", false),
        ("Delete", true),
    ];
    let leaf = (
        prop::sample::select(names),
        decoy(),
        0..30_usize,
        0..999_usize,
    )
        .prop_map(|((name, writes), decoy, key, way)| sample(name, writes, decoy, key, way));
    leaf.prop_recursive(3, 12, 3, |inner| {
        let holders = vec!["ExecuteMultiple", "ExecuteTransaction", "ExecuteAsync"];
        let inner = prop::collection::vec(inner, 1..4);
        (
            prop::sample::select(holders),
            inner,
            0..30_usize,
            0..999_usize,
        )
            .prop_map(|(name, mut inner, key, way)| {
                let is_async = name == "ExecuteAsync";
                inner.truncate(if is_async { 1 } else { 3 });
                let xml: Vec<_> = inner.iter().map(|it| it.xml.clone()).collect();
                let held = if is_async {
                    pair("Request", &xml[0])
                } else {
                    items(&xml)
                };
                let writes = is_async || inner.iter().any(|it| it.writes);
                let mut outer = sample(name, writes, held, key, way);
                outer.requests = inner.iter().map(|it| it.requests).sum();
                outer
                    .privileges
                    .extend(inner.iter().flat_map(|it| it.privileges.iter()));
                outer
            })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_request_is_found_however_it_is_nested_and_spelled(
        request in requests(),
        prolog in prop::sample::select(vec!["", "\u{FEFF}", "\u{FEFF}<?xml version='1.0' encoding='UTF-8'?>\r\n"]),
        header in prop::sample::select(vec!["", "<s:Header/>", "<s:Header> </s:Header>", "<s:Header><a:UserType>CrmUser</a:UserType></s:Header>"]),
        cut in any::<prop::sample::Index>(),
    ) {
        let mut body = prolog.to_owned() + &execute(header, &request.xml);
        let found = inspect(&body).unwrap();
        prop_assert_eq!(
            (found.writes, found.requests, found.privileges),
            (request.writes, request.requests, request.privileges)
        );
        prop_assert_eq!(inspect(&body.as_bytes()[..cut.index(body.len())]), None);
        let traced = &found.tracing[0];
        prop_assert_eq!(&body[traced.start as usize..traced.end as usize], r#"<a:RequestId i:nil="true"/>"#);

        let naming = headers(&[("callerobjectid", ID)]);
        let user = User::named_by(&naming).unwrap();
        let (old, new) = found.edit_for(user).unwrap();
        body.replace_range(old.start as usize..old.end as usize, &new);
        let edited = inspect(&body).unwrap();
        prop_assert!(edited.privileges.contains(Impersonation) && edited.edit_for(user).is_none());
        prop_assert_eq!((edited.writes, edited.requests), (found.writes, found.requests));
    }
}

fn fault(members: &str) -> String {
    let detail = format!("<a:OrganizationServiceFault>{members}</a:OrganizationServiceFault>");
    let fault =
        format!("<s:Fault><faultstring>No.</faultstring><detail>{detail}</detail></s:Fault>");
    enclosed("<s:Header><a:Id>1</a:Id></s:Header>", &fault)
}

#[test]
fn a_fault_has_the_outer_code_and_its_wait() {
    for (written, millis) in [("PT1M33.25S", 93_250), ("P1DT2H", 93_600_000), ("-PT5S", 0)] {
        let wait = format!(
            "<a:ErrorDetails>{}</a:ErrorDetails>",
            pair("Retry-After", written)
        );
        let body = fault(&format!(
            "<a:ErrorCode>-2147015902</a:ErrorCode>{wait}<a:TraceText>...</a:TraceText>"
        ));
        for body in [&*body, body.split_once("...").unwrap().0] {
            let read = SoapFault::read(body.as_bytes()).unwrap();
            assert_eq!(read.detail.code, Some(0x8007_2322));
            assert_eq!(read.retry_after, Some(Duration::from_millis(millis)));
        }
    }
    let inner = "<a:InnerFault><a:ErrorCode>-2147015902</a:ErrorCode></a:InnerFault>";
    let read = SoapFault::read(fault(&format!("<a:ErrorCode>429</a:ErrorCode>{inner}")).as_bytes());
    assert_eq!(read.unwrap().detail.code, Some(429));
    assert_eq!(SoapFault::read(b"<html><body>Failed</body></html>"), None);
    assert_eq!(SoapFault::read(execute("", inner).as_bytes()), None);
}

#[test]
fn the_text_of_a_written_fault_stays_text() {
    let body = fault_envelope(0x8004_0216, "</faultstring> & \0", None);
    let read = SoapFault::read(body.as_bytes()).unwrap();
    assert_eq!(
        (&*read.reason, read.detail.code),
        ("</faultstring> &  ", Some(0x8004_0216))
    );
}

#[test]
fn the_organizations_endpoints_lead_to_the_gateway_and_nothing_else_changes() {
    let kinds = [
        "WebApplication",
        "OrganizationService",
        "OrganizationDataService",
    ];
    let theirs = [
        "/",
        "/XRMServices/2011/Organization.svc",
        "/XRMServices/2011/OrganizationData.svc",
    ];
    let theirs = theirs.map(|path| format!("https://org.api.crm.dynamics.com{path}"));
    let ours = ["/", "/XRMServices/2011/Organization.svc", "/api/data/v9.2/"];
    let ours = ours.map(|path| format!("{GATEWAY}{path}"));

    let json = |base: &str, urls: &[String; 3]| {
        let urls = serde_json::json!(urls);
        format!(
            r#"{{"@odata.context":"{base}/api/data/v9.0/$metadata", "Detail":{{"Name":"{SERVICE}",
            "Endpoints":{{"Values":{urls},"Count":3,"Keys":{kinds:?}}}}}}}"#
        )
    };
    let target = "/api/data/v9.0/RetrieveCurrentOrganization(AccessType='Default')";
    let (sent, other) = (
        json(SERVICE, &theirs),
        "/api/data/v9.0/logs('RetrieveCurrentOrganization')",
    );
    assert_eq!(
        answer(target, "application/json", &sent),
        json(GATEWAY, &ours)
    );
    assert_eq!(
        answer(other, "application/json", &sent),
        json(GATEWAY, &theirs)
    );

    let xml = |urls: &[String; 3]| {
        let name = "d:KeyValuePairOfEndpointTypestringyDL0RVHi";
        let item =
            |(key, url)| format!("<{name}><e:key>{key}</e:key><e:value>{url}</e:value></{name}>");
        let list: String = kinds.iter().zip(urls).map(item).collect();
        let text = pair("note", &format!("{name} &lt;{name}>"));
        enclosed(
            "",
            &format!(
                "{text}{}<d:Endpoints>{list}</d:Endpoints>{text}",
                pair("url", SERVICE)
            ),
        )
    };
    assert_eq!(
        answer(PATH, "text/xml; charset=utf-8", &xml(&theirs)),
        xml(&ours)
    );
}
