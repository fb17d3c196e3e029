//! Arrays that become one call an item.

use dvgate::simulator::{FAILING_VALUE, Fault, Settings};
use http::Method;
use serde_json::json;

use super::{Bench, all_but, as_other, column, json_of, legacy_numbers, records, split, submit};
use crate::support::{Mock, Plan, code_of, header, logged, ms, reply, until};

async fn legacy(latency_ms: u64) -> Bench {
    let settings = Settings {
        latency: ms(latency_ms),
        ..logged()
    };
    Bench::start(settings, Plan::users(1).erp("{legacy}", "concurrency = 8")).await
}

#[tokio::test]
async fn a_partial_failure_shows_in_input_order_under_a_status_that_nobody_retries() {
    let rig = legacy(0).await;
    rig.simulator.inject(Fault::Stall(ms(200)));
    let ticket = submit(split(&rig, Method::POST, "/erp/orders", &records(3, &[1]))).await;
    let result = ticket.result(&rig).await;
    assert_eq!(
        (
            result.status().as_u16(),
            header(&result, "dvgate-job-state")
        ),
        (422, "failed")
    );
    assert_eq!(
        result.json::<serde_json::Value>().await.unwrap()["failed"],
        1
    );
    let items = ticket.items(&rig, "").await;
    assert_eq!(column(&items, "index"), [0, 1, 2]);
    assert_eq!(column(&items, "status"), [200, 400, 200]);
    assert_eq!(items[2]["body"]["body"], r#"{"name":"2"}"#);
    assert_eq!(
        column(&ticket.items(&rig, "?state=failed").await, "index"),
        [1]
    );
    assert_eq!(rig.simulator.stats().legacy.calls, 3);
}

#[tokio::test]
async fn every_form_of_input_sends_each_item_byte_for_byte() {
    let rig = legacy(0).await;
    let item = r#"{ "n": 1.10, "big": 12345678901234567890123, "é": "\u00e9" }"#;
    for (on, body) in [
        ("*", format!("[{item},{item}]")),
        ("*", format!("\u{feff}{item}\r\n\r\n{item}")),
        (
            "/a/value",
            format!(r#"{{"a":{{"value":[{item}, {item}]}}}}"#),
        ),
    ] {
        let call = rig
            .call(Method::POST, "/erp/orders")
            .header("Dvgate-Split-On", on);
        let call = call
            .header("Content-Type", "application/x-ndjson")
            .header("Idempotency-Key", body.len());
        assert_eq!(
            submit(call.body(body)).await.result(&rig).await.status(),
            200
        );
    }
    let empty = submit(split(&rig, Method::POST, "/erp/orders", &[])).await;
    assert_eq!(empty.ending(&rig).await, ("succeeded".into(), [0; 4]));
    let calls = rig.simulator.legacy_calls();
    assert_eq!(calls.len(), 6);
    for call in calls {
        assert_eq!(call.body, item);
        assert_eq!(call.headers["content-type"], "application/json");
        assert!(!call.headers.contains_key("idempotency-key"));
    }
}

#[tokio::test]
async fn a_bad_split_starts_nothing_and_says_why() {
    let rig = legacy(0).await;
    let broken = format!(
        "{}{{\"name\": oops}}\n",
        "{\"name\":\"fine\"}\n".repeat(50_000)
    );
    for (path, (name, value), body, complaint) in [
        ("/erp/orders", ("X", ""), &*broken, "line 50001"),
        (
            "/erp/orders",
            ("Dvgate-Parallelism", "0"),
            "[]",
            "dvgate-parallelism",
        ),
        (
            "/erp/orders",
            ("Dvgate-Batch-Size", "1001"),
            "[]",
            "1 to 1000",
        ),
        ("/erp/orders", ("Dvgate-On-Error", "halt"), "[]", "`stop`"),
        ("/erp/orders/{id", ("X", ""), "[]", "field's name"),
        ("$batch", ("X", ""), "[]", "cannot be split"),
    ] {
        let call = rig.call(Method::POST, path).header("Dvgate-Split-On", "*");
        let answer = call
            .header(name, value)
            .body(body.to_owned())
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&answer), (400, "bad_request"));
        let text = answer.text().await.unwrap();
        assert!(text.contains(complaint), "{text}");
    }
    assert_eq!(
        json_of(rig.get("/_dvgate/jobs")).await,
        json!({ "value": [] })
    );
    assert_eq!(rig.simulator.stats().legacy.calls, 0);
}

