//! Whatever befalls a replica or the database: no acknowledged job is lost, no write is sent twice,
//! and a serial upstream sees one call at a time, its jobs in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use dvgate::simulator::{LATENCY_HEADER, Settings};
use futures_util::future::join_all;
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::relay::Relay;
use super::server::Server;
use super::{Cluster, fresh_database, is_ready, secs, within};
use crate::support::{Client, Plan, header, ms, until};

const SERIAL: &str = "/erp/orders";

fn settings() -> Settings {
    Settings {
        latency: ms(25),
        ..Settings::default()
    }
}

fn plan(settle: &str) -> Plan {
    let serial = format!("timeout = '2s'\nsettle = '{settle}'");
    Plan::users(1)
        .pool("concurrency = 6")
        .erp("{legacy}", &serial)
}

/// An acknowledged job, and the numbers of its records.
struct Job {
    id: String,
    numbers: Vec<u64>,
    serial: bool,
}

/// Tickets and splits for both pools, and direct serial calls, each through any replica.
struct Work {
    targets: Arc<Mutex<Vec<Client>>>,
    stop: CancellationToken,
    submitters: Vec<JoinHandle<Vec<Job>>>,
}

impl Work {
    async fn start(cluster: &Cluster) -> Self {
        let mut work = Self {
            targets: Arc::default(),
            stop: CancellationToken::new(),
            submitters: Vec::new(),
        };
        work.follow(cluster);
        let streams = [
            (SERIAL, true),
            (SERIAL, false),
            ("accounts", true),
            ("accounts", true),
        ];
        for ((path, tickets), seed) in streams.into_iter().zip(0..) {
            let submit =
                keep_submitting(work.targets.clone(), work.stop.clone(), path, tickets, seed);
            work.submitters.push(tokio::spawn(submit));
        }
        sleep(secs(2)).await;
        work
    }

    fn follow(&self, cluster: &Cluster) {
        *self.targets.lock() = cluster.replicas.iter().map(|it| (**it).clone()).collect();
    }

    /// Lets the work go on a little, and then to its end. Returns how many items are unknown.
    async fn check(self, cluster: &Cluster) -> usize {
        sleep(secs(2)).await;
        self.stop.cancel();
        let jobs: Vec<_> = join_all(self.submitters)
            .await
            .into_iter()
            .flat_map(Result::unwrap)
            .collect();
        let mut states = Vec::new();
        for (job, replica) in jobs.iter().zip(cluster.replicas.iter().cycle()) {
            until("a job to end", async || has_ended(replica, &job.id).await).await;
            let items = replica.get(&format!("/_dvgate/jobs/{}/items", job.id));
            let items: Value = items.send().await.unwrap().json().await.unwrap();
            let state = |index| items["value"][index]["state"].as_str().unwrap().to_owned();
            states.extend(job.numbers.iter().copied().zip((0..).map(state)));
        }

        let simulator = &cluster.simulator;
        let calls = simulator.legacy_calls();
        let serial = calls
            .iter()
            .map(|call| serde_json::from_slice(&call.body).unwrap());
        let number = |record: Value| record["name"].as_str().unwrap().parse().unwrap();
        let written: Vec<u64> = serial
            .chain(simulator.rows("accounts"))
            .map(number)
            .collect();
        let distinct: HashSet<_> = written.iter().collect();
        assert_eq!(distinct.len(), written.len(), "a write was sent twice");
        assert_eq!(simulator.stats().legacy.overlaps, 0);
        let in_line: HashSet<_> = jobs
            .iter()
            .filter(|job| job.serial)
            .flat_map(|job| &job.numbers)
            .collect();
        assert!(in_line.len() > 5 && jobs.len() > 20, "{} jobs", jobs.len());
        assert!(
            written
                .iter()
                .filter(|number| in_line.contains(number))
                .is_sorted()
        );
        states.retain(|(number, state)| state != "succeeded" || !distinct.contains(number));
        assert!(
            states.iter().all(|(_, state)| state == "unknown"),
            "{states:?}"
        );
        println!(
            "{} jobs, {} writes, {} unknown",
            jobs.len(),
            written.len(),
            states.len()
        );
        states.len()
    }
}

