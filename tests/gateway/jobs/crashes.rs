//! The real binary, killed and drained in the middle of its work.

use std::collections::HashSet;

use dvgate::simulator::{Settings, Simulator};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Ticket, all_but, legacy_numbers, records, split, stored, submit, table_numbers, try_submit,
};
use crate::database::Database;
use crate::support::{Client, Plan, Process, logged, ms, until};

const KILLS: u64 = 50;
const SLOTS: u64 = 3;
const BATCH: u64 = 4;

/// An acknowledged job, and the numbers of its records.
struct Work {
    ticket: Ticket,
    numbers: Vec<usize>,
    serial: bool,
}

/// Submits tickets and splits to both pools until the gateway is gone.
async fn keep_submitting(
    gateway: &Client,
    next: &mut usize,
    work: &mut Vec<Work>,
    rng: &mut fastrand::Rng,
) {
    loop {
        let serial = rng.u8(..5) == 0;
        let (path, most) = if serial {
            ("/erp/orders", 4)
        } else {
            ("accounts", 30)
        };
        let count = if rng.bool() { 1 } else { rng.usize(2..most) };
        let numbers: Vec<_> = (*next..*next + count).collect();
        *next += count;
        let items: Vec<Value> = numbers
            .iter()
            .map(|n| json!({ "name": n.to_string() }))
            .collect();
        let call = match &items[..] {
            [one] => gateway.post(path, one),
            _ => split(gateway, Method::POST, path, &items).header("Dvgate-Batch-Size", BATCH),
        };
        match try_submit(call).await {
            Ok(ticket) => work.push(Work {
                ticket,
                numbers,
                serial,
            }),
            Err(_) => return,
        }
        tokio::time::sleep(ms(rng.u64(..15))).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_kills_lose_no_job_and_repeat_no_write() {
    let simulator = Simulator::start(Settings {
        latency: ms(4),
        ..Settings::default()
    })
    .await
    .unwrap();
    let database = Database::fresh().await;
    let plan = Plan::users(1).pool(&format!("concurrency = {SLOTS}"));
    let plan = plan.erp("{legacy}", "timeout = '400ms'\nsettle = '10ms'");
    let (folder, toml) = (
        TempDir::new().unwrap(),
        stored(plan, &database).toml(&simulator),
    );
    let (mut rng, mut next, mut work) = (fastrand::Rng::with_seed(5), 0, Vec::new());
    for round in 0..KILLS {
        let mut gateway = Process::serve(folder.path(), &toml).await;
        let life = ms(rng.u64(..250));
        let writes = || simulator.stats().total.writes;
        let (before, began) = (writes(), std::time::Instant::now());
        let kill = async {
            // On a busy machine every life could end before its first write, so some wait for one.
            let may_go =
                async || round % 10 != 0 || writes() > before || began.elapsed() > ms(2000);
            until("a write", may_go).await;
            tokio::time::sleep(life).await;
            gateway.signal("KILL").await;
        };
        tokio::join!(
            kill,
            keep_submitting(&gateway, &mut next, &mut work, &mut rng)
        );
        gateway.exit().await;
        database.end_leases().await;
    }

    let gateway = Process::serve(folder.path(), &toml).await;
    let mut states = Vec::new();
    for job in &work {
        job.ticket.result(&gateway).await;
        let items = job.ticket.items(&gateway, "").await;
        assert_eq!(items.len(), job.numbers.len());
        states.extend(
            job.numbers
                .iter()
                .zip(items)
                .map(|(n, item)| (*n, job.serial, item["state"].clone())),
        );
    }
    let (in_order, in_table) = (
        legacy_numbers(&simulator),
        table_numbers(&simulator, "accounts"),
    );
    assert!(
        in_order.is_sorted_by(|a, b| a < b),
        "a serial call came twice or out of order"
    );
    assert!(
        in_table.is_sorted_by(|a, b| a < b),
        "a record was written twice"
    );
    assert_eq!(simulator.stats().legacy.overlaps, 0);
    let written: HashSet<_> = in_order.into_iter().chain(in_table).collect();
    let mut unknown = [0, 0];
    for (number, serial, state) in &states {
        match state.as_str().unwrap() {
            "succeeded" => assert!(written.contains(number), "{number} was lost"),
            "unknown" => unknown[usize::from(*serial)] += 1,
            other => panic!("{number} is {other}"),
        }
    }
    // A slot's next call can be marked while the answer to its last is still on its way to disk.
    assert!(
        (1..=KILLS * SLOTS * BATCH * 2).contains(&unknown[0]),
        "{unknown:?} of {}",
        states.len()
    );
    assert!(unknown[1] <= KILLS, "{unknown:?}");
}

#[tokio::test]
async fn a_kill_makes_unknown_just_the_writes_in_flight_and_repeats_the_rest() {
    let simulator = Simulator::start(Settings {
        latency: ms(3000),
        cached_probe: true,
        ..logged()
    })
    .await
    .unwrap();
    let database = Database::fresh().await;
    let (folder, toml) = (
        TempDir::new().unwrap(),
        stored(Plan::users(1), &database).toml(&simulator),
    );
    let mut first = Process::serve(folder.path(), &toml).await;
    let writes = split(&first, Method::POST, "accounts", &records(20, &[]));
    let writes = submit(
        writes
            .header("Dvgate-Parallelism", "2")
            .header("Dvgate-Batch-Size", "3"),
    )
    .await;
    let read = submit(first.get("WhoAmI")).await;
    let upsert = first
        .call(Method::PATCH, "contacts(key='a')")
        .json(&json!({}));
    let upsert = submit(upsert.header("Dvgate-Idempotent", "true")).await;
    let write = submit(first.post("leads", &json!({}))).await;
    until("five calls", async || {
        simulator.stats().total.in_flight == 5
    })
    .await;
    first.signal("KILL").await;
    first.exit().await;
    simulator.configure(|settings| settings.latency = ms(0));

    let second = Process::serve(folder.path(), &toml).await;
    assert_eq!(writes.ending(&second).await.1, [14, 0, 6, 0]);
    assert_eq!(
        super::column(&writes.items(&second, "?state=unknown").await, "index"),
        all_but(6, &[])
    );
    assert_eq!(read.result(&second).await.status(), 200);
    assert_eq!(upsert.result(&second).await.status(), 204);
    assert_eq!(
        crate::support::code_of(&write.result(&second).await),
        (424, "outcome_unknown")
    );
}

#[tokio::test]
async fn a_drain_stops_jobs_at_a_clean_point() {
    let simulator = Simulator::start(Settings {
        latency: ms(20),
        ..Settings::default()
    })
    .await
    .unwrap();
    let database = Database::fresh().await;
    let plan = Plan::users(1)
        .pool("concurrency = 2")
        .erp("{legacy}", "settle = '1h'");
    let (folder, toml) = (
        TempDir::new().unwrap(),
        stored(plan, &database).toml(&simulator),
    );
    let mut gateway = Process::serve(folder.path(), &toml).await;
    let packed = split(&gateway, Method::POST, "accounts", &records(600, &[]))
        .header("Dvgate-Batch-Size", "5");
    let packed = submit(packed).await;
    let serial = submit(split(
        &gateway,
        Method::POST,
        "/erp/orders",
        &records(60, &[]),
    ))
    .await;
    for calls in [5, 15] {
        until("some calls", async || {
            simulator.stats().legacy.calls >= calls
        })
        .await;
        gateway.signal("TERM").await;
        assert!(gateway.exit().await.success());
        assert!(simulator.stats().legacy.calls < 60);
        gateway = Process::serve(folder.path(), &toml).await;
    }
    assert_eq!(
        (
            packed.ending(&gateway).await.1,
            serial.ending(&gateway).await.1
        ),
        ([600, 0, 0, 0], [60, 0, 0, 0])
    );
    assert_eq!(table_numbers(&simulator, "accounts"), all_but(600, &[]));
    assert_eq!(legacy_numbers(&simulator), all_but(60, &[]));
}
