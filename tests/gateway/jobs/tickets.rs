//! A call that is answered with a ticket, and who may follow it.

use std::time::Duration;

use dvgate::simulator::{FAILING_VALUE, Fault, LATENCY_HEADER, Limit, Settings};
use http::Method;
use serde_json::json;

use super::{Bench, as_other, json_of, submit};
use crate::support::{Mock, Plan, code_of, header, logged, reply, until};

#[tokio::test]
async fn polls_are_202_from_the_first_and_then_always_the_upstreams_answer() {
    let rig = Bench::start(Settings::default(), Plan::users(1)).await;
    let call = rig.post("accounts", &json!({ "name": FAILING_VALUE }));
    let ticket = submit(call.header(LATENCY_HEADER, "1s")).await;
    assert!(ticket.location.starts_with(&rig.url("/_dvgate/jobs/")));

    let poll = async || rig.http.get(&ticket.location).send().await.unwrap();
    until("the answer", async || {
        let answer = poll().await;
        if answer.status() == 202 {
            assert_eq!(header(&answer, "location"), ticket.location);
            assert!(header(&answer, "retry-after").parse::<u32>().unwrap() > 0);
        }
        answer.status() != 202
    })
    .await;
    let (first, second) = (poll().await, poll().await);
    assert_eq!(
        (code_of(&first), header(&first, "dvgate-job-state")),
        ((400, ""), "failed")
    );
    assert_eq!(header(&first, "odata-version"), "4.0");
    assert_eq!(first.headers(), second.headers());
    let body = first.text().await.unwrap();
    assert!(body.contains("\"error\""));
    assert_eq!(body, second.text().await.unwrap());
    assert_eq!(rig.simulator.stats().total.requests, 1);
}

#[tokio::test]
async fn links_in_a_result_and_the_ticket_follow_the_public_url() {
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).caller("public_url = 'https://apim.example/crm'"),
    )
    .await;
    let ticket = submit(rig.post("accounts", &json!({ "name": "a" }))).await;
    assert!(
        ticket
            .location
            .starts_with("https://apim.example/crm/_dvgate/jobs/")
    );
    let result = ticket.result(&rig).await;
    assert_eq!(result.status(), 204);
    assert!(
        header(&result, "odata-entityid")
            .starts_with("https://apim.example/crm/api/data/v9.2/accounts(")
    );
}

#[tokio::test]
async fn a_secret_opens_one_job_for_reading_and_nothing_else() {
    let rig = Bench::start(Settings::default(), Plan::users(1)).await;
    let (mine, second) = (
        submit(rig.get("WhoAmI")).await,
        submit(rig.get("WhoAmI")).await,
    );
    mine.result(&rig).await;
    let secret = mine.location.split_once('?').unwrap().1;
    let keyless = async |method, path: String| {
        let response = rig.http.request(method, rig.url(&path)).send().await;
        response.unwrap().status().as_u16()
    };
    for below in ["", "/result", "/items", "/items/0"] {
        assert_eq!(
            keyless(Method::GET, mine.path(&format!("{below}?{secret}"))).await,
            200
        );
        assert_eq!(
            keyless(Method::GET, second.path(&format!("{below}?{secret}"))).await,
            404
        );
        assert_eq!(
            keyless(Method::GET, mine.path(&format!("{below}?{secret}0"))).await,
            404
        );
        assert_eq!(
            keyless(Method::GET, mine.path(&format!("{below}?secret="))).await,
            404
        );
        assert_eq!(keyless(Method::GET, mine.path(below)).await, 401);
    }
    assert_eq!(
        keyless(Method::DELETE, mine.path(&format!("?{secret}"))).await,
        401
    );
    assert_eq!(
        keyless(Method::POST, mine.path(&format!("/retry?{secret}"))).await,
        401
    );
    assert_eq!(
        keyless(Method::GET, format!("/_dvgate/jobs?{secret}")).await,
        401
    );
    assert_eq!(keyless(Method::GET, format!("WhoAmI?{secret}")).await, 401);
}

#[tokio::test]
async fn no_caller_sees_or_touches_anothers_job() {
    let rig = Bench::start(Settings::default(), Plan::users(1)).await;
    let ticket = submit(rig.get("WhoAmI")).await;
    for (method, below) in [
        (Method::GET, ""),
        (Method::GET, "/result"),
        (Method::GET, "/items"),
        (Method::GET, "/items/0"),
        (Method::DELETE, ""),
        (Method::POST, "/retry"),
    ] {
        let answer = as_other(&rig, method, &ticket.path(below))
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&answer), (404, "not_found"), "{below}");
    }
    let listed = json_of(as_other(&rig, Method::GET, "/_dvgate/jobs")).await;
    assert_eq!(listed, json!({ "value": [] }));
    assert_eq!(ticket.result(&rig).await.status(), 200);
}

