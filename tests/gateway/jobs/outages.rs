//! A queue while its upstream is paused or failing.

use dvgate::simulator::{Fault, Settings};
use futures_util::future::join_all;
use serde_json::Value;

use super::{Bench, Ticket, legacy_numbers, records, split, submit, table_numbers};
use crate::support::{Plan, code_of, header, logged, ms, until};

async fn queue(bench: &Bench, path: &str, count: usize) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    for record in records(count, &[]) {
        tickets.push(submit(bench.post(path, &record)).await);
    }
    tickets
}

async fn unknown(bench: &Bench, tickets: &[Ticket]) -> u64 {
    let endings = join_all(tickets.iter().map(|it| it.ending(bench))).await;
    endings.iter().map(|(_, counts)| counts[2]).sum()
}

async fn verdict(bench: &Bench, pool: usize) -> Value {
    let mut status: Value = bench.admin("/status").await.json().await.unwrap();
    status["pools"][pool]["verdict"].take()
}

#[tokio::test]
async fn a_paused_pool_finishes_its_calls_and_keeps_its_jobs_in_order() {
    let plan = |keys| Plan::users(1).erp("{legacy}", keys);
    let bench = Bench::start(Settings::default(), plan("")).await;
    bench.simulator.inject(Fault::Stall(ms(1500)));
    let tickets = queue(&bench, "/erp/orders", 5).await;
    until("the first call", async || {
        tickets[0].status(&bench).await["attempts"] == 1
    })
    .await;
    bench.reload(plan("paused = true"));

    for key in [None, Some("a key")] {
        let call = key.iter().fold(bench.get("/erp/orders"), |it, key| {
            it.header("Idempotency-Key", *key)
        });
        let refusal = call.send().await.unwrap();
        assert_eq!(code_of(&refusal), (503, "paused"));
        assert_ne!(header(&refusal, "retry-after"), "");
    }
    let late = submit(bench.post("/erp/orders", &records(6, &[])[5])).await;
    assert_eq!(tickets[0].ending(&bench).await.0, "succeeded");
    assert_eq!(late.status(&bench).await["held"], "its pool is paused");
    assert_eq!(verdict(&bench, 1).await["headline"], "Paused");
    tokio::time::sleep(ms(1200)).await;
    assert_eq!(legacy_numbers(&bench.simulator), [0]);

    bench.reload(plan(""));
    late.result(&bench).await;
    assert_eq!(legacy_numbers(&bench.simulator), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_split_stops_for_a_pause_and_goes_on_after_it() {
    let slow = Settings {
        latency: ms(20),
        ..Settings::default()
    };
    let bench = Bench::start(slow, Plan::users(1)).await;
    let call = split(&bench, http::Method::POST, "accounts", &records(100, &[]));
    let one_by_one = call
        .header("Dvgate-Parallelism", "1")
        .header("Dvgate-Batch-Size", "1");
    let ticket = submit(one_by_one).await;
    until("a row", async || bench.simulator.stats().total.writes > 0).await;
    bench.reload(Plan::users(1).pool("paused = true"));
    until("the job to be put down", async || {
        bench.metric(&["dvgate_jobs_running"]).await == 0.0
    })
    .await;
    assert!(bench.simulator.stats().total.writes < 100);

    bench.reload(Plan::users(1));
    assert_eq!(ticket.ending(&bench).await.1, [100, 0, 0, 0]);
    assert_eq!(
        table_numbers(&bench.simulator, "accounts"),
        Vec::from_iter(0..100)
    );
}

#[tokio::test]
async fn an_outage_of_a_legacy_api_costs_a_few_writes() {
    let bench = Bench::start(Settings::default(), Plan::users(1).erp("{legacy}", "")).await;
    bench.simulator.inject(Fault::Status(503).with_chance(1.0));
    let tickets = queue(&bench, "/erp/orders", 50).await;
    tickets[2].result(&bench).await;
    let held = tickets[49].status(&bench).await["held"].to_string();
    assert!(held.contains("the upstream answers 503"), "{held}");
    assert_eq!(verdict(&bench, 1).await["level"], "trouble");

    bench.simulator.clear_faults();
    let lost = unknown(&bench, &tickets).await as usize;
    assert!((3..=5).contains(&lost), "{lost}");
    assert_eq!(legacy_numbers(&bench.simulator), Vec::from_iter(lost..50));
}

#[tokio::test]
async fn on_dataverse_a_read_finds_the_end_of_an_outage() {
    let bench = Bench::start(logged(), Plan::users(1).pool("concurrency = 1")).await;
    bench.simulator.inject(Fault::Status(503).with_chance(1.0));
    let tickets = queue(&bench, "accounts", 30).await;
    until("several reads", async || {
        let requests = bench.simulator.requests();
        requests
            .iter()
            .filter(|it| it.target.ends_with("WhoAmI"))
            .count()
            > 3
    })
    .await;
    bench.simulator.clear_faults();
    assert!(unknown(&bench, &tickets).await <= 3);
    assert!(bench.simulator.rows("accounts").len() >= 27);
}