#[tokio::test]
async fn a_template_value_stays_data_and_an_item_without_one_fails_unsent() {
    let rig = legacy(0).await;
    let items = [
        json!({ "id": "a/b?c#d" }),
        json!({ "id": ".." }),
        json!({}),
        json!({ "id": null }),
        json!({ "id": 7 }),
    ];
    let call = split(&rig, Method::PUT, "/erp/orders/{id}", &items);
    let ticket = submit(call.header("Dvgate-Parallelism", "1")).await;
    assert_eq!(ticket.ending(&rig).await.1, [2, 3, 0, 0]);
    assert_eq!(
        column(&ticket.items(&rig, "").await, "status"),
        [200, 400, 400, 400, 200]
    );
    let calls = rig.simulator.legacy_calls();
    let ends: Vec<_> = calls
        .iter()
        .map(|call| call.target.split_once("/orders/").unwrap().1)
        .collect();
    assert_eq!(ends, ["a%2Fb%3Fc%23d", "7"]);

    let aimed = submit(split(
        &rig,
        Method::POST,
        "{set}",
        &[json!({ "set": "$batch" })],
    ))
    .await;
    assert_eq!(aimed.ending(&rig).await.1, [0, 1, 0, 0]);
    assert_eq!(rig.simulator.stats().total.requests, 0);
}

#[tokio::test]
async fn parallelism_is_a_cap_and_at_one_an_order() {
    let settings = Settings {
        latency: ms(30),
        ..logged()
    };
    let rig = Bench::start(settings, Plan::users(1).erp("{legacy}", "concurrency = 8")).await;
    let three =
        split(&rig, Method::POST, "accounts", &records(30, &[])).header("Dvgate-Batch-Size", "1");
    let three = submit(three.header("Dvgate-Parallelism", "3")).await;
    let one = submit(
        split(&rig, Method::POST, "/erp/orders", &records(20, &[4]))
            .header("Dvgate-Parallelism", "1"),
    )
    .await;
    assert_eq!(
        (three.ending(&rig).await.1, one.ending(&rig).await.1),
        ([30, 0, 0, 0], [19, 1, 0, 0])
    );
    let seen = rig.simulator.stats();
    assert!((2..=3).contains(&seen.total.peak_in_flight));
    assert_eq!((seen.total.requests, seen.legacy.overlaps), (30, 0));
    assert_eq!(legacy_numbers(&rig.simulator), all_but(20, &[]));
}

#[tokio::test]
async fn items_of_one_url_run_in_order_and_a_failure_skips_the_later_ones() {
    let rig = legacy(2).await;
    let mut items = records(60, &[31]);
    for (n, item) in items.iter_mut().enumerate() {
        item["id"] = json!(n % 3);
    }
    let ticket = submit(split(&rig, Method::PUT, "/erp/orders/{id}", &items)).await;
    let later = [34, 37, 40, 43, 46, 49, 52, 55, 58];
    assert_eq!(ticket.ending(&rig).await.1, [50, 1, 0, 9]);
    assert_eq!(
        column(&ticket.items(&rig, "?state=skipped").await, "index"),
        later
    );
    let mut sent = legacy_numbers(&rig.simulator);
    sent.sort_by_key(|n| n % 3);
    let mut expected = all_but(60, &later);
    expected.sort_by_key(|n| n % 3);
    assert_eq!(sent, expected);
}

#[tokio::test]
async fn a_retry_does_not_put_data_over_an_unknown_write_unasked() {
    let rig = legacy(0).await;
    rig.simulator.inject(Fault::DropAfterExecuting);
    let items = [0, 1].map(|n| json!({ "id": "a", "name": n.to_string() }));
    let ticket = submit(split(&rig, Method::PUT, "/erp/orders/{id}", &items)).await;
    assert_eq!(ticket.ending(&rig).await.1, [0, 0, 1, 1]);
    assert_eq!(
        ticket.retry(&rig, "").await.ending(&rig).await.1,
        [0, 0, 1, 1]
    );
    assert_eq!(
        ticket
            .retry(&rig, "?unknown=true")
            .await
            .ending(&rig)
            .await
            .1,
        [2, 0, 0, 0]
    );
    assert_eq!(legacy_numbers(&rig.simulator), [0, 0, 1]);
}