async fn keep_submitting(
    targets: Arc<Mutex<Vec<Client>>>,
    stop: CancellationToken,
    path: &str,
    tickets: bool,
    seed: u64,
) -> Vec<Job> {
    let (mut rng, mut next, mut jobs) = (fastrand::Rng::with_seed(seed), seed << 32, Vec::new());
    while !stop.is_cancelled() {
        sleep(ms(rng.u64(..300))).await;
        let replica = rng.choice(targets.lock().iter()).unwrap().clone();
        let count = if tickets && rng.bool() { 3 } else { 1 };
        let numbers: Vec<_> = (next..next + count).collect();
        next += count;
        let records: Vec<_> = numbers
            .iter()
            .map(|n| json!({ "name": n.to_string() }))
            .collect();
        let mut call = match &records[..] {
            [one] => replica.post(path, one),
            _ => replica
                .post(path, &records.into())
                .header("Dvgate-Split-On", "*"),
        };
        if tickets {
            call = call.header("Dvgate-Async", "true");
        }
        if let Ok(answer) = call.timeout(secs(1)).send().await
            && answer.status() == 202
            && let Ok(status) = answer.json::<Value>().await
        {
            jobs.push(Job {
                id: status["id"].as_str().unwrap().into(),
                numbers,
                serial: path == SERIAL,
            });
        }
    }
    jobs
}

async fn has_ended(replica: &Client, id: &str) -> bool {
    let result = replica.get(&format!("/_dvgate/jobs/{id}/result"));
    !header(&result.send().await.unwrap(), "dvgate-job-state").is_empty()
}

