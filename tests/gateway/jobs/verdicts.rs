//! A write is sent again only on evidence that it did not run, on every path.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use dvgate::simulator::{Fault, Settings, Simulator};
use http::{Method, Request};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::{Bench, all_but, records, split, stored, submit, table_numbers};
use crate::database::Database;
use crate::support::{
    Mock, Plan, Process, batch, code_of, header, logged, multipart, odata_error, reply, until,
};

const BULK: &str = "accounts/Microsoft.Dynamics.CRM.CreateMultiple";

fn rows(count: usize) -> Vec<Value> {
    let row = |n: usize| json!({ "@odata.type": "Microsoft.Dynamics.CRM.account", "name": n.to_string() });
    (0..count).map(row).collect()
}

fn text(request: &Request<Bytes>) -> &str {
    str::from_utf8(request.body()).unwrap()
}

fn deadlock() -> String {
    odata_error("0x80044150", "Sql Number: 1205")
}

async fn against(service: &Mock, plan: Plan) -> Bench {
    Bench::start(Settings::default(), plan.url(&service.url)).await
}

#[tokio::test]
async fn a_bulk_message_that_is_throttled_midway_is_not_sent_again_on_any_path() {
    for steering in [
        ("X-Direct", "true"),
        ("Dvgate-Async", "true"),
        ("Idempotency-Key", "k"),
    ] {
        let service = Mock::start(|number, request| {
            let mut error = json!({ "code": "" });
            if request
                .headers()
                .get("prefer")
                .is_some_and(|it| it.to_str().unwrap().contains("annotations=\"*\""))
            {
                error["@x.BulkApiErrorDetails"] = r#"[{"RequestIndex":7,"StatusCode":429}]"#.into();
            }
            reply(
                if number == 0 { 429 } else { 204 },
                &[("Retry-After", "1")],
                json!({ "error": error }).to_string(),
            )
        })
        .await;
        let plan = Plan::users(2).pool("headers = { Prefer = 'odata.include-annotations=\"-*\"' }");
        let rig = against(&service, plan).await;
        let call = rig.post(BULK, &json!({ "Targets": rows(8) }));
        let answer = match steering {
            ("Dvgate-Async", _) => submit(call).await.result(&rig).await,
            (name, value) => call.header(name, value).send().await.unwrap(),
        };
        assert_eq!(code_of(&answer), (424, "partly_executed"), "{steering:?}");
        assert_eq!(service.seen().len(), 1);
    }
}

