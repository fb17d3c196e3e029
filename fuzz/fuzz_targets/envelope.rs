#![no_main]

use std::io::BufReader;

use dvgate::dataverse::Privilege;
use dvgate::dataverse::soap::{Action, Envelope, SoapFault, User};
use http::{HeaderMap, HeaderName, HeaderValue};
use roxmltree::{Document, Node};

const TEMPLATE: [&str; 3] = [
    r#"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:i="http://www.w3.org/2001/XMLSchema-instance"
    xmlns:a="http://schemas.microsoft.com/xrm/2011/Contracts"
    xmlns:b="http://schemas.datacontract.org/2004/07/System.Collections.Generic"><s:Header>"#,
    r#"</s:Header><s:Body><Execute xmlns="http://schemas.microsoft.com/xrm/2011/Contracts/Services"><request><a:Parameters><a:P>"#,
    "</a:P></a:Parameters><a:RequestName>ExecuteMultiple</a:RequestName></request></Execute></s:Body></s:Envelope>",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    SoapFault::read(input);
    check(input);
    // Few inputs would get as far as a request by themselves.
    let [start, middle, end] = TEMPLATE.map(str::as_bytes);
    check(&[start, input, middle, end].concat());
    check(&[start, middle, input, end].concat());
    check(&[start, middle, b"<b:value>", input, b"</b:value>", end].concat());
});

fn check(body: &[u8]) {
    let found = Envelope::inspect(Action::EXECUTE, body).ok();
    let pieces = BufReader::with_capacity(3 + body.len() % 7, body);
    assert_eq!(Envelope::inspect(Action::EXECUTE, pieces).ok(), found);
    let Some(found) = found else { return };
    let mut text = String::from_utf8(body.into()).expect("an accepted envelope is UTF-8");

    // What this parser refuses, such as a control character, asks for nothing.
    for node in Document::parse(&text)
        .iter()
        .flat_map(Document::descendants)
    {
        let content: String = node.children().filter_map(|it| it.text()).collect();
        let is_below = |name, levels| {
            node.ancestors()
                .nth(levels)
                .is_some_and(|it: Node| it.has_tag_name(name))
        };
        match node.tag_name().name() {
            "RequestName" if content == "Delete" => assert!(found.writes),
            "CallerId"
                if is_below(("http://schemas.xmlsoap.org/soap/envelope/", "Header"), 1)
                    && node.ancestors().count() == 4 =>
            {
                assert!(found.privileges.contains(Privilege::Impersonation));
            }
            "key"
                if content.starts_with("BypassCustomPluginExecution")
                    && is_below(
                        (
                            "http://schemas.microsoft.com/xrm/2011/Contracts",
                            "Parameters",
                        ),
                        2,
                    ) =>
            {
                assert!(found.privileges.contains(Privilege::Bypass));
            }
            _ => {}
        }
    }

    let naming = HeaderMap::from_iter([(
        HeaderName::from_static("callerobjectid"),
        HeaderValue::from_static("1"),
    )]);
    let user = User::named_by(&naming).expect("the header names one");
    if let Some((old, new)) = found.edit_for(user) {
        text.replace_range(old.start as usize..old.end as usize, &new);
        let edited =
            Envelope::inspect(Action::EXECUTE, text.as_bytes()).expect("the edit keeps it sound");
        assert!(edited.edit_for(user).is_none() && edited.writes == found.writes);
    }
}
