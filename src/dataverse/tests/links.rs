use fastrand::Rng;
use serde_json::{Value, json};
use url::Url;

use super::*;

fn page(body: &str) -> String {
    answer(
        "/api/data/v9.2/accounts",
        "application/json; odata.metadata=minimal",
        body,
    )
}

fn location(links: &Links, link: &str) -> String {
    let mut headers = headers(&[
        ("location", link),
        ("odata-entityid", link),
        ("x-note", link),
    ]);
    links.rewrite_headers(&mut headers);
    assert_eq!(headers["location"], headers["odata-entityid"]);
    assert_eq!(headers["x-note"], link);
    headers["location"].to_str().unwrap().to_owned()
}

#[test]
fn a_trailing_slash_on_either_base_changes_nothing() {
    let rest = "/api/data/v9.2/accounts?$skiptoken=%253ccookie%2520page+1";
    for (from, to) in [
        (SERVICE, GATEWAY),
        ("https://org.crm.dynamics.com/", "https://gw.example/crm/"),
    ] {
        assert_eq!(
            location(&Links::to_caller(from, to), &format!("{SERVICE}{rest}")),
            format!("{GATEWAY}{rest}")
        );
    }
}

#[test]
fn every_spelling_of_the_service_moves_and_no_other_host_does() {
    for origin in [
        "HTTPS://ORG.CRM.Dynamics.com",
        "https://org.api.crm.dynamics.com:443",
    ] {
        assert_eq!(
            location(&to_caller(), &format!("{origin}/api/x")),
            format!("{GATEWAY}/api/x")
        );
    }
    assert_eq!(location(&to_caller(), "/api/x"), "/crm/api/x");
    let from_api_form = Links::to_caller("https://org.api.crm.dynamics.com", GATEWAY);
    assert_eq!(location(&from_api_form, SERVICE), GATEWAY);
    for suffix in [".evil/x", "@evil/x", ":8443/x", "x/x"] {
        let link = format!("{SERVICE}{suffix}");
        assert_eq!(location(&to_caller(), &link), link);
    }
}

#[test]
fn an_upstream_with_a_path_moves_only_what_lies_below_it() {
    let links = Links::to_caller("http://erp/api", "https://gw/erp");
    assert_eq!(
        location(&links, "http://erp/api/orders/1"),
        "https://gw/erp/orders/1"
    );
    assert_eq!(location(&links, "/api/orders/1"), "/erp/orders/1");
    assert_eq!(location(&links, "http://erp/apiary"), "http://erp/apiary");
}

#[test]
fn a_hostile_base_cannot_end_the_string_it_is_written_into() {
    let links = Links::to_caller(SERVICE, "http://a\"b\\");
    assert_eq!(location(&links, SERVICE), "http://a%22b%5C");
}

#[test]
fn the_id_parameter_moves_raw_or_encoded() {
    let moved = |target| to_service().rewrite_query(target).into_owned();
    assert_eq!(
        moved("/x/$ref?a=1+2&$id=https://gw.example/crm/api/c(1)&b=%26"),
        format!("/x/$ref?a=1+2&$id={SERVICE}/api/c(1)&b=%26")
    );
    assert_eq!(
        moved("/x/$ref?%24id=http%3a%2f%2flocalhost%3A8080%2Fcrm%2Fapi%2Fc%281%29"),
        "/x/$ref?%24id=https%3A%2F%2Forg.crm.dynamics.com%2Fapi%2Fc%281%29"
    );
    let filter =
        "/x?$filter=url%20eq%20'https://gw.example/crm/api'&grid=https://gw.example/crm/api";
    assert_eq!(moved(filter), filter);
}

#[test]
fn a_path_from_the_root_loses_the_prefix_but_a_relative_link_stays() {
    let body =
        r#"{"a@odata.bind":["/crm/api/data/v9.2/a(1)","/crm(2)","/api/data/v9.2/a(3)","a(4)"]}"#;
    let (sent, _) = request(Method::POST, "/api/data/v9.2/a", &[], body).unwrap();
    assert_eq!(sent, body.replace("/crm/api", "/api"));
    let relative = r#"{"@odata.id":"/accounts(1)"}"#;
    assert_eq!(page(relative), relative);
}

