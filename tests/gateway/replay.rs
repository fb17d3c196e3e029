//! What is sent again, and what never is.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use dvgate::simulator::{Fault, LATENCY_HEADER, Settings};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};

use crate::support::{Mock, Plan, Rig, batch, code_of, header, logged, ms, reply};

#[tokio::test]
async fn a_write_whose_answer_was_lost_is_not_sent_again() {
    let faults = [
        (Fault::DropAfterExecuting, ""),
        (Fault::StatusAfterExecuting(502), "502"),
        (Fault::StatusAfterExecuting(503), "503"),
        (Fault::StatusAfterExecuting(504), "504"),
    ];
    let rig = Rig::start(Settings::default(), Plan::users(2)).await;
    for (fault, upstream_status) in faults {
        rig.simulator.inject(fault);
        let answer = rig.post("accounts", &json!({})).send().await.unwrap();
        assert_eq!(code_of(&answer), (424, "outcome_unknown"));
        assert_eq!(header(&answer, "dvgate-upstream-status"), upstream_status);
    }
    assert_eq!(rig.simulator.rows("accounts").len(), faults.len());
}

#[tokio::test]
async fn reads_and_idempotent_writes_are_sent_again() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    for fault in [Fault::Drop, Fault::CutAnswer, Fault::Status(503)] {
        rig.simulator.inject(fault.times(2));
        let page: Value = rig
            .get("contacts")
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        assert_eq!(page["value"], json!([]));
    }
    rig.simulator.inject(Fault::DropAfterExecuting);
    let upsert = rig
        .call(Method::PATCH, "accounts(accountnumber='1')")
        .json(&json!({}));
    assert_eq!(
        upsert
            .header("Dvgate-Idempotent", "true")
            .send()
            .await
            .unwrap()
            .status(),
        204
    );
    assert_eq!(rig.simulator.stats().total.writes, 2);
}

#[tokio::test]
async fn a_read_is_tried_three_times_and_no_more() {
    let rig = Rig::start(logged(), Plan::users(1).pool("timeout = '1s'")).await;
    for (fault, expected) in [
        (Fault::Drop, (502, "upstream_failed")),
        (Fault::Status(503), (503, "")),
        (Fault::Stall(ms(30_000)), (504, "upstream_failed")),
    ] {
        rig.simulator.inject(fault.times(3));
        assert_eq!(
            code_of(&rig.get("accounts").send().await.unwrap()),
            expected
        );
    }
    assert_eq!(rig.simulator.requests().len(), 9);

    let slow = rig
        .post("accounts", &json!({}))
        .header(LATENCY_HEADER, "30s");
    assert_eq!(
        code_of(&slow.send().await.unwrap()),
        (424, "outcome_unknown")
    );
    assert_eq!(rig.simulator.requests().len(), 10);
}

#[tokio::test]
async fn a_kept_alive_connection_that_dies_on_reuse_repeats_only_reads() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let methods = Arc::new(Mutex::new(Vec::new()));
    let seen = methods.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut socket = BufReader::new(socket);
            for answer in ["HTTP/1.1 204 No Content\r\n\r\n", ""] {
                let mut head = String::new();
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                seen.lock()
                    .extend(head.split_once(' ').map(|(method, _)| method.to_owned()));
                socket.write_all(answer.as_bytes()).await.unwrap();
            }
        }
    });
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&url)).await;
    let send = async |method| rig.call(method, "accounts").send().await.unwrap().status();
    assert_eq!(
        [send(Method::GET).await, send(Method::GET).await],
        [204, 204]
    );
    assert_eq!(
        [send(Method::POST).await, send(Method::GET).await],
        [424, 204]
    );
    assert_eq!(send(Method::PATCH).await, 424);
    assert_eq!(
        *methods.lock(),
        ["GET", "GET", "GET", "POST", "GET", "PATCH"]
    );
}

#[tokio::test]
async fn a_write_that_never_left_is_reported_as_unsent() {
    // Bound, so that no other test gets the port, and not listening.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let plan = Plan::users(1).url(&format!("http://{}", closed.local_addr().unwrap()));
    let rig = Rig::start(Settings::default(), plan).await;
    let refusal = rig.post("accounts", &json!({})).send().await.unwrap();
    assert_eq!(code_of(&refusal), (503, "upstream_unreachable"));
    assert_ne!(header(&refusal, "retry-after"), "");
    assert_eq!(
        rig.metric(&["dvgate_replays_total", "never_sent"]).await,
        2.0
    );
}

