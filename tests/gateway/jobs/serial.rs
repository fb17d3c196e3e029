//! A legacy API sees one call at a time, and jobs in their order of arrival.

use dvgate::simulator::{Fault, LATENCY_HEADER, Settings, Simulator};
use futures_util::future::join_all;
use http::Method;
use tempfile::TempDir;

use super::{Bench, all_but, as_other, legacy_numbers, records, split, stored, submit};
use crate::database::Database;
use crate::support::{Plan, Process, code_of, logged, ms, until};

#[tokio::test]
async fn jobs_of_all_callers_run_in_order_of_arrival_through_throttles() {
    let rig = Bench::start(logged(), Plan::users(1).erp("{legacy}", "async = true")).await;
    rig.simulator.inject(Fault::Status(429));
    let items = records(61, &[]);
    for group in items[..60].chunks(6) {
        submit(rig.post("/erp/orders", &group[0])).await;
        submit(as_other(&rig, Method::POST, "/erp/orders").json(&group[1])).await;
        submit(
            split(&rig, Method::POST, "/erp/orders", &group[2..]).header("Dvgate-Parallelism", "9"),
        )
        .await;
    }
    let cancelled = submit(rig.post("/erp/orders", &items[0])).await;
    assert_eq!(cancelled.cancel(&rig).await["state"], "cancelled");
    assert_eq!(cancelled.result(&rig).await.status(), 422);
    submit(rig.post("/erp/orders", &items[60]))
        .await
        .result(&rig)
        .await;
    assert_eq!(legacy_numbers(&rig.simulator), all_but(61, &[]));
    assert_eq!(rig.simulator.stats().legacy.overlaps, 0);
}

#[tokio::test]
async fn a_crowd_of_tickets_direct_calls_and_hang_ups_never_overlaps() {
    let rig = Bench::start(
        Settings {
            latency: ms(1),
            ..logged()
        },
        Plan::users(1).erp("{legacy}", ""),
    )
    .await;
    let items = records(300, &[]);
    let order = |item| rig.post("/erp/orders", item);
    let (tickets, direct, _) = tokio::join!(
        join_all(items[..200].iter().map(|item| submit(order(item)))),
        join_all(items[200..250].iter().map(|item| order(item).send())),
        join_all(
            items[250..]
                .iter()
                .zip(1..)
                .map(|(item, n)| order(item).timeout(ms(n * 10)).send())
        ),
    );
    assert!(
        direct
            .into_iter()
            .all(|answer| answer.unwrap().status() == 200)
    );
    for ticket in tickets {
        assert_eq!(ticket.result(&rig).await.status(), 200);
    }
    let mut sent = legacy_numbers(&rig.simulator);
    sent.retain(|&n| n < 250);
    sent.sort_unstable();
    assert_eq!(
        (sent, rig.simulator.stats().legacy.overlaps),
        (all_but(250, &[]), 0)
    );
}

/// The time between the only two calls that arrived.
fn gap(simulator: &Simulator) -> std::time::Duration {
    let [first, second] = &simulator.legacy_calls()[..] else {
        panic!("not two calls")
    };
    second.at - first.at
}

#[tokio::test]
async fn a_call_without_an_answer_keeps_the_slot_for_its_timeout_and_settle() {
    let keys = "timeout = '1s'\nsettle = '1500ms'\nmax_wait = '100ms'";
    let rig = Bench::start(logged(), Plan::users(1).erp("{legacy}", keys)).await;
    rig.simulator.inject(Fault::DropAfterExecuting);
    let order = || rig.call(Method::POST, "/erp/orders");
    assert_eq!(
        code_of(&order().send().await.unwrap()),
        (424, "outcome_unknown")
    );
    assert_eq!(
        code_of(&order().send().await.unwrap()),
        (429, "queue_timeout")
    );
    assert_eq!(submit(order()).await.result(&rig).await.status(), 200);
    assert!(gap(&rig.simulator) >= ms(2400));
}

#[tokio::test]
async fn the_slot_of_a_direct_call_outlasts_a_crash() {
    let (simulator, database) = (
        Simulator::start(logged()).await.unwrap(),
        Database::fresh().await,
    );
    let plan = Plan::users(1).erp("{legacy}", "timeout = '2s'\nsettle = '1s'");
    let (folder, toml) = (
        TempDir::new().unwrap(),
        stored(plan, &database).toml(&simulator),
    );
    let mut first = Process::serve(folder.path(), &toml).await;
    tokio::spawn(
        first
            .get("/erp/orders")
            .header(LATENCY_HEADER, "2500ms")
            .send(),
    );
    until("the call", async || simulator.stats().legacy.calls == 1).await;
    first.signal("KILL").await;
    first.exit().await;

    let second = Process::serve(folder.path(), &toml).await;
    assert_eq!(
        second.get("/erp/orders").send().await.unwrap().status(),
        200
    );
    assert!(gap(&simulator) >= ms(2900));
}
