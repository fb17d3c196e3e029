use http::StatusCode;
use serde_json::json;

use super::*;
use crate::dataverse::bulk::Message;
use crate::dataverse::pack::{AfterFailure, Item};

#[test]
fn packing_puts_each_header_where_it_takes_effect() {
    let given = headers(&[
        ("CallerObjectId", "1"),
        ("Content-Type", "application/json"),
        ("If-Match", "*"),
        ("Prefer", "return=representation"),
        ("Content-Length", "9"),
    ]);
    let items = [Item {
        method: &Method::PATCH,
        target: "/api/data/v9.2/a(1)",
        headers: &given,
        body: b"{ }",
    }; 2];
    let packed = pack::pack(&format!("{SERVICE}/"), &items, AfterFailure::Continue);
    assert_eq!(packed.headers["callerobjectid"], "1");
    assert_eq!(packed.headers["prefer"], "odata.continue-on-error");
    assert!(!packed.headers.contains_key("if-match"));

    let boundary = packed.headers["content-type"]
        .to_str()
        .unwrap()
        .split_once('=')
        .unwrap()
        .1;
    let each = format!(
        "PATCH {SERVICE}/api/data/v9.2/a(1) HTTP/1.1\nContent-Type: application/json\nIf-Match: *\nPrefer: return=representation\n\n{{ }}"
    );
    assert_eq!(
        String::from_utf8(packed.body)
            .unwrap()
            .replace(boundary, "b"),
        part(&each).repeat(2) + "--b--\r\n"
    );
    assert!(
        !pack::pack(SERVICE, &items, AfterFailure::Stop)
            .headers
            .contains_key("prefer")
    );
}

#[test]
fn only_web_api_calls_are_packed() {
    assert_eq!(
        pack::batch_target("/api/data/v9.1/a?b=/").unwrap(),
        "/api/data/v9.1/$batch"
    );
    for target in [
        "/api/search/v1.0/query",
        "/api/data/v9.2",
        "/api/data/v9.2?a/",
        "/api/data/v9.2/$batch",
    ] {
        assert_eq!(pack::batch_target(target), None);
    }
}

#[test]
fn a_reply_cut_anywhere_gives_only_whole_parts_and_is_incomplete() {
    let multipart = headers(&[("content-type", "multipart/mixed; boundary=b")]);
    let text = part("HTTP/1.1 204 No Content\nOData-EntityId: a(1)\n\n")
        + &part("HTTP/1.1 400 Bad Request\n\n{\"a\":\"--b\"}")
        + "--b--";
    let whole = BatchAnswer::read(&multipart, text.as_bytes()).unwrap();
    let parts: Vec<_> = whole
        .parts
        .iter()
        .map(|part| (part.status.as_u16(), part.body.as_slice()))
        .collect();
    assert_eq!(parts, [(204, &b""[..]), (400, br#"{"a":"--b"}"#)]);
    assert_eq!(whole.parts[0].headers["odata-entityid"], "a(1)");
    assert!(whole.complete);
    for len in 0..text.len() {
        let cut = BatchAnswer::read(&multipart, &text.as_bytes()[..len]).unwrap();
        assert!(
            !cut.complete && whole.parts.starts_with(&cut.parts),
            "cut at {len}"
        );
    }
    for unreadable in ["garbage\n", ""] {
        let reply = BatchAnswer::read(&multipart, (part(unreadable) + &text).as_bytes());
        assert_eq!(reply, Some(BatchAnswer::default()), "{unreadable:?}");
    }
    assert_eq!(
        BatchAnswer::read(&headers(&[("content-type", "application/json")]), b"{}"),
        None
    );
}

#[test]
fn bulk_messages_are_recognised_built_and_answered() {
    assert_eq!(
        Message::of("/api/data/v9.2/a/Microsoft.Dynamics.CRM.UpsertMultiple?tag=1"),
        Some(Message::Upsert)
    );
    assert_eq!(Message::of("/api/data/v9.2/a/new_CreateMultiple"), None);
    assert_eq!(
        bulk::targets([&b"{ }"[..], b"{\"a\":1.0}"]),
        b"{\"Targets\":[{ },{\"a\":1.0}]}"
    );
    assert_eq!(
        bulk::created_ids(br#"{"Ids":["a","b"]}"#, 2).unwrap(),
        ["a", "b"]
    );
    assert_eq!(bulk::created_ids(br#"{"Ids":["a"]}"#, 2), None);
    let mut given = headers(&[(
        "prefer",
        "return=minimal, odata.include-annotations=\"a,b\"",
    )]);
    bulk::ask_for_row_details(&mut given);
    assert_eq!(
        given["prefer"],
        "odata.include-annotations=\"*\",return=minimal"
    );
}

#[test]
fn a_partial_success_is_never_taken_for_a_rollback() {
    let read = |details: serde_json::Value| {
        let body = json!({ "error": { "@Microsoft.PowerApps.CDS.ErrorDetails.Plugin.BulkApiErrorDetails": details } });
        assert!(bulk::blames_rows(body.to_string().as_bytes()));
        bulk::row_statuses(body.to_string().as_bytes(), 3)
    };
    let rows = json!([{ "RequestIndex": 0, "StatusCode": 201 }, { "RequestIndex": 1, "Id": "", "StatusCode": 400 }]);
    let partial = Some(vec![None, Some(StatusCode::BAD_REQUEST), None]);
    assert_eq!(read(rows.to_string().into()), partial);
    assert_eq!(read(rows), partial);
    for unreadable in [
        json!("?"),
        json!([]),
        json!([{ "RequestIndex": 3, "StatusCode": 400 }]),
    ] {
        assert_eq!(read(unreadable), None);
    }
    assert!(!bulk::blames_rows(br#"{"error":{"code":"0x80040203"}}"#));
}