#[tokio::test]
async fn a_deadlock_victim_is_sent_again() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    rig.simulator.inject(Fault::Deadlock);
    assert_eq!(
        rig.post("accounts", &json!({}))
            .send()
            .await
            .unwrap()
            .status(),
        204
    );
    assert_eq!(rig.simulator.rows("accounts").len(), 1);
}

#[tokio::test]
async fn a_429_about_the_environment_is_relayed_and_benches_nobody() {
    let rig = Rig::start(logged(), Plan::users(1).pool("max_wait = '1s'"))
        .await
        .warm()
        .await;
    rig.simulator.inject(Fault::EnvironmentBusy);
    assert_eq!(
        code_of(&rig.get("accounts").send().await.unwrap()),
        (429, "")
    );
    assert_eq!(rig.burst(1, "accounts").await, [200]);
    assert_eq!(rig.simulator.requests().len(), 2);
}

#[tokio::test]
async fn every_form_of_retry_after_benches() {
    let date = httpdate::fmt_http_date(SystemTime::now() + ms(600_000));
    let forms = [(Some("86400"), 86_400), (Some("soon"), 5), (None, 5)];
    for (form, seconds) in [(Some(date.as_str()), 600)].into_iter().chain(forms) {
        let stated = form.map(String::from);
        let upstream = Mock::start(move |_, _| {
            let headers = Vec::from_iter(stated.as_deref().map(|value| ("retry-after", value)));
            reply(429, &headers, "")
        })
        .await;
        let started = Instant::now();
        let plan = Plan::users(2).url(&upstream.url).pool("max_wait = '2s'");
        let rig = Rig::start(Settings::default(), plan).await.warm().await;
        let refusal = rig.get("accounts").send().await.unwrap();
        assert_eq!(code_of(&refusal), (429, "queue_timeout"));
        let wait: u64 = header(&refusal, "retry-after").parse().unwrap();
        assert!(
            wait <= seconds && wait + started.elapsed().as_secs() + 2 >= seconds,
            "{form:?}: {wait}"
        );
        assert_eq!(upstream.seen().len(), 2, "once on each credential");
    }
}

#[tokio::test]
async fn only_a_batch_that_never_started_is_sent_again() {
    let ran = "--r\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n\r\n\
        --r\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 429 Too Many Requests\r\n\
        Retry-After: 60\r\n\r\n\r\n--r--\r\n";
    let multipart = "multipart/mixed; boundary=r";
    let plain = r#"{"error":{"code":"0x80072322","message":"Number of requests exceeded"}}"#;
    for (status, media, body, expected, sent) in [
        (200, multipart, ran, (200, ""), 1),
        (429, multipart, ran, (424, "partly_executed"), 1),
        (401, multipart, ran, (401, ""), 1),
        (429, "application/json", plain, (200, ""), 2),
    ] {
        let upstream = Mock::start(move |number, _| match number {
            0 => reply(status, &[("content-type", media)], body),
            _ => reply(200, &[("content-type", multipart)], ran),
        })
        .await;
        let rig = Rig::start(Settings::default(), Plan::users(2).url(&upstream.url)).await;
        let create = "POST accounts HTTP/1.1\r\nContent-Type: application/json\r\n\r\n{}";
        let answer = batch(&rig, &[create; 3]).send().await.unwrap();
        assert_eq!(code_of(&answer), expected);
        assert_eq!(answer.text().await.unwrap(), ran);
        assert_eq!(upstream.seen().len(), sent);
    }
}

#[tokio::test]
async fn a_429_inside_a_batch_that_is_answered_200_benches_its_user() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::ThrottleBatch {
        after: 1,
        retry_after: ms(600_000),
    });
    let request = batch(&rig, &["GET accounts HTTP/1.1\r\n\r\n"; 3]);
    let answer = request
        .header("Prefer", "odata.continue-on-error")
        .send()
        .await
        .unwrap();
    assert_eq!(answer.status(), 200);
    assert!(answer.text().await.unwrap().contains("HTTP/1.1 429"));

    assert_eq!(
        code_of(&rig.get("accounts").send().await.unwrap()),
        (429, "queue_timeout")
    );
    assert_eq!(rig.simulator.requests().len(), 1);
    assert_eq!(rig.metric(&["dvgate_throttles_total"]).await, 1.0);
}

#[tokio::test]
async fn a_connection_that_the_upstream_closed_while_idle_is_not_used_for_a_write() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&url)).await;
    for _ in 0..3 {
        let write = tokio::spawn(rig.call(Method::POST, "accounts").send());
        let mut socket = BufReader::new(listener.accept().await.unwrap().0);
        while socket.read_line(&mut String::new()).await.unwrap() > 2 {}
        socket
            .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
            .await
            .unwrap();
        assert_eq!(write.await.unwrap().unwrap().status(), 204);
    }
}
