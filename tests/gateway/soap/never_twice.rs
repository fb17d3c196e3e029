//! No answer makes `ServiceClient` repeat a write that may have run.

use dvgate::simulator::{Fault, Settings};
use serde_json::Value;

use super::*;
use crate::support::{Mock, Plan, Rig, logged, until};

#[tokio::test]
async fn no_answer_to_a_write_that_may_have_run_makes_the_client_repeat_it() {
    let page = "<html>The remote server returned an error: (502) Bad Gateway.</html>";
    let rows = format!(
        "<a:ErrorDetails>{}</a:ErrorDetails>",
        pair("Plugin.BulkApiErrorDetails", "[]")
    );
    let unknown = [500, 502, 503, 504, 429]
        .map(|status| (status, page.to_owned(), "Create", "outcome_unknown"));
    let mut cases = Vec::from(unknown);
    cases.extend([
        (500, fault(7, "Kept: (502) bad GATEWAY", ""), "Create", ""),
        (
            500,
            fault(7, "Kept: (503) Service Unavailable", ""),
            "ExecuteAsync",
            "",
        ),
        (
            500,
            fault(-2147204783, "Kept: SQL timeout", ""),
            "new_SendInvoices",
            "",
        ),
        (
            500,
            fault(THROTTLED, "Kept", &rows),
            "CreateMultiple",
            "partly_executed",
        ),
    ]);
    let script = cases.clone();
    let upstream = Mock::start(move |n, _| xml(script[n].0, &script[n].1)).await;
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&upstream.url)).await;
    for (sent, (_, body, name, error)) in (1..).zip(cases) {
        let answer = send(execute(&rig, &message(name, ""))).await;
        assert_eq!((answer.status, &*answer.error), (500, error), "{body}");
        assert!(
            answer.code().is_some() && !answer.is_retried(),
            "{}",
            answer.body
        );
        assert_eq!(answer.body.contains("Kept"), body.contains("Kept"));
        assert_eq!(upstream.seen().len(), sent);
    }
}

#[tokio::test]
async fn a_call_that_was_not_sent_is_a_throttle_with_a_wait() {
    // A port that is taken and does not listen.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let plan = Plan::users(1).url(&format!("http://{}", closed.local_addr().unwrap()));
    let rig = Rig::start(
        Settings::default(),
        plan.caller("rate = { requests = 1, per = '1h' }"),
    )
    .await;
    for error in ["upstream_unreachable", "caller_limit"] {
        let answer = send(execute(&rig, &create("a"))).await;
        assert_eq!((&*answer.error, answer.code()), (error, Some(THROTTLED)));
        assert!(answer.wait_seconds().unwrap() >= 1);
    }
}

#[tokio::test]
async fn a_repeat_under_a_key_gets_the_first_answer_whatever_traces_it() {
    let rig = Rig::start(logged(), Plan::users(1).caller("allow = ['impersonation']")).await;
    let keyed = async |key: &str, headers: &str, name: &str| {
        let id = uuid::Uuid::new_v4();
        let headers = format!("{headers}<a:x-ms-client-request-id>{id}</a:x-ms-client-request-id>");
        let request = format!("<a:RequestId>{id}</a:RequestId>{}", create(name));
        send(post(&rig, PATH, envelope(&headers, &request)).header("Idempotency-Key", key)).await
    };
    let (first, repeat) = (keyed("1", "", "a").await, keyed("1", "", "a").await);
    assert_eq!((repeat.status, repeat.body), (200, first.body));
    assert_eq!(keyed("1", "", "b").await.error, "key_reused");
    let as_another = format!("<a:CallerId>{USER}</a:CallerId>");
    assert_eq!(keyed("1", &as_another, "a").await.error, "key_reused");

    rig.simulator.inject(Fault::DropAfterExecuting);
    for _ in 0..2 {
        let lost = keyed("2", "", "c").await;
        assert_eq!(
            (&*lost.error, lost.is_retried()),
            ("outcome_unknown", false)
        );
    }
    assert_eq!(rig.simulator.requests().len(), 2);
}

#[tokio::test]
async fn a_keyed_call_that_is_retried_as_a_job_acts_as_the_user_of_now() {
    let acting_as = |user| Plan::users(1).caller(&format!("act_as = '{user}'"));
    let rig = Rig::start(logged(), acting_as("22222222-2222-2222-2222-222222222222")).await;
    let keyed = || send(execute(&rig, &create("a")).header("Idempotency-Key", "1"));
    rig.simulator.inject(Fault::MissingPrivilege);
    assert_eq!(keyed().await.status, 500);

    rig.reload(&acting_as(USER));
    let jobs: Value = rig
        .get("/_dvgate/jobs")
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    let job = format!("/_dvgate/jobs/{}", jobs["value"][0]["id"].as_str().unwrap());
    let retried = rig.call(Method::POST, &format!("{job}/retry")).send().await;
    assert!(retried.unwrap().status().is_success());
    until("the lead", async || !rig.simulator.rows("leads").is_empty()).await;
    assert_eq!(rig.simulator.rows("leads")[0]["_createdby_value"], USER);
}