#[test]
fn files_pass_untouched_however_they_are_labelled() {
    let download = format!(r#"{{"@odata.context":"{SERVICE}/api/x","value":"QQ=="}}"#);
    let column = "/api/data/v9.2/accounts(1)/sample_file";
    assert_eq!(
        answer(&format!("{column}/%24value"), "application/json", &download),
        download
    );
    assert_eq!(
        answer(column, "application/octet-stream", &download),
        download
    );
    assert_eq!(
        answer(column, "application/json", &download),
        download.replace(SERVICE, GATEWAY)
    );

    let upload = format!(r#"{{"@odata.id":"{GATEWAY}/api/x"}}"#);
    let json = ("content-type", "application/json");
    let sent =
        |method, target: &str, pairs: &[_]| request(method, target, pairs, &upload).unwrap().0;
    assert_eq!(sent(Method::PATCH, column, &[json]), upload);
    assert_eq!(
        sent(
            Method::PATCH,
            column,
            &[("content-type", "multipart/mixed; boundary=b")]
        ),
        upload
    );
    assert_eq!(
        sent(
            Method::POST,
            "/api/x",
            &[json, ("x-ms-file-name", "a.json")]
        ),
        upload
    );
    assert_eq!(
        sent(Method::PUT, &format!("{column}/$ref"), &[json]),
        upload.replace(GATEWAY, SERVICE)
    );
}

#[test]
fn a_cut_off_document_keeps_all_its_bytes() {
    let body = r#"{"@odata.nextLink" : "https:\/\/other\u002eexample/x"}"#;
    for len in 0..body.len() {
        assert_eq!(page(&body[..len]), body[..len]);
    }
}

#[test]
fn little_is_held_back_however_long_a_link_or_a_gap() {
    let mut rewriter = RequestRewriter::json(to_service());
    let (gap, long) = (" ".repeat(10_000), "x".repeat(10_000));
    let (mut out, mut pushed) = (Vec::new(), 0);
    for chunk in [
        "{\"a@odata.bind\"",
        &gap,
        ":",
        &gap,
        "[\"",
        &long,
        "\",",
        &gap,
        "\"",
        &long,
    ] {
        rewriter.push(chunk.as_bytes(), &mut out).unwrap();
        pushed += chunk.len();
        assert!(pushed - out.len() < 100);
    }
}

#[test]
fn streaming_equals_parsing_and_rewriting_for_any_document_and_chunking() {
    let mut changed = 0;
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let document =
            json!({ "value": random_value(rng, 3), "@odata.context": random_value(rng, 0) });
        let expected = reference(&document, false);
        changed += usize::from(expected != document);

        let (pretty, twice, escapes) = (rng.bool(), rng.bool(), rng.u8(..4));
        let write = |value: &Value| {
            let escape = |text: String| match escapes {
                0 => text.replace('/', "\\/"),
                1 => text.replace('/', "\\u002F"),
                _ => text,
            };
            let text = escape(if pretty {
                format!("{value:#}").replace("\": ", "\"\r\n\t: ")
            } else {
                value.to_string()
            });
            if twice {
                escape(Value::from(text).to_string())
            } else {
                text
            }
        };
        let text = write(&document);
        let parse = |text: &[u8]| match serde_json::from_slice(text).unwrap() {
            Value::String(inner) => serde_json::from_str(&inner).unwrap(),
            value => value,
        };

        let mut rewriter = RequestRewriter::json(to_caller());
        let (mut out, mut rest) = (Vec::new(), text.as_bytes());
        while !rest.is_empty() {
            let longest = 1 << rng.u8(..9);
            let chunk = rest
                .split_off(..rng.usize(..=longest).min(rest.len()))
                .unwrap();
            rewriter.push(chunk, &mut out).unwrap();
        }
        rewriter.finish(&mut out).unwrap();
        assert_eq!(parse(&out), expected, "seed {seed}: {text}");
        if escapes > 1 {
            assert_eq!(
                String::from_utf8(out).unwrap(),
                write(&expected),
                "seed {seed}"
            );
        }
    }
    assert!(changed > 1000, "only {changed} documents had a link");
}

/// Rewrites a parsed document, leaving it to a URL library to say which links are the service's.
fn reference(value: &Value, is_link: bool) -> Value {
    match value {
        Value::Object(fields) => {
            let is_link = |key: &str| {
                ["context", "nextLink", "id", "bind"]
                    .iter()
                    .any(|term| key.ends_with(&format!("@odata.{term}")))
            };
            fields
                .iter()
                .map(|(key, value)| (key.clone(), reference(value, is_link(key))))
                .collect()
        }
        Value::Array(items) => {
            let links = items
                .iter()
                .take_while(|item| is_link && item.is_string())
                .count();
            items
                .iter()
                .enumerate()
                .map(|(index, item)| reference(item, index < links))
                .collect()
        }
        Value::String(link) if is_link => {
            let hosts = [SERVICE, "https://org.api.crm.dynamics.com"]
                .map(|url| Url::parse(url).unwrap().origin());
            let is_ours = Url::parse(link).is_ok_and(|url| hosts.contains(&url.origin()));
            let rest = link
                .match_indices(['/', '?'])
                .nth(2)
                .map_or("", |(at, _)| &link[at..]);
            if is_ours {
                format!("{GATEWAY}{rest}").into()
            } else {
                value.clone()
            }
        }
        _ => value.clone(),
    }
}

fn random_value(rng: &mut Rng, depth: u8) -> Value {
    const KEYS: &[&str] = &[
        "@odata.nextLink",
        "a@odata.nextLink",
        "@odata.id",
        "b@odata.bind",
        "@odata.etag",
        "@odata.identity",
        "url",
        "@odata.id\"",
        "\"@odata.id",
        "a@OData.Community.Display.V1.FormattedValue",
        "@odata.@odata.id",
        "é\\",
    ];
    const STARTS: &[&str] = &[
        SERVICE,
        SERVICE,
        "https://ORG.api.crm.dynamics.com:443",
        "https://org.crm.dynamics.com.evil",
        "https://org.crm.dynamics.com:444",
        "https://org.crm",
        "see https://org.crm.dynamics.com",
        GATEWAY,
        "a(1)",
    ];
    const ENDS: &[&str] = &[
        "",
        "/",
        "?a",
        "/api/data/v9.2/a(n='é\"],\\')?$skiptoken=%253c",
        "/x@odata.id",
        "/\\",
    ];
    let mut pick = |options: &[&'static str]| options[rng.usize(..options.len())];
    let link = format!("{}{}", pick(STARTS), pick(ENDS));
    match rng.u8(..if depth == 0 { 5 } else { 12 }) {
        0..3 => link.into(),
        3 => json!({ "@odata.id": link }).to_string().into(),
        4 => [Value::Null, 1.5.into(), "@odata.id".into()][rng.usize(..3)].clone(),
        5..8 => (0..rng.u8(..4))
            .map(|_| random_value(rng, depth - 1))
            .collect(),
        _ => (0..rng.u8(..5))
            .map(|_| (KEYS[rng.usize(..KEYS.len())], random_value(rng, depth - 1)))
            .collect(),
    }
}
