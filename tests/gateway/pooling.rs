//! Several users behind one address, each kept within its limits.

use std::collections::HashSet;
use std::time::Instant;

use dvgate::simulator::{Fault, LATENCY_HEADER, Limit, Settings};
use futures_util::future::join_all;
use serde_json::json;

use crate::support::{Plan, Rig, code_of, header, logged, ms, until};

fn throttle(seconds: u64) -> Fault {
    Fault::Throttle {
        limit: Limit::Execution,
        retry_after: ms(seconds * 1000),
    }
}

#[tokio::test]
async fn a_burst_fills_every_slot_and_draws_no_429() {
    let settings = Settings {
        latency: ms(1500),
        ..Settings::default()
    };
    let rig = Rig::start(settings, Plan::users(3)).await;
    assert_eq!(rig.burst(600, "WhoAmI").await, [200; 600]);

    let stats = rig.simulator.stats();
    let peaks: Vec<_> = stats
        .users
        .values()
        .map(|user| user.peak_in_flight)
        .collect();
    assert_eq!(peaks, [52; 3]);
    assert_eq!(stats.total.throttled.total(), 0);
    assert_eq!(stats.total.token_requests, 3);
}

#[tokio::test]
async fn three_times_the_budget_draws_no_429_from_a_strict_window() {
    let settings = Settings {
        requests: 40,
        window: ms(2000),
        ..Settings::default()
    };
    let rig = Rig::start(
        settings,
        Plan::users(2).pool("requests = 40\nwindow = '2s'"),
    )
    .await;
    assert_eq!(rig.burst(240, "WhoAmI").await, [200; 240]);
    assert_eq!(rig.simulator.stats().total.throttled.total(), 0);
}

#[tokio::test]
async fn a_key_keeps_to_one_credential_and_keys_spread() {
    let rig = Rig::start(Settings::default(), Plan::users(4))
        .await
        .warm()
        .await;
    let carrier = async |key: usize| {
        let answer = rig
            .get("WhoAmI")
            .header("Dvgate-Key", key)
            .send()
            .await
            .unwrap();
        header(&answer, "dvgate-credential").to_owned()
    };
    let first = join_all((0..40).map(&carrier)).await;
    assert_eq!(join_all((0..40).map(&carrier)).await, first);
    assert_eq!(first.iter().collect::<HashSet<_>>().len(), 4);
}

#[tokio::test]
async fn a_throttled_write_moves_to_another_user_and_the_first_sits_out_its_time() {
    let rig = Rig::start(logged(), Plan::users(2)).await.warm().await;
    rig.simulator.inject(throttle(3));
    let created = rig
        .post("accounts", &json!({ "name": "Contoso" }))
        .send()
        .await
        .unwrap();
    assert_eq!(created.status(), 204);
    assert_eq!(rig.simulator.rows("accounts").len(), 1);

    let [refused, replayed] = &rig.simulator.requests()[..] else {
        panic!("the write is sent exactly twice");
    };
    assert_ne!(refused.user, replayed.user);
    assert!(
        replayed.at < refused.at + ms(3000),
        "the write did not wait for the bench"
    );

    let next_call = || {
        rig.simulator
            .requests()
            .into_iter()
            .skip(1)
            .find(|call| call.user == refused.user)
    };
    until("the benched user's return", async || {
        assert_eq!(rig.burst(4, "WhoAmI").await, [200; 4]);
        next_call().is_some()
    })
    .await;
    assert!(next_call().unwrap().at >= refused.at + ms(3000));
    assert_eq!(
        rig.metric(&["dvgate_throttles_total", "execution_time"])
            .await,
        1.0
    );
    assert_eq!(
        rig.metric(&["dvgate_replays_total", "throttled"]).await,
        1.0
    );
}

