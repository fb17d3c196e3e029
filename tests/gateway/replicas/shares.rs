//! Replicas keep to each limit together, and reach it.

use dvgate::simulator::{Fault, LATENCY_HEADER, Limit, Settings};
use serde_json::Value;
use tokio::time::sleep;

use super::{Cluster, Load, secs, served_in, slots, within};
use crate::support::{Plan, header, ms, until};

/// Only the leases can keep the replicas within the limits.
fn without_headers(latency: u64) -> Settings {
    Settings {
        latency: ms(latency),
        budget_headers: false,
        ..Settings::default()
    }
}

/// Saturates one gateway and a cluster of three, each on its own simulator, until both have served
/// `calls`, which are several windows' worth. Returns the most that the three had in flight.
async fn neither_one_nor_three_are_throttled(settings: Settings, plan: Plan, calls: u64) -> u64 {
    let saturate = async |replicas| {
        let cluster = Cluster::start(replicas, settings.clone(), plan.clone()).await;
        let loads = cluster.load(90 / replicas, "WhoAmI");
        let part = calls / replicas as u64;
        until("the calls", async || {
            loads.iter().all(|it| it.served() >= part)
        })
        .await;
        assert_eq!(cluster.throttles(), 0, "with {replicas}");
        assert_eq!(loads.iter().map(Load::failed).sum::<u64>(), 0);
        cluster.simulator.stats().total.peak_in_flight
    };
    tokio::join!(saturate(1), saturate(3)).1
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn three_use_all_slots_and_no_more() {
    let peak = neither_one_nor_three_are_throttled(without_headers(500), Plan::users(1), 900).await;
    assert_eq!(peak, 52);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn three_keep_to_the_request_budget() {
    let settings = Settings {
        requests: 100,
        window: secs(3),
        latency: ms(10),
        ..Settings::default()
    };
    let plan = Plan::users(2).pool("requests = 100\nwindow = '3s'");
    neither_one_nor_three_are_throttled(settings, plan, 800).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn three_keep_to_the_execution_budget() {
    let settings = Settings {
        execution: secs(16),
        window: secs(4),
        latency: ms(100),
        ..Settings::default()
    };
    // Three times what the budget carries. With 52, the calls in flight would be a third of this small
    // budget, and a busy machine alone could make them overdraw it.
    let plan = Plan::users(1).pool("window = '4s'\nconcurrency = 12");
    neither_one_nor_three_are_throttled(settings, plan, 600).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_latecomer_gets_its_part_of_the_execution_budget() {
    let settings = Settings {
        execution: secs(24),
        window: secs(6),
        latency: ms(400),
        charge_ratio: 0.5,
        ..Settings::default()
    };
    let cluster = Cluster::start(2, settings, Plan::users(1).pool("window = '6s'")).await;
    let first = Load::start(&cluster.replicas[0], 40, "WhoAmI");
    sleep(secs(4)).await;
    let loads = [first, Load::start(&cluster.replicas[1], 40, "WhoAmI")];
    sleep(secs(8)).await;
    let served = served_in(secs(12), &loads).await;
    println!("first and latecomer: {served:?}");
    assert!(served[1] * 2 > served[0], "{served:?}");
    assert_eq!(cluster.throttles(), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn slots_follow_the_load_and_an_idle_replica_answers_at_once() {
    // Else the caller would count as a loader, and the bulk window would decide what is in flight.
    let plan = Plan::users(1).caller("priority = 'interactive'");
    let cluster = Cluster::start(3, without_headers(800), plan).await;
    let mut load = cluster.load(40, "WhoAmI");
    sleep(secs(2)).await;
    for (busy, idle) in [(0, 1), (2, 0)] {
        let (busy, idle) = (&cluster.replicas[busy], &cluster.replicas[idle]);
        load.clear();
        load.push(Load::start(busy, 70, "WhoAmI"));
        let in_use = async || busy.metric(&["dvgate_in_flight"]).await >= 0.9 * 52.0;
        within(secs(5), "the slots to move", in_use).await;
        sleep(secs(1)).await;
        assert!(slots(idle).await >= 1.0);
        let probe = idle.get("WhoAmI").header(LATENCY_HEADER, "0s");
        let answer = probe.send().await.unwrap();
        assert_eq!(answer.status(), 200, "{}", header(&answer, "server-timing"));
    }
    let listed = async || {
        let status: Value = cluster.replicas[1]
            .admin("/status")
            .await
            .json()
            .await
            .unwrap();
        let share = |it: &Value| (it["shares"][0]["slots"].as_u64(), it["this"] == true);
        let mut shares: Vec<_> = status["replicas"]
            .as_array()
            .unwrap()
            .iter()
            .map(share)
            .collect();
        shares.sort_unstable();
        shares == [(Some(1), false), (Some(1), true), (Some(50), false)]
    };
    until("/status to list the shares", listed).await;
    assert_eq!(cluster.throttles(), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_drained_share_comes_back_at_once_and_a_killed_one_soon() {
    let mut cluster = Cluster::start(3, without_headers(400), Plan::users(1)).await;
    let _loads = cluster.load(55, "WhoAmI");
    for (signal, limit, share) in [("TERM", 2, 26.0), ("KILL", 15, 52.0)] {
        sleep(secs(1)).await;
        cluster.end(1, signal).await;
        within(secs(limit), signal, async || {
            slots(&cluster.replicas[0]).await == share
        })
        .await;
    }
    assert_eq!(cluster.throttles(), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_a_replica_spent_stays_spent_until_the_window_frees_it() {
    let settings = Settings {
        requests: 100,
        window: secs(18),
        ..without_headers(0)
    };
    let mut cluster = Cluster::start(
        2,
        settings,
        Plan::users(1).pool("requests = 100\nwindow = '18s'"),
    )
    .await;
    for signal in ["TERM", "KILL"] {
        assert_eq!(cluster.replicas[0].burst(30, "WhoAmI").await, [200; 30]);
        cluster.end(0, signal).await;
    }
    cluster.add(1).await;
    let load = cluster.load(20, "WhoAmI");
    until("the window to turn", async || load[0].served() > 100).await;
    assert_eq!((cluster.throttles(), load[0].failed()), (0, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_bench_reaches_the_others_and_outlasts_its_replica() {
    let mut cluster = Cluster::start(2, Settings::default(), Plan::users(2)).await;
    let throttle = Fault::Throttle {
        limit: Limit::Requests,
        retry_after: secs(120),
    };
    cluster.simulator.inject(throttle.times(1));
    until("a 429", async || {
        assert_eq!(cluster.replicas[0].burst(1, "WhoAmI").await, [200]);
        cluster.throttles() == 1
    })
    .await;
    for _ in 0..2 {
        let last = cluster.replicas.last().unwrap();
        let benched = ["dvgate_credential_state", r#"state="benched""#];
        within(secs(1), "the bench", async || {
            last.metric(&benched).await == 1.0
        })
        .await;
        assert_eq!(last.burst(20, "WhoAmI").await, [200; 20]);
        while !cluster.replicas.is_empty() {
            cluster.end(0, "TERM").await;
        }
        cluster.add(1).await;
    }
    assert_eq!(cluster.throttles(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_limit_that_one_replica_learns_holds_for_all() {
    let settings = Settings {
        concurrency: 40,
        retry_after: Some(secs(1)),
        ..without_headers(400)
    };
    let cluster = Cluster::start(3, settings, Plan::users(1)).await;
    assert_eq!(cluster.replicas[0].burst(60, "WhoAmI").await, [200; 60]);
    let lessons = cluster.throttles();
    let loads = cluster.load(30, "WhoAmI");
    served_in(secs(3), &loads).await;
    assert!(lessons > 0);
    assert_eq!(cluster.throttles(), lessons);
    until("40 calls", async || {
        cluster.simulator.stats().total.in_flight == 40
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tiny_limits_starve_no_replica() {
    let run = async |concurrency, requests| {
        let settings = Settings {
            concurrency,
            requests,
            window: secs(2),
            ..without_headers(50)
        };
        let limits = format!("concurrency = {concurrency}\nrequests = {requests}\nwindow = '2s'");
        let cluster = Cluster::start(3, settings, Plan::users(1).pool(&limits)).await;
        let loads = cluster.load(4, "WhoAmI");
        sleep(secs(2)).await;
        let served = served_in(secs(10), &loads).await;
        println!("{concurrency} at once, {requests} a window: {served:?}");
        assert!(!served.contains(&0), "{limits}: {served:?}");
        assert_eq!(cluster.throttles(), 0, "{limits}");
    };
    tokio::join!(run(1, 1000), run(2, 1000), run(52, 5), run(1, 2));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_http_pool_shares_its_concurrency_and_its_budget() {
    let run = async |keys: &str, settings: Settings| {
        let mut cluster = Cluster::start(0, settings, Plan::default()).await;
        let credential =
            |name| format!("[[pool.credential]]\nclient_id = '{name}'\nclient_secret = 'secret'");
        let (url, token_url) = (cluster.simulator.url(), cluster.simulator.token_url());
        let keys = format!(
            "token_url = '{token_url}'\nscope = '{url}/.default'\n{keys}\n{}\n{}",
            credential("a"),
            credential("b")
        );
        cluster.plan = Plan::users(1).erp(&url, &keys);
        cluster.add(3).await;
        let loads = cluster.load(10, "/erp/api/data/v9.2/WhoAmI");
        assert!(!served_in(secs(6), &loads).await.contains(&0));
        assert_eq!(cluster.throttles(), 0);
        cluster.simulator.stats().total
    };
    let budget = Settings {
        requests: 20,
        window: secs(2),
        ..without_headers(0)
    };
    let (by_slots, by_budget) = tokio::join!(
        run("concurrency = 7", without_headers(200)),
        run("concurrency = 30\nrequests = 20\nwindow = '2s'", budget),
    );
    assert_eq!(by_slots.peak_in_flight, 7);
    assert!(by_budget.requests >= 80, "{}", by_budget.requests);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_is_shared_under_any_name_and_through_reloads() {
    let settings = Settings {
        concurrency: 12,
        ..without_headers(300)
    };
    let cluster = Cluster::start(2, settings, Plan::users(1).pool("concurrency = 12")).await;
    let loads = cluster.load(30, "WhoAmI");
    let reload = |index: usize, toml: &str| {
        std::fs::write(cluster.folders[index].path().join("dvgate.toml"), toml).unwrap();
    };
    let has = async |index: usize, count| {
        let replica = &cluster.replicas[index];
        until("the shares", async || {
            replica.metric(&["dvgate_slots"]).await == count
        })
        .await;
    };
    let one = cluster.toml(&cluster.store);
    let second = "[[pool.credential]]\nclient_id = 'app2'\nclient_secret = 'secret'\n[[caller]]";
    let two = one.replace("[[caller]]", second);
    has(0, 6.0).await;
    reload(0, &two);
    has(0, 18.0).await;
    reload(
        1,
        &two.replace("'crm'", "'sales'")
            .replace("'app2'", "'APP2'\nname = 'other'"),
    );
    has(0, 12.0).await;
    reload(0, &one);
    has(1, 18.0).await;
    served_in(secs(1), &loads).await;
    assert_eq!(cluster.throttles(), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_merge_within_one_budget() {
    let settings = Settings {
        requests: 60,
        window: secs(3),
        ..Settings::default()
    };
    let plan = Plan::users(1).pool("requests = 60\nwindow = '3s'");
    let cluster = Cluster::start(2, settings, plan).await;
    let loads = cluster.load(50, "accounts");
    until("several budgets' worth from each", async || {
        loads.iter().all(|it| it.served() > 1000)
    })
    .await;
    assert!(cluster.simulator.stats().total.requests < 1000);
    assert_eq!(cluster.throttles(), 0);
    assert_eq!(loads.iter().map(Load::failed).sum::<u64>(), 0);
}