#[tokio::test]
async fn a_callers_jobs_are_listed_newest_first_in_pages() {
    let rig = Bench::start(Settings::default(), Plan::users(1)).await;
    let mut ids = Vec::new();
    for _ in 0..103 {
        ids.insert(0, json!(submit(rig.get("WhoAmI")).await.id));
    }
    let first = json_of(rig.get("/_dvgate/jobs")).await;
    let second = json_of(
        rig.get(
            first["next"]
                .as_str()
                .unwrap()
                .trim_start_matches(&rig.origin()),
        ),
    )
    .await;
    assert!(second.get("next").is_none());
    let listed = [first, second]
        .map(|page| page["value"].as_array().unwrap().clone())
        .concat();
    assert_eq!(super::column(&listed, "id"), ids.iter().collect::<Vec<_>>());
}

#[tokio::test]
async fn a_job_waits_out_throttles_and_deadlocks_past_max_wait() {
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).pool("max_wait = '100ms'"),
    )
    .await;
    let retry_after = Duration::from_secs(1);
    rig.simulator.inject(
        Fault::Throttle {
            limit: Limit::Requests,
            retry_after,
        }
        .times(1)
        .on_writes(),
    );
    rig.simulator
        .inject(Fault::EnvironmentBusy.times(1).on_writes());
    rig.simulator.inject(Fault::Deadlock.times(4).on_writes());
    let ticket = submit(rig.post("accounts", &json!({ "name": "a" }))).await;
    assert_eq!(ticket.result(&rig).await.status(), 204);
    let seen = rig.simulator.stats().total;
    assert_eq!((seen.faults, seen.writes), (6, 1));
}

#[tokio::test]
async fn a_job_waits_for_an_upstream_that_is_down() {
    let port = tokio::net::TcpSocket::new_v4().unwrap();
    port.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", port.local_addr().unwrap());
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).erp(&url, "async = true"),
    )
    .await;
    let direct = rig.post("/erp/orders", &json!({})).send().await.unwrap();
    assert_eq!(direct.status(), 202);
    let ticket = submit(rig.post("/erp/orders", &json!({}))).await;
    until("some tries", async || {
        rig.metric(&["dvgate_replays_total"]).await >= 4.0
    })
    .await;
    assert_eq!(ticket.status(&rig).await["state"], "waiting");
    until("the age to show", async || {
        rig.metric(&["dvgate_oldest_job_age_seconds", "erp"]).await > 0.0
    })
    .await;

    let routes = axum::Router::new().fallback(async || "back");
    tokio::spawn(axum::serve(port.listen(8).unwrap(), routes).into_future());
    assert_eq!(ticket.result(&rig).await.text().await.unwrap(), "back");
    until("the gauges to fall", async || {
        let gauges = [
            "dvgate_oldest_job_age_seconds",
            "dvgate_jobs_unfinished",
            "dvgate_jobs_running",
        ];
        futures_util::future::join_all(gauges.map(async |name| rig.metric(&[name]).await)).await
            == [0.0; 3]
    })
    .await;
    assert_eq!(
        rig.metric(&["dvgate_jobs_accepted_total", "erp"]).await,
        2.0
    );
    assert_eq!(
        rig.metric(&["dvgate_jobs_finished_total", "succeeded"])
            .await,
        2.0
    );
}

#[tokio::test]
async fn a_lost_write_is_unknown_until_its_caller_asks_again_but_a_lost_read_runs_again() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::Drop.times(4));
    assert_eq!(
        submit(rig.get("WhoAmI")).await.result(&rig).await.status(),
        200
    );

    rig.simulator.inject(Fault::DropAfterExecuting);
    let ticket = submit(rig.post("accounts", &json!({ "name": "a" }))).await;
    assert_eq!(
        code_of(&ticket.result(&rig).await),
        (424, "outcome_unknown")
    );
    assert_eq!(
        ticket.retry(&rig, "").await.ending(&rig).await,
        ("failed".into(), [0, 0, 1, 0])
    );
    assert_eq!(rig.simulator.stats().total.writes, 1);
    assert_eq!(
        ticket
            .retry(&rig, "?unknown=true")
            .await
            .result(&rig)
            .await
            .status(),
        204
    );
    assert_eq!(rig.simulator.stats().total.writes, 2);
}

#[tokio::test]
async fn large_and_binary_bodies_pass_through_the_store_unchanged() {
    let echo =
        Mock::start(|_, request| reply(201, &[("x-a", "1"), ("x-a", "2")], request.body().clone()))
            .await;
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).erp(&echo.url, "concurrency = 2"),
    )
    .await;
    for size in [0, 1, 16 << 10, (16 << 10) + 1, 256 << 10, 3_000_001] {
        let body: Vec<u8> = (0..size).map(|n| 255 - (n % 251) as u8).collect();
        let ticket = submit(rig.call(Method::PUT, "/erp/file").body(body.clone())).await;
        let result = ticket.result(&rig).await;
        assert_eq!(result.status(), 201);
        assert_eq!(result.headers().get_all("x-a").iter().count(), 2);
        assert!(result.bytes().await.unwrap() == body, "{size}");
        let item = ticket.items(&rig, "").await.remove(0);
        if size > 0 {
            let linked = rig
                .http
                .get(item["body_url"].as_str().unwrap())
                .send()
                .await;
            assert!(linked.unwrap().bytes().await.unwrap() == body, "{size}");
        }
    }
}