/// Waits until a replica runs a call of the serial pool, or is about to.
async fn in_serial_call(replica: &Client) {
    let in_flight = ["dvgate_in_flight", r#"pool="erp""#];
    until("a serial call", async || {
        replica.metric(&in_flight).await > 0.0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn kills() {
    let mut cluster = Cluster::start(3, settings(), plan("100ms")).await;
    let work = Work::start(&cluster).await;
    for _ in 0..3 {
        in_serial_call(&cluster.replicas[0]).await;
        cluster.end(0, "KILL").await;
        cluster.add(1).await;
        work.follow(&cluster);
    }
    work.check(&cluster).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn pauses_shorter_and_longer_than_a_lease() {
    let cluster = Cluster::start(3, settings(), plan("11s")).await;
    let work = Work::start(&cluster).await;
    for (replica, pause) in cluster.replicas.iter().zip([1, 11]) {
        in_serial_call(replica).await;
        replica.signal("STOP").await;
        sleep(secs(pause)).await;
        replica.signal("CONT").await;
    }
    work.check(&cluster).await;
    assert_eq!(
        cluster.replicas[1]
            .events("this replica was taken for dead")
            .len(),
        1
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rolling_restart() {
    let mut cluster = Cluster::start(3, settings(), plan("1h")).await;
    let work = Work::start(&cluster).await;
    for _ in 0..3 {
        in_serial_call(&cluster.replicas[0]).await;
        cluster.end(0, "TERM").await;
        cluster.add(1).await;
        work.follow(&cluster);
    }
    assert_eq!(work.check(&cluster).await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn database_crashes() {
    let server = Server::start().await;
    let mut cluster = Cluster::on(server.url.clone(), settings(), plan("100ms")).await;
    cluster.add(3).await;
    let work = Work::start(&cluster).await;
    for outage in [0, 3] {
        in_serial_call(&cluster.replicas[0]).await;
        server.crash().await;
        sleep(secs(outage)).await;
        server.restart().await;
        sleep(secs(2)).await;
    }
    assert_eq!(work.check(&cluster).await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_replica_cut_off_from_the_database() {
    let mut cluster = Cluster::start(2, settings(), plan("100ms")).await;
    let relay = Relay::to(&cluster.store).await;
    cluster.add_through(&relay.url, 1).await;
    let work = Work::start(&cluster).await;
    in_serial_call(&cluster.replicas[2]).await;
    relay.cut();
    sleep(secs(11)).await;
    relay.mend();
    let rejoined = async || {
        !cluster.replicas[2]
            .events("this replica was taken for dead")
            .is_empty()
    };
    until("the replica to join again", rejoined).await;
    work.check(&cluster).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_jobs_of_a_killed_replica_are_taken_over() {
    let mut cluster = Cluster::start(1, settings(), plan("100ms")).await;
    let records = (0..6).map(|n| json!({ "name": n.to_string() })).collect();
    let split = cluster.replicas[0]
        .post("accounts", &records)
        .header(LATENCY_HEADER, "500ms");
    let split = split
        .header("Dvgate-Split-On", "*")
        .header("Dvgate-Batch-Size", "1");
    let split = split
        .header("Dvgate-Parallelism", "1")
        .send()
        .await
        .unwrap();
    let id = split.json::<Value>().await.unwrap()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let sent = async |count| {
        until("a write", async || {
            cluster.simulator.stats().total.requests >= count
        })
        .await
    };
    sent(4).await;
    cluster.end(0, "KILL").await;
    within(secs(15), "the takeover", async || {
        if cluster.replicas.is_empty() {
            cluster.add(1).await;
        }
        has_ended(&cluster.replicas[0], &id).await
    })
    .await;
    let status = cluster.replicas[0].get(&format!("/_dvgate/jobs/{id}"));
    let status: Value = status.send().await.unwrap().json().await.unwrap();
    assert_eq!(
        (&status["succeeded"], &status["unknown"]),
        (&json!(5), &json!(1))
    );
    assert_eq!(cluster.simulator.rows("accounts").len(), 6);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_key_sent_to_every_replica_at_once_runs_once() {
    let cluster = Cluster::start(3, settings(), plan("100ms")).await;
    for (key, path) in ["accounts", SERIAL]
        .into_iter()
        .cycle()
        .take(10)
        .enumerate()
    {
        let send = async |replica: &Client| {
            let call = replica
                .post(path, &json!({}))
                .header("Idempotency-Key", key);
            let answer = call.send().await.unwrap();
            assert!(answer.status().is_success(), "{answer:?}");
            answer.text().await.unwrap()
        };
        let answers = join_all(cluster.replicas.iter().map(|replica| send(replica))).await;
        assert!(answers.iter().all(|answer| *answer == answers[0]));
    }
    let stats = cluster.simulator.stats();
    assert_eq!((stats.total.writes, stats.legacy.calls), (5, 5));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_repeat_that_loses_the_store_while_its_job_runs_is_not_told_that_nothing_was_sent() {
    let mut cluster =
        Cluster::on(fresh_database().await, Settings::default(), Plan::users(1)).await;
    let relay = Relay::to(&cluster.store).await;
    cluster.add_through(&relay.url, 1).await;
    let (gateway, simulator) = (&cluster.replicas[0], &cluster.simulator);
    until("readiness", async || is_ready(gateway).await).await;
    let call = || {
        let call = gateway
            .post("accounts", &json!({}))
            .header("Idempotency-Key", "k");
        tokio::spawn(call.header(LATENCY_HEADER, "3s").send())
    };
    let first = call();
    until("the call", async || simulator.stats().total.requests == 1).await;
    let repeat = call();
    tokio::time::sleep(Duration::from_secs(1)).await;
    relay.cut();
    tokio::time::sleep(Duration::from_secs(6)).await;
    relay.mend();
    for answer in [first, repeat] {
        assert_eq!(answer.await.unwrap().unwrap().status(), 204);
    }
    assert_eq!(simulator.rows("accounts").len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tickets_for_one_record_keep_their_order_across_replicas() {
    let settings = Settings {
        log: 1000,
        latency: Duration::from_millis(5),
        ..Settings::default()
    };
    let cluster = Cluster::start(2, settings, Plan::users(2)).await;
    let submit_all = async |record| {
        for n in 0..40 {
            let call = cluster.replicas[n % 2].call(
                Method::PATCH,
                &format!("accounts(accountnumber='{record}')"),
            );
            let call = call
                .json(&json!({ "name": n.to_string() }))
                .header("Dvgate-Async", "true");
            assert_eq!(call.send().await.unwrap().status(), 202);
        }
    };
    join_all((0..4).map(submit_all)).await;
    until("all writes", async || {
        cluster.simulator.stats().total.writes == 160
    })
    .await;
    for record in 0..4 {
        let requests = cluster
            .simulator
            .requests()
            .into_iter()
            .filter(|it| it.target.contains(&format!("'{record}'")));
        let bodies: Vec<_> = requests.map(|it| it.body).collect();
        assert_eq!(
            bodies,
            Vec::from_iter((0..40).map(|n| json!({ "name": n.to_string() }).to_string()))
        );
    }
}
