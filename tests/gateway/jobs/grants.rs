//! A job keeps to the grants of now, and to the environment that it was accepted for.

use dvgate::simulator::{Fault, LATENCY_HEADER};
use http::Method;
use serde_json::json;

use super::{Bench, Ticket, all_but, as_other, json_of, records, split, submit, table_numbers};
use crate::support::{Mock, Plan, batch, code_of, logged, multipart, until};

const ANN: &str = "0a0a0a0a-0000-4000-8000-000000000001";
const BEN: &str = "0a0a0a0a-0000-4000-8000-000000000002";

fn one_slot() -> Plan {
    Plan::users(1).pool("concurrency = 1")
}

/// Keeps the one slot busy, so that what is submitted next is still waiting at a reload.
async fn occupy(rig: &Bench) -> tokio::task::JoinHandle<reqwest::Result<reqwest::Response>> {
    let earlier = rig.simulator.requests().len();
    let call = tokio::spawn(
        as_other(rig, Method::GET, "leads")
            .header(LATENCY_HEADER, "700ms")
            .send(),
    );
    until("the slot to be taken", async || {
        rig.simulator.requests().len() > earlier
    })
    .await;
    call
}

/// The reason, once the job has had its chance to run.
async fn held(rig: &Bench, ticket: &Ticket) -> String {
    until("no job to be running", async || {
        rig.metric(&["dvgate_jobs_running"]).await == 0.0
    })
    .await;
    let status = json_of(rig.http.get(ticket.location.replace("/result", ""))).await;
    assert_eq!(status["state"], "waiting", "{status}");
    status["held"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_job_is_held_while_a_grant_is_withdrawn_and_runs_when_it_is_back() {
    let bypass = "POST accounts HTTP/1.1\r\nMSCRM.BypassCustomPluginExecution: true\r\nContent-Type: application/json\r\n\r\n{}";
    let as_ann = format!("act_as = '{ANN}'");
    for (before, after, reason) in [
        ("", "read_only = true", "read-only"),
        ("", "pools = []", "`pools`"),
        ("allow = ['impersonation']", "", "impersonation"),
        ("allow = ['bypass']", "", "bypass"),
        (&as_ann, &*format!("act_as = '{BEN}'"), "`act_as`"),
        (&as_ann, "allow = ['impersonation']", "`act_as`"),
    ] {
        let rig = Bench::start(logged(), one_slot().caller(before)).await;
        let busy = occupy(&rig).await;
        let ticket = submit(match reason {
            "impersonation" => rig
                .post("accounts", &json!({}))
                .header("CallerObjectId", ANN),
            "bypass" => batch(&rig, &[bypass]),
            _ => split(&rig, Method::POST, "accounts", &records(1, &[]))
                .header("Dvgate-Idempotent", "true"),
        })
        .await;
        rig.reload(one_slot().caller(after));
        busy.await.unwrap().unwrap();
        assert!(held(&rig, &ticket).await.contains(reason), "{after}");
        assert_eq!(rig.simulator.requests().len(), 1, "{after}");

        rig.reload(one_slot().caller(before));
        assert_eq!(ticket.ending(&rig).await.1, [1, 0, 0, 0]);
        assert!(ticket.status(&rig).await.get("held").is_none());
    }
}

#[tokio::test]
async fn a_removed_callers_queue_is_held_and_holds_up_nobody_else() {
    let plan = || Plan::users(1).erp("{legacy}", "");
    let rig = Bench::start(logged(), plan()).await;
    submit(rig.get("/erp/slow").header(LATENCY_HEADER, "700ms")).await;
    let mut queued = Vec::new();
    for record in records(5, &[]) {
        queued.push(submit(as_other(&rig, Method::POST, "/erp/orders").json(&record)).await);
    }
    rig.rig
        .reload(&plan().top(&format!("store = '{}'", rig.database.setting)));
    submit(rig.get("/erp/last")).await.result(&rig).await;
    assert!(held(&rig, &queued[4]).await.contains("caller"));
    assert_eq!(rig.simulator.stats().legacy.calls, 2);

    rig.reload(plan());
    until("the queue", async || {
        rig.simulator.stats().legacy.calls == 7
    })
    .await;
    let bodies = rig
        .simulator
        .legacy_calls()
        .into_iter()
        .skip(2)
        .map(|it| serde_json::from_slice(&it.body).unwrap());
    assert_eq!(super::numbers(bodies), all_but(5, &[]));
}

#[tokio::test]
async fn queued_writes_go_to_a_new_url_only_when_they_are_released() {
    let production = Mock::start(|_, _| multipart(200, &vec![(204, String::new()); 3])).await;
    let rig = Bench::start(logged(), one_slot()).await;
    let busy = occupy(&rig).await;
    let [kept, released] = [
        submit(rig.post("accounts", &records(1, &[])[0])).await,
        submit(split(&rig, Method::POST, "accounts", &records(3, &[]))).await,
    ];
    let release = || rig.call(Method::POST, &released.path("/release"));
    assert_eq!(code_of(&release().send().await.unwrap()), (409, "conflict"));

    rig.reload(one_slot().url(&production.url));
    busy.await.unwrap().unwrap();
    assert!(held(&rig, &kept).await.contains("`url`"));
    assert_eq!(production.seen().len(), 0);
    assert_eq!(submit(release()).await.ending(&rig).await.1, [3, 0, 0, 0]);
    assert_eq!(production.seen().len(), 1);

    rig.reload(one_slot());
    kept.result(&rig).await;
    assert_eq!(table_numbers(&rig.simulator, "accounts"), [0]);
}

#[tokio::test]
async fn a_retry_needs_the_grants_of_now_and_acts_as_the_user_of_now() {
    let rig = Bench::start(
        logged(),
        Plan::users(1).caller(&format!("act_as = '{ANN}'\nallow = ['bypass']")),
    )
    .await;
    rig.simulator.inject(Fault::MissingPrivilege);
    let call = rig
        .post("accounts", &json!({}))
        .header("Dvgate-Idempotent", "true");
    let ticket = submit(call.header("MSCRM.BypassCustomPluginExecution", "true")).await;
    assert_eq!(ticket.result(&rig).await.status(), 403);
    for withdrawn in ["allow = ['bypass']\nread_only = true", ""] {
        rig.reload(Plan::users(1).caller(withdrawn));
        let refusal = rig
            .call(Method::POST, &ticket.path("/retry"))
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&refusal), (403, "forbidden"));
    }
    rig.reload(Plan::users(1).caller(&format!("act_as = '{BEN}'\nallow = ['bypass']")));
    assert_eq!(
        ticket.retry(&rig, "").await.result(&rig).await.status(),
        204
    );
    let users: Vec<_> = rig
        .simulator
        .requests()
        .iter()
        .map(|it| it.headers["callerobjectid"].clone())
        .collect();
    assert_eq!(users, [ANN, BEN]);
}

#[tokio::test]
async fn an_items_values_cannot_ask_for_a_privilege() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    let items = ["tag", "MSCRM.BypassCustomPluginExecution"].map(|name| json!({ "name": name }));
    let ticket = submit(split(&rig, Method::POST, "accounts?{name}=true", &items)).await;
    assert_eq!(ticket.ending(&rig).await.1, [1, 1, 0, 0]);
    assert_eq!(ticket.items(&rig, "").await[1]["status"], 403);
}

#[tokio::test]
async fn only_a_post_to_batch_itself_can_count_as_a_read() {
    let rig = Bench::start(logged(), Plan::users(1).caller("read_only = true")).await;
    for path in [
        "accounts/$batch",
        "$batch/accounts",
        "$batchx",
        "%24batch;/WinOpportunity",
    ] {
        let answer = rig.call(Method::POST, path).send().await.unwrap();
        assert_eq!(code_of(&answer), (403, "forbidden"), "{path}");
    }
    assert_eq!(
        batch(&rig, &["GET accounts HTTP/1.1\r\n\r\n"])
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
}
