//! A call means the same to the upstream as it did to its caller, and so does its answer.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use dvgate::simulator::Settings;
use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::support::{KEY, Mock, Plan, Rig, code_of, header, logged, reply};

async fn in_front_of(upstream: &Mock) -> Rig {
    let plan = Plan::users(1).url(&upstream.url);
    let keys = "concurrency = 4\nheaders = { X-Api-Key = 'of-the-pool' }";
    Rig::start(
        Settings::default(),
        plan.erp(&format!("{}/v1", upstream.url), keys),
    )
    .await
}

#[tokio::test]
async fn every_method_arrives_with_its_body() {
    let upstream = Mock::start(|_, request| reply(207, &[], request.body().clone())).await;
    let rig = in_front_of(&upstream).await;
    for name in ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "MERGE"] {
        let answer = rig
            .call(name.parse().unwrap(), "accounts")
            .body(name)
            .send()
            .await
            .unwrap();
        assert_eq!(answer.status(), 207);
        assert_eq!(answer.text().await.unwrap(), name);
        assert_eq!(upstream.seen().pop().unwrap().method(), name);
    }
    rig.raw("POST /api/data/v9.2/PublishAllXml", "\r\n").await;
    assert_eq!(
        upstream.seen().pop().unwrap().headers()["content-length"],
        "0"
    );

    let head = rig
        .call(Method::HEAD, "accounts")
        .body("12345")
        .send()
        .await
        .unwrap();
    assert_eq!(header(&head, "content-length"), "5");
}

#[tokio::test]
async fn the_path_and_query_arrive_byte_for_byte() {
    let upstream = Mock::start(|_, _| reply(204, &[], "")).await;
    let rig = in_front_of(&upstream).await;
    for (sent, arrives) in [
        (
            "/api/data/v9.2/accounts?$filter=name%20eq%20'R%26D'%20or%20phone%20eq%20'%2B4420'",
            None,
        ),
        (
            "/api/data/v9.2/accounts?$filter=name+eq+'R%26D'+or+phone+eq+'%2B4420'",
            None,
        ),
        (
            "/api/data/v9.2/accounts(number='a%2Fb')?$skiptoken=%253ccookie%2520page&&x",
            None,
        ),
        ("/erp/orders/?a=b", Some("/v1/orders/?a=b")),
        ("/erp", Some("/v1")),
        ("/erp?a=b", Some("/v1?a=b")),
        ("/erp/", Some("/v1/")),
        ("/erp/oauth2/token", Some("/v1/oauth2/token")),
    ] {
        assert!(
            rig.raw(&format!("POST {sent}"), "\r\n")
                .await
                .starts_with("HTTP/1.1 204"),
            "{sent}"
        );
        assert_eq!(
            upstream.seen().pop().unwrap().uri(),
            arrives.unwrap_or(sent)
        );
    }
    assert_eq!(
        code_of(&rig.get("/erpx/orders").send().await.unwrap()),
        (404, "not_found")
    );
}

#[tokio::test]
async fn headers_for_the_gateway_stop_there_and_the_rest_pass() {
    let upstream = Mock::start(|_, _| {
        let id = "x-ms-service-request-id";
        reply(
            200,
            &[
                ("set-cookie", "ARRAffinity=1"),
                (id, "a"),
                (id, "b"),
                ("keep-alive", "timeout=5"),
            ],
            "",
        )
    })
    .await;
    let rig = in_front_of(&upstream).await;
    let passing = [
        ("prefer", "return=representation"),
        ("if-none-match", "null"),
        ("mscrm.suppressduplicatedetection", "false"),
        (
            "traceparent",
            "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        ),
    ];
    let stopping = [
        ("cookie", "a=b"),
        ("dvgate-key", "k"),
        ("ocp-apim-subscription-key", "k"),
        ("proxy-authorization", "k"),
        ("x-original-url", "/admin"),
        ("x-api-key", "of-the-caller"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
    ];
    let request = passing
        .iter()
        .chain(&stopping)
        .fold(rig.get("/erp/orders"), |r, (k, v)| r.header(*k, *v));
    let answer = request.send().await.unwrap();

    let arrived = upstream.seen().pop().unwrap();
    let mut arrived: Vec<_> = arrived
        .headers()
        .iter()
        .map(|(k, v)| (k.as_str(), v.to_str().unwrap()))
        .collect();
    let host = upstream.url.trim_start_matches("http://");
    let mut expected = passing.to_vec();
    expected.extend([
        ("accept", "*/*"),
        ("host", host),
        ("x-api-key", "of-the-pool"),
    ]);
    arrived.sort();
    expected.sort();
    assert_eq!(arrived, expected);

    assert_eq!(
        answer
            .headers()
            .get_all("x-ms-service-request-id")
            .iter()
            .count(),
        2
    );
    assert_eq!(
        [header(&answer, "set-cookie"), header(&answer, "keep-alive")],
        ["", ""]
    );
    assert!(header(&answer, "server-timing").starts_with("queue;dur="));
    assert!(header(&answer, "server-timing").contains(", upstream;dur="));
}

#[tokio::test]
async fn an_answer_is_streamed_and_holds_its_slot_to_its_end() {
    let more = Arc::new(Notify::new());
    let signal = more.clone();
    let upstream = Mock::start(move |_, _| {
        let more = signal.clone();
        let late = stream::once(async move {
            more.notified().await;
            "second"
        });
        let chunks = stream::iter(["first"]).chain(late).map(Ok::<_, Infallible>);
        reply(200, &[], Body::from_stream(chunks))
    })
    .await;
    let rig = in_front_of(&upstream).await;
    let mut answer = rig.get("accounts").send().await.unwrap();
    assert_eq!(answer.chunk().await.unwrap().unwrap(), "first");
    assert_eq!(rig.metric(&["dvgate_in_flight"]).await, 1.0);
    more.notify_one();
    assert_eq!(answer.text().await.unwrap(), "second");
    assert_eq!(rig.metric(&["dvgate_in_flight"]).await, 0.0);
}

#[tokio::test]
async fn a_large_answer_that_breaks_off_does_not_look_complete() {
    let upstream = Mock::start(|_, _| {
        let chunks = [Ok(vec![b'x'; 4 << 20]), Err("the upstream died")];
        reply(200, &[], Body::from_stream(stream::iter(chunks)))
    })
    .await;
    let rig = in_front_of(&upstream).await;
    let whole = async {
        rig.get("accounts")
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
    };
    assert!(whole.await.is_err());
}

#[tokio::test]
async fn there_is_no_anonymous_call() {
    let upstream = Mock::start(|_, _| reply(200, &[], "")).await;
    let rig = in_front_of(&upstream).await;
    for key in [None, Some(""), Some(&KEY[1..]), Some(&KEY.to_uppercase())] {
        let request = rig.http.get(rig.url("accounts"));
        let refusal = key
            .into_iter()
            .fold(request, |r, key| r.bearer_auth(key))
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&refusal), (401, "unauthenticated"));
        assert_eq!(
            refusal.json::<Value>().await.unwrap()["error"]["code"],
            "unauthenticated"
        );
    }
    assert!(upstream.seen().is_empty());
}

