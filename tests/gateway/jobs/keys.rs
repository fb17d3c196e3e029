//! `Idempotency-Key`: a caller's own retry never writes twice.

use std::time::Duration;

use dvgate::simulator::{Fault, LATENCY_HEADER, Limit, Settings};
use futures_util::future::join_all;
use http::Method;
use reqwest::RequestBuilder;
use serde_json::json;

use super::{Bench, as_other, records, split, submit};
use crate::support::{Client, Plan, code_of, header, until};

fn create(gateway: &Client) -> RequestBuilder {
    gateway
        .post("accounts", &json!({ "name": "a" }))
        .header("Idempotency-Key", "k")
}

#[tokio::test]
async fn repeats_at_once_and_later_all_get_the_one_answer() {
    let rig = Bench::start(Settings::default(), Plan::users(2)).await;
    let mut answers =
        join_all((0..20).map(|_| create(&rig).header(LATENCY_HEADER, "200ms").send())).await;
    answers.push(create(&rig).send().await);
    let answers: Vec<_> = answers.into_iter().flatten().collect();
    let first = header(&answers[0], "odata-entityid");
    assert_eq!(answers.len(), 21);
    assert!(
        answers
            .iter()
            .all(|it| it.status() == 204 && header(it, "odata-entityid") == first)
    );
    assert_eq!(
        header(
            &submit(create(&rig)).await.result(&rig).await,
            "odata-entityid"
        ),
        first
    );
    assert_eq!(rig.simulator.stats().total.writes, 1);
}

#[tokio::test]
async fn a_repeat_gets_the_same_ticket_and_costs_no_quota() {
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).caller("quota = { requests = 5000, per = '366d' }"),
    )
    .await;
    let call = || {
        split(&rig, Method::POST, "accounts", &records(3000, &[1])).header("Idempotency-Key", "k")
    };
    let ticket = submit(call()).await;
    assert_eq!(submit(call()).await.location, ticket.location);
    ticket.result(&rig).await;
    let repeat = call().send().await.unwrap();
    assert_eq!(header(&repeat, "location"), ticket.location);
    assert_eq!(header(&repeat, "dvgate-quota-remaining"), "2000");
    let another = split(&rig, Method::POST, "accounts", &records(2001, &[]))
        .send()
        .await;
    assert_eq!(code_of(&another.unwrap()), (429, "caller_limit"));
    assert_eq!(rig.simulator.stats().total.writes, 2999);
}

#[tokio::test]
async fn a_key_stands_for_one_call_of_one_caller() {
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).caller("allow = ['impersonation']"),
    )
    .await;
    create(&rig).send().await.unwrap();
    let body = json!({ "name": "a" });
    for different in [
        rig.post("accounts", &json!({ "name": "b" })),
        rig.post("contacts", &body),
        rig.post("accounts?tag=x", &body),
        rig.call(Method::PATCH, "accounts").json(&body),
        rig.post("accounts", &body)
            .header("CallerObjectId", uuid::Uuid::new_v4().to_string()),
    ] {
        let answer = different
            .header("Idempotency-Key", "k")
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&answer), (422, "key_reused"));
    }
    let others = as_other(&rig, Method::POST, "accounts")
        .json(&body)
        .header("Idempotency-Key", "k");
    assert_eq!(others.send().await.unwrap().status(), 204);
    assert_eq!(rig.simulator.stats().total.writes, 2);
}

#[tokio::test]
async fn the_call_goes_on_when_its_caller_hangs_up() {
    let rig = Bench::start(Settings::default(), Plan::users(1)).await;
    let arrived = until("the call", async || {
        rig.simulator.stats().total.in_flight == 1
    });
    tokio::select! {
        _ = create(&rig).header(LATENCY_HEADER, "1s").send() => {}
        () = arrived => {}
    }
    assert_eq!(create(&rig).send().await.unwrap().status(), 204);
    assert_eq!(rig.simulator.stats().total.writes, 1);
}

#[tokio::test]
async fn what_executed_nothing_frees_the_key_and_what_may_have_keeps_it() {
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).pool("max_wait = '100ms'"),
    )
    .await;
    rig.simulator.inject(Fault::EnvironmentBusy);
    assert_eq!(code_of(&create(&rig).send().await.unwrap()), (429, ""));
    let retry_after = Duration::from_secs(1);
    rig.simulator.inject(Fault::Throttle {
        limit: Limit::Requests,
        retry_after,
    });
    assert_eq!(
        code_of(&create(&rig).send().await.unwrap()),
        (429, "queue_timeout")
    );

    rig.simulator.inject(Fault::DropAfterExecuting);
    until("the bench to end", async || {
        create(&rig).send().await.unwrap().status() != 429
    })
    .await;
    assert_eq!(
        code_of(&create(&rig).send().await.unwrap()),
        (424, "outcome_unknown")
    );
    assert_eq!(rig.simulator.stats().total.writes, 1);
}

#[tokio::test]
async fn a_key_expires_with_its_job() {
    let rig = Bench::start(
        Settings::default(),
        Plan::users(1).top("job_retention = '1s'"),
    )
    .await;
    let ticket = submit(create(&rig)).await;
    let status = async || {
        rig.get(&ticket.path("/result"))
            .send()
            .await
            .unwrap()
            .status()
    };
    until("the job to expire", async || status().await == 404).await;
    assert_eq!(create(&rig).send().await.unwrap().status(), 204);
    assert_eq!(rig.simulator.stats().total.writes, 2);
}
