//! What one caller may have unfinished, and what a stranger can make the store do.

use dvgate::simulator::Settings;
use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::{Bench, as_other, records, split, submit};
use crate::support::{Plan, code_of, header};

const NOWHERE: &str = "http://127.0.0.1:1";

#[tokio::test]
async fn past_its_backlog_a_caller_is_refused_until_a_job_ends_and_others_are_not() {
    let plan = Plan::users(1).url(NOWHERE).caller("backlog = { jobs = 5 }");
    let bench = Bench::start(Settings::default(), plan).await;
    let call = || {
        bench
            .post("accounts", &json!({}))
            .header("Dvgate-Async", "true")
    };
    let first = submit(call().header("Idempotency-Key", "a")).await;
    let answers = join_all((0..20).map(|_| call().send())).await;
    let (accepted, refused): (Vec<_>, Vec<_>) = answers
        .into_iter()
        .map(Result::unwrap)
        .partition(|it| it.status() == 202);
    assert_eq!(accepted.len(), 4);
    for refusal in refused {
        assert_eq!(
            (code_of(&refusal), header(&refusal, "retry-after")),
            ((429, "caller_limit"), "5")
        );
        assert!(refusal.text().await.unwrap().contains("`backlog` of 5"));
    }
    assert_eq!(
        submit(call().header("Idempotency-Key", "a")).await.id,
        first.id
    );
    submit(as_other(&bench, Method::POST, "accounts").json(&json!({}))).await;

    first.cancel(&bench).await;
    crate::support::until("room", async || {
        call().send().await.unwrap().status() == 202
    })
    .await;
    assert_eq!(call().send().await.unwrap().status(), 429);
}

#[tokio::test]
async fn a_backlog_counts_the_bytes_of_bodies() {
    let plan = Plan::users(1)
        .url(NOWHERE)
        .caller("backlog = { bytes = '100 kB' }");
    let bench = Bench::start(Settings::default(), plan).await;
    let load = || split(&bench, Method::POST, "accounts", &records(4000, &[]));
    submit(load()).await;
    assert_eq!(
        code_of(&load().send().await.unwrap()),
        (429, "caller_limit")
    );
    submit(split(&bench, Method::POST, "accounts", &records(10, &[]))).await;
}

#[tokio::test]
async fn a_wrong_secret_is_refused_without_a_query() {
    let bench = Bench::start(Settings::default(), Plan::users(1)).await;
    let ticket = submit(bench.get("WhoAmI")).await;
    ticket.result(&bench).await;
    let poll = async |url: &str| bench.http.get(url).send().await.unwrap().status();
    assert_eq!(poll(&ticket.location).await, 200);
    bench
        .database
        .execute("ALTER TABLE jobs RENAME TO hidden")
        .await;
    assert_eq!(poll(&ticket.location).await, 503);
    assert_eq!(
        poll(&ticket.location.replace("secret=", "secret=0")).await,
        404
    );
}