#[tokio::test]
async fn a_steering_header_that_makes_no_sense_is_refused() {
    let upstream = Mock::start(|_, _| reply(200, &[], "")).await;
    let rig = in_front_of(&upstream).await;
    for name in ["dvgate-priority", "dvgate-idempotent"] {
        let refusal = rig
            .get("accounts")
            .header(name, "maybe")
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&refusal), (400, "bad_request"));
        assert!(refusal.text().await.unwrap().contains(name));
    }
    assert!(upstream.seen().is_empty());
}

#[tokio::test]
async fn a_body_arrives_whole_after_an_early_answer_and_the_idle_connection_closes() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rig = Rig::start(Settings::default(), Plan::users(1).erp(&url, "")).await;
    let upload = tokio::spawn(
        rig.call(Method::POST, "/erp/files")
            .body(vec![7; 20 << 20])
            .send(),
    );

    let mut socket = BufReader::new(listener.accept().await.unwrap().0);
    while socket.read_line(&mut String::new()).await.unwrap() > 2 {}
    socket
        .write_all(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
        .await
        .unwrap();
    assert_eq!(upload.await.unwrap().unwrap().status(), 202);
    assert_eq!(socket.read_to_end(&mut Vec::new()).await.unwrap(), 20 << 20);
}

#[tokio::test]
async fn a_base_url_may_end_in_a_slash() {
    let rig = Rig::start(logged(), Plan::users(1).erp("{legacy}", "")).await;
    for path in [
        "//api/data/v9.2/accounts",
        "//erp/orders",
        "//_dvgate/jobs/",
    ] {
        assert_eq!(rig.get(path).send().await.unwrap().status(), 200, "{path}");
    }
    assert_eq!(
        rig.simulator.requests()[0].target,
        "/api/data/v9.2/accounts"
    );
}

#[tokio::test]
async fn a_request_that_cannot_be_parsed_is_told_why() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    for query in [r#"@p2=["a","b"]"#, "$filter=name eq 'a'"] {
        let answer = rig
            .raw(
                &format!("GET /api/data/v9.2/accounts?{query}"),
                "Host: gw\r\n\r\n",
            )
            .await;
        assert!(answer.starts_with("HTTP/1.1 400 "), "{answer}");
        assert!(
            answer.contains("dvgate-error: bad_request") && answer.contains("%22"),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn behind_an_ingress_that_ends_tls_links_and_tickets_are_https() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    for (name, value, scheme) in [
        ("X-Forwarded-Proto", "https, http", "https"),
        ("Forwarded", "for=a;proto=https", "https"),
        ("X-Forwarded-Proto", "ftp", "http"),
    ] {
        for is_ticket in ["false", "true"] {
            let call = rig
                .post("accounts", &json!({}))
                .header(name, value)
                .header("Dvgate-Async", is_ticket);
            let answer = call.send().await.unwrap();
            assert!(
                header(&answer, "location").starts_with(&format!("{scheme}://{}/", rig.address))
            );
        }
    }
}