#[tokio::test]
async fn stop_skips_the_rest_and_a_retry_runs_only_what_did_not_succeed() {
    let upstream = Mock::start(|n, _| reply(if n == 3 { 400 } else { 204 }, &[], "")).await;
    let rig = Bench::start(Settings::default(), Plan::users(1).erp(&upstream.url, "")).await;
    let ticket = submit(
        split(&rig, Method::POST, "/erp/orders", &records(8, &[]))
            .header("Dvgate-On-Error", "stop"),
    )
    .await;
    assert_eq!(ticket.ending(&rig).await, ("failed".into(), [3, 1, 0, 4]));
    assert_eq!(
        ticket.retry(&rig, "").await.ending(&rig).await,
        ("succeeded".into(), [8, 0, 0, 0])
    );
    let sent = super::numbers(
        upstream
            .seen()
            .iter()
            .map(|it| serde_json::from_slice(it.body()).unwrap()),
    );
    assert_eq!(sent, [0, 1, 2, 3, 3, 4, 5, 6, 7]);

    let items = [
        json!({ "id": 1 }),
        json!({ "name": FAILING_VALUE }),
        json!({ "id": 3 }),
    ];
    let unfit =
        submit(split(&rig, Method::PUT, "/erp/{id}", &items).header("Dvgate-On-Error", "stop"))
            .await;
    assert_eq!(unfit.ending(&rig).await.1, [1, 1, 0, 1]);
}

#[tokio::test]
async fn cancel_skips_what_has_not_started_and_a_retry_takes_it_up() {
    let rig = legacy(0).await;
    rig.simulator.inject(Fault::Stall(ms(1500)).times(2));
    let ticket = submit(
        split(&rig, Method::POST, "/erp/orders", &records(2100, &[]))
            .header("Dvgate-Parallelism", "2"),
    )
    .await;
    until("two calls", async || {
        rig.simulator.stats().legacy.in_flight == 2
    })
    .await;
    let early = rig
        .call(Method::POST, &ticket.path("/retry"))
        .send()
        .await
        .unwrap();
    assert_eq!(code_of(&early), (409, "conflict"));
    assert_eq!(ticket.cancel(&rig).await["skipped"], 2098);
    assert_eq!(
        ticket.ending(&rig).await,
        ("cancelled".into(), [2, 0, 0, 2098])
    );
    assert_eq!(
        column(&ticket.items(&rig, "?state=skipped").await, "index"),
        all_but(2100, &[0, 1])
    );

    assert_eq!(
        ticket.retry(&rig, "").await.ending(&rig).await.1,
        [2100, 0, 0, 0]
    );
    assert_eq!(rig.simulator.stats().legacy.calls, 2100);
    assert_eq!(ticket.items(&rig, "").await.len(), 2100);
}

#[tokio::test]
async fn a_huge_split_starves_neither_a_later_ticket_nor_another_callers_split() {
    let rig = legacy(20).await;
    let huge = submit(split(
        &rig,
        Method::POST,
        "/erp/orders",
        &records(50_000, &[]),
    ))
    .await;
    until("the split to run", async || {
        rig.simulator.stats().legacy.calls > 8
    })
    .await;
    let others = as_other(&rig, Method::POST, "/erp/orders").header("Dvgate-Split-On", "*");
    let others = submit(others.json(&records(20, &[]))).await;
    assert_eq!(
        submit(rig.get("/erp/orders"))
            .await
            .result(&rig)
            .await
            .status(),
        200
    );
    let poll = async || {
        rig.http
            .get(&others.location)
            .send()
            .await
            .unwrap()
            .status()
    };
    until("the other split", async || poll().await == 200).await;
    assert!(huge.cancel(&rig).await["skipped"].as_u64().unwrap() > 40_000);
}
