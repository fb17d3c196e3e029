//! Tickets that share a request.

use dvgate::simulator::Fault;
use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::{Bench, records, submit, table_numbers};
use crate::merging::SMALL_BUDGET;
use crate::support::{Plan, code_of, logged};

const TICKETS: usize = 300;

async fn bench() -> Bench {
    Bench::start(logged(), Plan::users(1).pool(SMALL_BUDGET)).await
}

#[tokio::test]
async fn tickets_share_requests_and_each_keeps_its_own_answer() {
    let bench = bench().await;
    let create = |record| {
        bench
            .post("accounts", record)
            .header("Prefer", "return=representation")
    };
    let records = records(TICKETS, &[]);
    let tickets = join_all(records.iter().map(create).map(submit)).await;
    for (n, ticket) in tickets.iter().enumerate() {
        let row: serde_json::Value = ticket.result(&bench).await.json().await.unwrap();
        assert_eq!(row["name"], n.to_string());
    }
    let requests = bench.simulator.stats().total.requests;
    assert!(requests < TICKETS as u64 / 2, "{requests}");
    assert_eq!(
        table_numbers(&bench.simulator, "accounts"),
        Vec::from_iter(0..TICKETS)
    );
}

#[tokio::test]
async fn the_tickets_of_a_lost_batch_are_unknown_and_not_sent_again() {
    let bench = bench().await;
    (bench.simulator).inject(Fault::DropAfterExecuting.times(1).on_batches());
    let records = records(TICKETS, &[]);
    let tickets = join_all(records.iter().map(|it| submit(bench.post("accounts", it)))).await;
    let mut unknown = 0;
    for ticket in &tickets {
        match code_of(&ticket.result(&bench).await) {
            (424, "outcome_unknown") => unknown += 1,
            other => assert_eq!(other, (204, "")),
        }
    }
    assert!(unknown > 1, "{unknown}");
    assert_eq!(
        table_numbers(&bench.simulator, "accounts"),
        Vec::from_iter(0..TICKETS)
    );
}

#[tokio::test]
async fn merged_tickets_for_one_record_keep_their_order_through_a_deadlock() {
    let bench = bench().await;
    bench.simulator.inject(Fault::DeadlockPart(0).times(2));
    let versions = async |record| {
        let path = format!("accounts(accountnumber='{record}')");
        let mut last = None;
        for version in 0..5 {
            let request = bench
                .call(Method::PATCH, &path)
                .json(&json!({ "version": version }));
            last = Some(submit(request).await);
        }
        last.unwrap().result(&bench).await;
    };
    join_all((0..60).map(versions)).await;
    assert!(bench.metric(&["dvgate_merged_calls_total"]).await > 0.0);
    assert_eq!(bench.simulator.stats().total.writes, 300);
    let rows = bench.simulator.rows("accounts");
    assert!(rows.iter().all(|row| row["version"] == 4));
}