#[tokio::test]
async fn what_ran_and_was_answered_by_a_proxys_page_is_unknown() {
    let rig = Bench::start(logged(), Plan::users(2)).await;
    let mut written = 0;
    for status in [400, 403, 404, 408, 409, 429, 499] {
        for (path, count) in [("accounts", 8), (BULK, 8), ("accounts", 1)] {
            rig.simulator.inject(Fault::StatusAfterExecuting(status));
            let ticket = submit(split(&rig, Method::POST, path, &rows(count))).await;
            assert_eq!(
                ticket.ending(&rig).await.1,
                [0, 0, count as u64, 0],
                "{status} {path}"
            );
            written += count;
            assert_eq!(rig.simulator.rows("accounts").len(), written);
            // The users would be benched for the rest of the test.
            if status == 429 {
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_pools_headers_join_the_calls_and_reach_packed_items() {
    let user = uuid::Uuid::new_v4().to_string();
    let service = Mock::start(|_, _| multipart(200, &vec![(204, String::new()); 2])).await;
    let headers = "headers = { Prefer = 'odata.maxpagesize=9,return=minimal,odata.continue-on-error', X-Proxy-Key = 'k', \
        MSCRMCallerID = 'pool', CallerObjectId = 'pool', 'MSCRM.SuppressDuplicateDetection' = 'false' }";
    let rig = against(
        &service,
        Plan::users(1)
            .pool(headers)
            .caller(&format!("act_as = '{user}'")),
    )
    .await;
    let own = |call: reqwest::RequestBuilder| call.header("Prefer", "return=representation");
    own(rig.post("accounts", &json!({}))).send().await.unwrap();
    let in_order =
        split(&rig, Method::POST, "accounts", &rows(2)).header("Dvgate-Parallelism", "1");
    submit(own(in_order)).await.result(&rig).await;

    let [alone, packed] = &service.seen()[..] else {
        panic!("not two requests")
    };
    let preferences = "return=representation,odata.maxpagesize=9,odata.continue-on-error";
    assert_eq!(alone.headers()["prefer"], preferences);
    for request in [alone, packed] {
        assert_eq!(request.headers()["callerobjectid"], user);
        assert_eq!(request.headers()["x-proxy-key"], "k");
        assert!(!request.headers().contains_key("mscrmcallerid"));
    }
    assert!(
        !packed.headers().contains_key("prefer"),
        "the batch must stop at a failure"
    );
    for line in [
        &format!("Prefer: {preferences}"),
        "mscrm.suppressduplicatedetection: false",
    ] {
        assert_eq!(text(packed).matches(line).count(), 2, "{line}");
    }
    assert!(!text(packed).contains("x-proxy-key"));
}

#[tokio::test]
async fn only_the_part_that_got_a_503_is_in_doubt() {
    let service = Mock::start(|_, request| {
        let parts = text(request).matches("POST ").count();
        match parts {
            100 | 4 => multipart(503, &[204, 204, 503].map(|status| (status, String::new()))),
            _ => multipart(200, &vec![(204, String::new()); parts]),
        }
    })
    .await;
    let rig = against(&service, Plan::users(1)).await;
    let ticket = submit(
        split(&rig, Method::POST, "accounts", &rows(100)).header("Dvgate-Batch-Size", "100"),
    )
    .await;
    assert_eq!(ticket.ending(&rig).await.1, [99, 0, 1, 0]);
    assert_eq!(text(&service.seen()[1]).matches("POST ").count(), 97);

    let answer = batch(&rig, &["POST accounts HTTP/1.1\r\n\r\n{}"; 4])
        .send()
        .await
        .unwrap();
    assert_eq!(code_of(&answer), (424, "partly_executed"));
    assert_eq!(header(&answer, "dvgate-upstream-status"), "503");
    assert_eq!(
        answer.text().await.unwrap().matches("HTTP/1.1 204").count(),
        2
    );
}

#[tokio::test]
async fn a_cancelled_job_and_a_new_call_under_its_key_write_once_between_them() {
    let rig = Bench::start(logged(), Plan::users(1).erp("{legacy}", "")).await;
    for (key, retried_first) in [("a", true), ("b", false)] {
        let blocker = rig
            .get("/erp/slow")
            .header(dvgate::simulator::LATENCY_HEADER, "500ms");
        submit(blocker).await;
        let call = || {
            rig.post("/erp/orders", &json!({ "name": key }))
                .header("Idempotency-Key", key)
        };
        let cancelled = submit(call()).await;
        assert_eq!(cancelled.cancel(&rig).await["state"], "cancelled");
        if retried_first {
            cancelled.retry(&rig, "").await;
        }
        let repeated = submit(call()).await;
        assert_eq!(repeated.id == cancelled.id, retried_first);
        assert_eq!(repeated.result(&rig).await.status(), 200);
        if !retried_first {
            let retry = rig
                .call(Method::POST, &cancelled.path("/retry"))
                .send()
                .await
                .unwrap();
            assert_eq!(code_of(&retry), (409, "conflict"));
        }
    }
    let calls = rig.simulator.legacy_calls();
    assert_eq!(calls.iter().filter(|call| !call.body.is_empty()).count(), 2);
}

#[tokio::test]
async fn a_drain_while_a_stopped_batch_waits_for_its_probe_leaves_nothing_unknown_that_is_not() {
    for (hides, expected) in [(false, [50, 0, 0, 0]), (true, [0, 0, 50, 0])] {
        let settings = Settings {
            hide_batch_successes: hides,
            ..logged()
        };
        let (simulator, database) = (
            Simulator::start(settings).await.unwrap(),
            Database::fresh().await,
        );
        let plan = Plan::users(1).top("drain_timeout = '1s'");
        let (folder, toml) = (
            TempDir::new().unwrap(),
            stored(plan, &database).toml(&simulator),
        );
        let mut first = Process::serve(folder.path(), &toml).await;
        simulator.inject(Fault::ThrottleBatch {
            after: 0,
            retry_after: Duration::from_secs(3),
        });
        let call = split(&first, Method::POST, "accounts", &records(50, &[]))
            .header("Dvgate-Batch-Size", "50");
        let ticket = submit(call.header("Dvgate-Parallelism", "1")).await;
        until("the bench", async || {
            first.metric(&["dvgate_throttles_total"]).await > 0.0
        })
        .await;
        first.signal("TERM").await;
        first.exit().await;

        let second = Process::serve(folder.path(), &toml).await;
        assert_eq!(ticket.ending(&second).await.1, expected);
        assert_eq!(
            table_numbers(&simulator, "accounts"),
            all_but(expected[0] as usize, &[])
        );
    }
}

#[tokio::test]
async fn a_probe_that_shows_nothing_leaves_a_stopped_batch_unknown() {
    let refused = |message: &str| vec![(403, odata_error("0x80040220", message))];
    for shown in [
        refused("No right to WhoAmI"),
        vec![(200, "{}".to_owned()); 2],
    ] {
        let service = Mock::start(move |number, _| match number {
            0 => multipart(400, &[(400, odata_error("0x80040265", "No."))]),
            _ => multipart(shown[0].0, &shown),
        })
        .await;
        let rig = against(&service, Plan::users(1)).await;
        let ticket = submit(
            split(&rig, Method::POST, "accounts", &rows(5)).header("Dvgate-Parallelism", "1"),
        )
        .await;
        assert_eq!(ticket.ending(&rig).await.1, [0, 0, 5, 0]);
        assert_eq!(service.seen().len(), 2);
    }
}

#[tokio::test]
async fn a_429_that_comes_before_a_large_body_is_read_is_not_lost_to_the_reset() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let busy = odata_error("0x80071151", "Busy.");
        while let Ok((socket, _)) = listener.accept().await {
            let mut socket = BufReader::new(socket);
            while socket.read_line(&mut String::new()).await.unwrap() > 2 {}
            let answer = format!(
                "HTTP/1.1 429 Busy\r\nContent-Length: {}\r\n\r\n{busy}",
                busy.len()
            );
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    let (simulator, folder) = (
        Simulator::start(Settings::default()).await.unwrap(),
        TempDir::new().unwrap(),
    );
    let gateway = Process::serve(folder.path(), &Plan::users(1).url(&url).toml(&simulator)).await;
    let file = Bytes::from(vec![0; 8 << 20]);
    for _ in 0..40 {
        let upload = gateway
            .call(Method::PATCH, "accounts(1)/file")
            .body(file.clone());
        assert_eq!(code_of(&upload.send().await.unwrap()), (429, ""));
    }
}

#[tokio::test]
async fn an_answer_that_cannot_be_spooled_for_a_moment_is_kept_whole() {
    let service = Mock::start(|_, _| reply(201, &[], vec![b'x'; 5 << 20])).await;
    let (simulator, folder) = (
        Simulator::start(Settings::default()).await.unwrap(),
        TempDir::new().unwrap(),
    );
    let mut command = Process::command(
        folder.path(),
        &Plan::users(1).url(&service.url).toml(&simulator),
    );
    let spools = folder.path().join("spools");
    let gateway = Process::spawn(command.env("TMPDIR", &spools)).await;
    let ticket = submit(gateway.post("accounts", &json!({}))).await;
    until("the call", async || !service.seen().is_empty()).await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    std::fs::create_dir(&spools).unwrap();
    let answer = ticket.result(&gateway).await;
    assert_eq!(answer.status(), 201);
    assert_eq!(answer.bytes().await.unwrap().len(), 5 << 20);
}

#[tokio::test]
async fn a_deadlocked_action_is_not_sent_again() {
    let service = Mock::start(|_, _| reply(500, &[], deadlock())).await;
    let rig = against(&service, Plan::users(1)).await;
    let action = || rig.post("emails(1)/Microsoft.Dynamics.CRM.SendEmail", &json!({}));
    assert_eq!(action().send().await.unwrap().status(), 500);
    assert_eq!(submit(action()).await.result(&rig).await.status(), 500);
    assert_eq!(service.seen().len(), 2);
}

#[tokio::test]
async fn a_change_set_that_was_rolled_back_is_sent_again_if_it_is_the_whole_batch() {
    let write = |target| {
        format!(
            "--c\r\nContent-Type: application/http\r\n\r\nPOST {target} HTTP/1.1\r\n\r\n{{}}\r\n"
        )
    };
    let set = |second| {
        format!(
            "--b\r\nContent-Type: multipart/mixed; boundary=c\r\n\r\n{}{}--c--\r\n",
            write("accounts"),
            write(second)
        )
    };
    for (status, error) in [(500, deadlock()), (429, odata_error("0x80072321", ""))] {
        for (parts, sent) in [
            (set("contacts"), 2),
            (set("contacts").repeat(2), 1),
            (set("SendEmail"), 1),
        ] {
            let error = error.clone();
            let service = Mock::start(move |number, _| match number {
                0 => multipart(status, &[(status, error.clone())]),
                _ => multipart(200, &[]),
            })
            .await;
            let rig = against(&service, Plan::users(2)).await;
            let call = rig
                .call(Method::POST, "$batch")
                .header("Content-Type", "multipart/mixed; boundary=b");
            let answer = call.body(parts + "--b--\r\n").send().await.unwrap();
            assert_eq!(
                (answer.status() == 200, service.seen().len()),
                (sent == 2, sent)
            );
        }
    }
}

#[tokio::test]
async fn a_fault_of_every_row_ends_a_bulk_split_after_a_few_calls() {
    for (status, code, message) in [
        (
            400,
            "0x80048d19",
            "The property 'name' does not exist on type 'Microsoft.Dynamics.CRM.account'.",
        ),
        (
            403,
            "0x80040220",
            "Principal user is missing prvCreateAccount privilege.",
        ),
        (
            404,
            "0x80060888",
            "Resource not found for the segment 'accounts'.",
        ),
    ] {
        let service = Mock::start(move |_, _| reply(status, &[], odata_error(code, message))).await;
        let rig = against(&service, Plan::users(1)).await;
        let ticket = submit(split(&rig, Method::POST, BULK, &rows(1500))).await;
        assert_eq!(ticket.ending(&rig).await.1, [0, 1500, 0, 0]);
        assert!(service.seen().len() <= 15, "{} calls", service.seen().len());
        let last = rig.get(&ticket.path("/items/1499")).send().await.unwrap();
        assert_eq!(last.status(), status);
        assert!(last.text().await.unwrap().contains(message));
    }
}

#[tokio::test]
async fn an_unknown_column_fails_only_the_rows_that_have_it() {
    let service = Mock::start(|_, request| match text(request).contains("colour") {
        true => reply(
            400,
            &[],
            odata_error(
                "0x0",
                "Invalid property 'colour' was found in entity 'account'.",
            ),
        ),
        false => reply(204, &[], Body::empty()),
    })
    .await;
    let rig = against(&service, Plan::users(1)).await;
    let mut items = rows(900);
    items
        .iter_mut()
        .enumerate()
        .filter(|(n, _)| n % 100 != 99)
        .for_each(|(_, row)| row["colour"] = "red".into());
    let ticket = submit(split(&rig, Method::POST, BULK, &items)).await;
    assert_eq!(ticket.ending(&rig).await.1, [9, 891, 0, 0]);
}
