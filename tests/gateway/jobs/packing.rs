//! Items that travel together, in a `$batch` or a bulk message, and still end each on its own.

use std::time::Duration;

use dvgate::simulator::{Fault, Settings};
use http::Method;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{Bench, all_but, column, numbers, records, split, submit, table_numbers};
use crate::support::{Mock, Plan, batch, logged, reply};

fn creates(rig: &Bench, count: usize, bad: &[usize]) -> RequestBuilder {
    split(rig, Method::POST, "accounts", &records(count, bad))
}

fn bulk(rig: &Bench, message: &str, mut items: Vec<Value>) -> RequestBuilder {
    for item in &mut items {
        item["@odata.type"] = "Microsoft.Dynamics.CRM.account".into();
    }
    split(
        rig,
        Method::POST,
        &format!("accounts/Microsoft.Dynamics.CRM.{message}"),
        &items,
    )
}

fn cut_after(after: usize) -> Fault {
    Fault::ThrottleBatch {
        after,
        retry_after: Duration::from_secs(1),
    }
}

#[tokio::test]
async fn items_share_batches_and_a_bad_one_fails_alone() {
    let rig = Bench::start(logged(), Plan::users(2)).await;
    let ticket = submit(creates(&rig, 1500, &[0, 777])).await;
    assert_eq!(ticket.ending(&rig).await.1, [1498, 2, 0, 0]);
    assert_eq!(
        table_numbers(&rig.simulator, "accounts"),
        all_but(1500, &[0, 777])
    );
    assert!(rig.simulator.stats().total.requests < 300);
    let items = ticket.items(&rig, "").await;
    assert!(items[777]["body"]["error"]["message"].is_string());
    let link = items[1234]["headers"]["odata-entityid"].as_str().unwrap();
    let record = super::json_of(rig.get(link.strip_prefix(&rig.origin()).unwrap())).await;
    assert_eq!(record["name"], "1234");
}

#[tokio::test]
async fn packing_keeps_what_headers_and_links_mean() {
    let rig = Bench::start(logged(), Plan::users(1).caller("allow = ['impersonation']")).await;
    let parent = rig.simulator.seed(
        "accounts",
        [json!({ "name": "old", "accountnumber": "O'1" })],
    )[0];
    let items = ["O'1", "new"].map(|number| {
        json!({ "accountnumber": number, "parentaccountid@odata.bind": rig.url(&format!("accounts({parent})")) })
    });
    let user = uuid::Uuid::new_v4().to_string();
    let call = split(
        &rig,
        Method::PATCH,
        "accounts(accountnumber='{accountnumber}')",
        &items,
    );
    let call = call
        .header("If-None-Match", "*")
        .header("Prefer", "return=representation");
    let ticket = submit(call.header("CallerObjectId", &user)).await;
    ticket.result(&rig).await;
    let items = ticket.items(&rig, "").await;
    assert_eq!(column(&items, "status"), [412, 201]);
    assert_eq!(items[1]["body"]["accountnumber"], "new");
    let [batch] = &rig.simulator.requests()[..] else {
        panic!("more than one request")
    };
    assert_eq!(batch.headers["callerobjectid"], user);
    assert!(!String::from_utf8_lossy(&batch.body).contains(&rig.origin()));
}

#[tokio::test]
async fn a_batch_cut_short_by_a_429_resumes_at_the_refused_item() {
    for parallelism in ["1", "4"] {
        let rig = Bench::start(logged(), Plan::users(2)).await;
        rig.simulator.inject(cut_after(3));
        rig.simulator.inject(cut_after(0));
        let call = creates(&rig, 100, &[20, 21, 50]).header("Dvgate-Batch-Size", "10");
        let ticket = submit(call.header("Dvgate-Parallelism", parallelism)).await;
        assert_eq!(ticket.ending(&rig).await.1, [97, 3, 0, 0]);
        assert_eq!(rig.simulator.stats().total.faults, 2);
        assert_eq!(
            table_numbers(&rig.simulator, "accounts"),
            all_but(100, &[20, 21, 50])
        );
        if parallelism == "1" {
            assert_eq!(
                numbers(rig.simulator.rows("accounts")),
                all_but(100, &[20, 21, 50])
            );
        }
    }
}

#[tokio::test]
async fn stop_ends_a_packed_split_at_the_very_item() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    let call = creates(&rig, 100, &[14]).header("Dvgate-On-Error", "stop");
    let ticket = submit(call.header("Dvgate-Parallelism", "1")).await;
    assert_eq!(ticket.ending(&rig).await.1, [14, 1, 0, 85]);
    assert_eq!(table_numbers(&rig.simulator, "accounts"), all_but(14, &[]));
    assert_eq!(rig.simulator.stats().total.requests, 2);
}

#[tokio::test]
async fn a_service_that_hides_what_ran_before_a_failure_gets_no_write_twice() {
    let rig = Bench::start(
        Settings {
            hide_batch_successes: true,
            ..logged()
        },
        Plan::users(1),
    )
    .await;
    let call = creates(&rig, 30, &[4, 25]).header("Dvgate-Batch-Size", "10");
    let ticket = submit(call.header("Dvgate-Parallelism", "1")).await;
    assert_eq!(ticket.ending(&rig).await.1, [19, 1, 10, 0]);
    assert_eq!(
        table_numbers(&rig.simulator, "accounts"),
        all_but(30, &[4, 5, 6, 7, 8, 9, 25])
    );
}