#[tokio::test]
async fn with_everyone_benched_the_refusal_names_the_first_return() {
    let rig = Rig::start(logged(), Plan::users(2).pool("max_wait = '20s'"))
        .await
        .warm()
        .await;
    rig.simulator.inject(throttle(30).times(1).for_user("app1"));
    rig.simulator.inject(throttle(90).times(1).for_user("app2"));
    let started = Instant::now();
    for _ in 0..2 {
        let refusal = rig.get("WhoAmI").send().await.unwrap();
        assert_eq!(code_of(&refusal), (429, "queue_timeout"));
        let wait: u64 = header(&refusal, "retry-after").parse().unwrap();
        assert!(
            (30 - started.elapsed().as_secs()..=30).contains(&wait),
            "{wait}"
        );
    }
    assert!(
        started.elapsed() < ms(20_000),
        "a hopeless call does not sit out max_wait"
    );
    assert_eq!(rig.simulator.requests().len(), 2);
}

#[tokio::test]
async fn the_queue_is_bounded_in_length_and_in_time() {
    let plan = Plan::users(1).pool("concurrency = 1\nmax_queue = 1\nmax_wait = '2s'");
    let rig = Rig::start(logged(), plan).await.warm().await;
    let _running = tokio::spawn(rig.get("WhoAmI").header(LATENCY_HEADER, "60s").send());
    until("a call in flight", async || {
        rig.metric(&["dvgate_in_flight"]).await == 1.0
    })
    .await;

    let refusals = join_all([rig.get("WhoAmI").send(), rig.get("WhoAmI").send()]).await;
    let mut codes: Vec<_> = refusals.iter().flatten().map(code_of).collect();
    codes.sort();
    assert_eq!(codes, [(429, "queue_full"), (429, "queue_timeout")]);
    assert_eq!(rig.simulator.requests().len(), 1);
}

#[tokio::test]
async fn callers_who_hang_up_never_make_calls_overlap() {
    let rig = Rig::start(logged(), Plan::users(1).pool("concurrency = 1")).await;
    let in_flight = async || rig.simulator.stats().total.in_flight == 1;
    let queued = async || rig.metric(&["dvgate_queue_depth"]).await;

    let sent = rig
        .open(
            "GET /api/data/v9.2/accounts",
            "Simulator-Latency: 2s\r\n\r\n",
        )
        .await;
    until("a call in flight", in_flight).await;
    let waiting = rig.open("GET /api/data/v9.2/contacts", "\r\n").await;
    until("a call in the queue", async || queued().await == 1.0).await;
    drop((sent, waiting));
    until("an empty queue", async || queued().await == 0.0).await;
    assert_eq!(rig.burst(1, "WhoAmI").await, [200]);

    let targets: Vec<_> = rig
        .simulator
        .requests()
        .into_iter()
        .map(|call| call.target)
        .collect();
    assert_eq!(
        targets,
        ["/api/data/v9.2/accounts", "/api/data/v9.2/WhoAmI"]
    );
    assert_eq!(rig.simulator.stats().total.peak_in_flight, 1);
    assert_eq!(
        rig.metric(&["dvgate_requests_total", r#"status="499""#])
            .await,
        2.0
    );
}

#[tokio::test]
async fn an_http_pool_has_its_concurrency_as_a_whole() {
    let plan = Plan::users(1).erp("{legacy}", "concurrency = 3");
    let settings = Settings {
        latency: ms(300),
        ..Settings::default()
    };
    let rig = Rig::start(settings, plan).await;
    assert!(
        rig.burst(9, "/erp/orders")
            .await
            .iter()
            .all(|status| *status == 200)
    );
    let starts: Vec<_> = rig
        .simulator
        .legacy_calls()
        .iter()
        .map(|call| call.at)
        .collect();
    assert!(
        starts.windows(4).all(|four| four[3] - four[0] >= ms(300)),
        "{starts:?}"
    );
    assert!(rig.simulator.stats().legacy.overlaps > 0);
}

#[tokio::test]
async fn without_any_max_wait_a_call_goes_now_or_not_at_all() {
    let plan = Plan::users(1).pool("concurrency = 1\nmax_wait = '0s'");
    let rig = Rig::start(Settings::default(), plan).await.warm().await;
    assert_eq!(rig.burst(1, "WhoAmI").await, [200]);
    let _running = tokio::spawn(rig.get("WhoAmI").header(LATENCY_HEADER, "60s").send());
    until("a call in flight", async || {
        rig.metric(&["dvgate_in_flight"]).await == 1.0
    })
    .await;
    assert_eq!(
        code_of(&rig.get("WhoAmI").send().await.unwrap()),
        (429, "queue_timeout")
    );
}
