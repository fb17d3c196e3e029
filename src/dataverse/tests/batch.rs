use super::*;

const BATCH: &str = "/api/data/v9.2/$batch";
const MULTIPART: &str = "multipart/mixed; boundary=b";
const CHANGE_SET: &str = "--b\r\nContent-Type: multipart/mixed;boundary=\"c\"\r\n\r\n";

fn send_as(content_type: &str, body: &str) -> Result<(String, BatchSummary), BatchError> {
    request(Method::POST, BATCH, &[("content-type", content_type)], body)
        .map(|(sent, summary)| (sent, summary.unwrap()))
}

fn send(body: &str) -> Result<(String, BatchSummary), BatchError> {
    send_as(MULTIPART, body)
}

fn in_change_set(message: &str) -> String {
    format!(
        "{CHANGE_SET}{}--c--\r\n",
        part(message).replacen("--b", "--c", 1)
    )
}

#[test]
fn only_links_change_in_a_request_with_either_line_end() {
    let batch = |base: &str, root: &str| {
        [
            "\u{feff}".to_owned(),
            part(&format!("GET {base}/api/data/v9.2/accounts?$filter=name eq 'é --b' HTTP/1.1\nAccept: */*\n")),
            in_change_set(&format!("\nPOST contacts HTTP/1.1\nContent-Type: application/json; type=entry\n\n\n{{\"a@odata.bind\":\"{base}/api/a(1)\",\"note\":\"{GATEWAY} a--b\"}}")),
            in_change_set("PATCH $1 HTTP/1.1\n\n{}"),
            part(&format!("DELETE {root}/api/a(1)/b/$ref?$id={base}/api/b(2) HTTP/1.1")),
            part(&format!("PATCH a(1)/sample_file HTTP/1.1\n\n{{\"@odata.id\":\"{GATEWAY}/api\"}}")),
            "--b-- \r\n ".to_owned(),
        ]
        .concat()
    };
    for line_end in ["\r\n", "\n"] {
        let (sent, summary) = send(&batch(GATEWAY, "/crm").replace("\r\n", line_end)).unwrap();
        assert_eq!(sent, batch(SERVICE, "").replace("\r\n", line_end));
        assert_eq!(
            (summary.parts, summary.writes, summary.privileges),
            (5, true, Privileges::default())
        );
    }
}

#[test]
fn links_in_a_reply_point_at_the_gateway_but_files_in_it_stay() {
    let reply = |base: &str| {
        [
            in_change_set(&format!("HTTP/1.1 204 No Content\nLocation: {base}/api/a(1)\nOData-EntityId: {base}/api/a(1)\n\n")),
            part(&format!("HTTP/1.1 200 OK\nContent-Type: application/json\n\n{{\"@odata.context\":\"{base}/api/x\"}}")),
            part(&format!("HTTP/1.1 200 OK\nContent-Type: application/json\nx-ms-file-name: a\n\n{{\"@odata.id\":\"{SERVICE}\"}}")),
            "--b--\r\n".to_owned(),
        ]
        .concat()
    };
    assert_eq!(answer(BATCH, MULTIPART, &reply(SERVICE)), reply(GATEWAY));
    assert_eq!(
        answer("/api/data/v9.2/a(1)/file", MULTIPART, &reply(SERVICE)),
        reply(SERVICE)
    );
}

#[test]
fn a_parts_length_follows_its_body_or_is_dropped_when_the_body_is_large() {
    let batch = |base: &str, padding: usize, states_length: bool| {
        let json = format!(
            "{{\"@odata.id\":\"{base}/api/a(1)\"}}{}",
            " ".repeat(padding)
        );
        let length = if states_length {
            format!("Content-Length: {}\n", json.len())
        } else {
            String::new()
        };
        part(&format!("POST a HTTP/1.1\n{length}Accept: */*\n\n{json}")) + "--b--"
    };
    assert_eq!(
        send(&batch(GATEWAY, 0, true)).unwrap().0,
        batch(SERVICE, 0, true)
    );
    assert!(send(&batch(GATEWAY, 270_000, true)).unwrap().0 == batch(SERVICE, 270_000, false));
}

#[test]
fn a_part_names_the_services_host_and_loses_the_callers_key() {
    let (sent, _) = send(&part(
        "GET /api/a HTTP/1.1\nHost: localhost:8080\nAuthorization: Bearer key\nDvgate-Key: 1\n",
    ))
    .unwrap();
    assert_eq!(
        sent,
        part("GET /api/a HTTP/1.1\nHost: org.crm.dynamics.com\n")
    );
}