#[tokio::test]
async fn a_batch_whose_answer_is_lost_or_broken_is_unknown_and_not_sent_again() {
    for fault in [
        Fault::DropAfterExecuting,
        Fault::CutAnswer,
        Fault::StatusAfterExecuting(500),
    ] {
        let rig = Bench::start(logged(), Plan::users(1)).await;
        rig.simulator.inject(fault);
        let ticket = submit(creates(&rig, 30, &[]).header("Dvgate-Batch-Size", "10")).await;
        let [succeeded, _, unknown, _] = ticket.ending(&rig).await.1;
        assert!(
            (1..=10).contains(&unknown) && succeeded + unknown == 30,
            "{fault:?}"
        );
        assert_eq!(table_numbers(&rig.simulator, "accounts"), all_but(30, &[]));
    }
}

#[tokio::test]
async fn a_batch_that_is_too_large_for_the_service_is_divided() {
    let settings = Settings {
        max_body: 2000.try_into().unwrap(),
        ..logged()
    };
    let rig = Bench::start(settings, Plan::users(1)).await;
    let ticket = submit(creates(&rig, 100, &[]).header("Dvgate-Batch-Size", "100")).await;
    assert_eq!(ticket.ending(&rig).await.1, [100, 0, 0, 0]);
    assert_eq!(table_numbers(&rig.simulator, "accounts"), all_but(100, &[]));
}

#[tokio::test]
async fn a_rolled_back_chunk_is_divided_until_its_bad_records_stand_alone() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    let ticket = submit(bulk(&rig, "CreateMultiple", records(450, &[7, 8, 449]))).await;
    assert_eq!(ticket.ending(&rig).await.1, [447, 3, 0, 0]);
    assert_eq!(
        column(&ticket.items(&rig, "?state=failed").await, "index"),
        [7, 8, 449]
    );
    assert_eq!(
        table_numbers(&rig.simulator, "accounts"),
        all_but(450, &[7, 8, 449])
    );
    let mut requests = rig.simulator.requests();
    requests.retain(|it| !it.target.ends_with(dvgate::dataverse::DELAY_PROBE));
    assert!(
        requests.len() < 50
            && requests
                .iter()
                .all(|it| it.target.ends_with("CreateMultiple"))
    );
    let id = ticket.items(&rig, "").await[300]["body"]["Ids"][0].clone();
    let rows = rig.simulator.rows("accounts");
    assert_eq!(
        rows.iter().find(|row| row["accountid"] == id).unwrap()["name"],
        "300"
    );
}

#[tokio::test]
async fn a_chunk_is_not_sent_again_after_a_500_that_is_not_the_services_own() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::StatusAfterExecuting(500));
    let call = bulk(&rig, "CreateMultiple", records(8, &[]));
    let ticket = submit(call.header("Dvgate-Batch-Size", "8")).await;
    assert_eq!(ticket.ending(&rig).await.1, [0, 0, 8, 0]);
    assert_eq!(table_numbers(&rig.simulator, "accounts"), all_but(8, &[]));
}

#[tokio::test]
async fn only_the_throttled_rows_of_a_chunk_are_sent_again() {
    let error = json!({ "error": {
        "code": "",
        "@Microsoft.PowerApps.CDS.ErrorDetails.Plugin.BulkApiErrorDetails":
            r#"[{"RequestIndex":3,"StatusCode":429}]"#,
    } });
    let service = Mock::start(move |number, _| match number {
        0 => reply(429, &[("Retry-After", "1")], error.to_string()),
        _ => reply(204, &[], ""),
    })
    .await;
    let rig = Bench::start(logged(), Plan::users(2).url(&service.url)).await;
    let call = bulk(&rig, "CreateMultiple", records(8, &[]));
    let ticket = submit(call.header("Dvgate-Batch-Size", "8")).await;
    assert_eq!(ticket.ending(&rig).await.1, [8, 0, 0, 0]);
    let [_, again] = &service.seen()[..] else {
        panic!("not two requests")
    };
    let again: Value = serde_json::from_slice(again.body()).unwrap();
    assert_eq!(numbers(again["Targets"].as_array().unwrap().clone()), [3]);
}

#[tokio::test]
async fn a_callers_own_batch_is_not_sent_again_after_a_deadlock() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::Deadlock);
    let ticket = submit(batch(&rig, &["POST accounts HTTP/1.1\r\n\r\n{}"])).await;
    assert_eq!(ticket.result(&rig).await.status(), 500);
    assert_eq!(rig.simulator.stats().total.requests, 1);
}

#[tokio::test]
async fn a_chunk_that_partly_succeeded_is_not_sent_again() {
    let rig = Bench::start(
        Settings {
            elastic_tables: vec!["accounts".into()],
            ..logged()
        },
        Plan::users(1),
    )
    .await;
    let ticket = submit(bulk(&rig, "CreateMultiple", records(50, &[3, 40]))).await;
    assert_eq!(ticket.ending(&rig).await.1, [48, 2, 0, 0]);
    assert_eq!(
        column(&ticket.items(&rig, "?state=failed").await, "index"),
        [3, 40]
    );
    assert_eq!(
        table_numbers(&rig.simulator, "accounts"),
        all_but(50, &[3, 40])
    );
    assert_eq!(rig.simulator.stats().total.requests, 1);
}

#[tokio::test]
async fn a_repeated_key_in_a_bulk_update_is_applied_in_order() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    let ids = rig.simulator.seed("accounts", records(2, &[]));
    let updates = (0..6).map(|n| json!({ "accountid": ids[n % 2], "name": n.to_string() }));
    let ticket = submit(bulk(&rig, "UpdateMultiple", updates.collect())).await;
    assert_eq!(ticket.ending(&rig).await.1, [6, 0, 0, 0]);
    assert_eq!(table_numbers(&rig.simulator, "accounts"), [4, 5]);
    assert_eq!(rig.simulator.stats().total.writes, 6);
}