#[test]
fn writes_and_privileges_are_seen_wherever_they_are() {
    let read = part("GET a HTTP/1.1\n\nCallerObjectId: only text in a body");
    let summary = |body: &str| send(&format!("preamble\r\n{read}{body}")).unwrap().1;
    let plain = summary("--b--");
    assert_eq!(
        (plain.parts, plain.writes, plain.privileges),
        (1, false, Privileges::default())
    );
    for write in [
        "delete a HTTP/1.1",
        "GET a HTTP/1.1\nX-HTTP-Method: DELETE",
        "MERGE a HTTP/1.1\n",
    ] {
        assert!(summary(&part(write)).writes, "{write}");
    }
    for body in [
        part("GET a HTTP/1.1\ncallerOBJECTid:1\n"),
        part("GET a?MSCRMCallerID=1 HTTP/1.1\n"),
        in_change_set("POST a HTTP/1.1\nMSCRMCallerID: 1\n"),
        "--b\r\nCallerObjectId: 1\r\n\r\nGET a HTTP/1.1\r\n".to_owned(),
        "--b\r\nCallerObjectId: 1\r\nContent-Type: multipart/mixed; boundary=c\r\n\r\n--c--"
            .to_owned(),
        "--b \t\r\n\r\nGET a HTTP/1.1\r\nCallerObjectId: 1".to_owned(),
    ] {
        assert!(
            summary(&body).privileges.contains(Privilege::Impersonation),
            "{body}"
        );
    }
}

#[test]
fn what_two_parsers_could_read_differently_is_refused() {
    use BatchError::*;
    let get = |headers: &str| part(&format!("GET a HTTP/1.1\n{headers}\n"));
    let enveloped = |headers: &str| format!("--b\r\n{headers}\r\n\r\nGET a HTTP/1.1\r\n\r\n--b--");
    for (body, error) in [
        (get("Prefer: a,\n odata.callback"), Header),
        (get("CallerObjectId : 1"), Header),
        (get(" \nCallerObjectId: 1"), Header),
        (get("A: b\rCallerObjectId: 1"), ControlCharacter),
        (get("Content-Encoding: gzip"), Encoded),
        (get(&format!("A: {}", "a".repeat(200_000))), TooLong),
        (get("\nbody--b\n"), StrayBoundary),
        (get("\nbody\r--b\rmore"), StrayBoundary),
        (get("\n--b junk"), StrayBoundary),
        (get("") + "--b--\r\n" + &get(""), TextAfterEnd),
        (in_change_set("POST a HTTP/1.1\n") + "--c\r\n", TextAfterEnd),
        (
            format!("{CHANGE_SET}--c\r\n\r\nPOST a HTTP/1.1\r\n{}", get("")),
            UnclosedChangeSet,
        ),
        (
            format!("{CHANGE_SET}--c\r\nContent-Type: multipart/mixed; boundary=d\r\n\r\n"),
            Nested,
        ),
        (part("POST /api/data/v9.2/%24Batch HTTP/1.1\n"), Nested),
        (part("DELETE\ta\tHTTP/1.1\n"), RequestLine),
        (enveloped("Content-Transfer-Encoding: base64"), Encoded),
        (
            enveloped("Content-Type: application/http; charset=utf-16"),
            Encoded,
        ),
        (
            enveloped(
                "Content-Type: application/http\r\nContent-Type: multipart/mixed; boundary=c",
            ),
            AmbiguousType,
        ),
        ("-\0-\0b\0".to_owned(), Encoded),
    ] {
        assert_eq!(send(&body).err(), Some(error), "{body:.200}");
    }
}

#[test]
fn the_boundary_must_have_one_reading() {
    let body = part("GET a HTTP/1.1\n");
    for accepted in [
        "Multipart/Mixed;BOUNDARY=b;",
        "multipart/mixed ; charset=UTF-8; boundary=\"b\"",
    ] {
        assert_eq!(send_as(accepted, &body).unwrap().1.parts, 1);
    }
    for parameters in [
        "boundary=a; boundary=b",
        "boundary*=b",
        "x=\"; boundary=a\"; boundary=b",
        "boundary= b",
        "boundary=\"\\b\"",
        "boundary=a,b",
    ] {
        assert_eq!(
            send_as(&format!("multipart/mixed; {parameters}"), &body).err(),
            Some(BatchError::AmbiguousType)
        );
    }
    assert_eq!(
        send_as("application/json", "{}").err(),
        Some(BatchError::NotMultipart)
    );
    let with = |header| {
        request(
            Method::POST,
            BATCH,
            &[("content-type", MULTIPART), header],
            &body,
        )
        .err()
    };
    assert_eq!(
        with(("content-encoding", "gzip")),
        Some(BatchError::Encoded)
    );
    assert_eq!(
        with(("content-type", "multipart/mixed; boundary=a")),
        Some(BatchError::AmbiguousType)
    );
}

#[test]
fn long_urls_and_many_parts_are_left_to_the_service() {
    let long = part(&format!("GET a?{} HTTP/1.1\n", "x".repeat(65_534)));
    assert_eq!(
        send(&(long + &part("GET a HTTP/1.1\n").repeat(1000)))
            .unwrap()
            .1
            .parts,
        1001
    );
}
