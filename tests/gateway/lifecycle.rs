//! Starting, reloading and draining.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use dvgate::simulator::{Application, Fault, LATENCY_HEADER, Limit, Settings, Simulator};
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::support::{KEY, Plan, Process, Rig, code_of, logged, ms, until};

#[tokio::test]
async fn the_demo_measures_its_comparisons_and_prints_a_call_that_works() {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_dvgate"));
    let mut demo = demo
        .arg("demo")
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut find = async |text| loop {
        let line = lines.next_line().await.unwrap().unwrap();
        if line.contains(text) {
            break line;
        }
    };
    assert!(!find("directly").await.contains(" 0 answered 429"));
    assert!(
        find("behind dvgate")
            .await
            .contains("240 succeeded,   0 failed,   0 answered 429")
    );

    let merged = find("Merged by dvgate").await;
    let mut figures = merged
        .split(' ')
        .filter_map(|word| word.parse::<u32>().ok());
    let [records, requests, throttled] = std::array::from_fn(|_| figures.next().unwrap());
    assert!(records > 2 * requests && throttled == 0, "{merged}");

    let curl = find("curl").await;
    let [_, authorization, _, url, _] = curl.split('\'').collect::<Vec<_>>()[..] else {
        panic!("{curl}");
    };
    let (name, value) = authorization.split_once(": ").unwrap();
    let answer = reqwest::Client::new()
        .get(url)
        .header(name, value)
        .send()
        .await
        .unwrap();
    assert!(answer.text().await.unwrap().contains("Contoso"));

    let stop = format!("kill {}", demo.id().unwrap());
    Command::new("sh")
        .args(["-c", &stop])
        .status()
        .await
        .unwrap();
    assert!(demo.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_pool_grows_from_one_user_to_three_under_full_load() {
    let settings = Settings {
        concurrency: 8,
        latency: ms(100),
        ..Settings::default()
    };
    let simulator = Simulator::start(settings).await.unwrap();
    let toml = |users| Plan::users(users).pool("concurrency = 8").toml(&simulator);
    let folder = TempDir::new().unwrap();
    let gateway = Process::serve(folder.path(), &toml(1)).await;

    let done = CancellationToken::new();
    let worker = async |_| {
        while !done.is_cancelled() {
            assert_eq!(gateway.burst(1, "WhoAmI").await, [200]);
        }
    };
    let full = async |users: u64| {
        until("every slot in use", async || {
            simulator.stats().total.peak_in_flight == 8 * users
        })
        .await;
    };
    let operator = async {
        full(1).await;
        fs::write(folder.path().join("dvgate.toml"), toml(3)).unwrap();
        full(3).await;
        done.cancel();
    };
    tokio::join!(join_all((0..60).map(worker)), operator);
    assert_eq!(simulator.stats().total.throttled.total(), 0);
    assert_eq!(simulator.stats().total.token_requests, 3);
}

#[tokio::test]
async fn a_bench_outlasts_a_reload_and_a_waiting_call_takes_the_added_user() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::Throttle {
        limit: Limit::Execution,
        retry_after: ms(80_000),
    });
    let waiting = tokio::spawn(rig.get("accounts").send());
    until("a bench", async || {
        rig.metric(&["dvgate_throttles_total"]).await == 1.0
    })
    .await;
    rig.reload(&Plan::users(1).pool("concurrency = 40"));
    rig.reload(&Plan::users(2));
    assert_eq!(waiting.await.unwrap().unwrap().status(), 200);
    assert_eq!(rig.burst(20, "accounts").await, [200; 20]);
    assert_eq!(rig.simulator.stats().user("app1").requests, 1);
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_settings_and_sighup_loads_a_mended_one() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, toml) = (TempDir::new().unwrap(), Plan::users(1).toml(&simulator));
    let gateway = Process::serve(folder.path(), &toml).await;
    let healthy = async || {
        gateway
            .metric(&["dvgate_config_last_reload_successful"])
            .await
    };

    fs::write(
        folder.path().join("dvgate.toml"),
        format!("colour = 'blue'\n{toml}"),
    )
    .unwrap();
    until("a failed reload", async || healthy().await == 0.0).await;
    assert_eq!(gateway.burst(1, "accounts").await, [200]);
    let why = gateway.events("reload failed").remove(0)["error"].to_string();
    assert!(why.contains("line 1") && why.contains("colour"), "{why}");

    let new_key = KEY.replace("tester", "rotated");
    let rotating = toml.replace(&format!("'{KEY}'"), &format!("['{KEY}', '{new_key}']"));
    fs::write(folder.path().join("dvgate.toml"), rotating).unwrap();
    until("a good reload", async || healthy().await == 1.0).await;
    for key in [KEY, &new_key] {
        let answer = gateway
            .http
            .get(gateway.url("accounts"))
            .bearer_auth(key)
            .send();
        assert_eq!(answer.await.unwrap().status(), 200);
    }
    let reloads = gateway.events("configuration reloaded").len();
    gateway.signal("HUP").await;
    until("a reload on SIGHUP", async || {
        gateway.events("configuration reloaded").len() > reloads
    })
    .await;
}

#[tokio::test]
async fn a_secret_swapped_in_by_symlink_is_picked_up() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    simulator.register(Application::new("app1").secret("ab+c/d=e&f%41~"));
    let folder = TempDir::new().unwrap();
    let mount = |version: &str, secret: &str| {
        fs::create_dir(folder.path().join(version)).unwrap();
        fs::write(folder.path().join(version).join("secret"), secret).unwrap();
        symlink(version, folder.path().join("..next")).unwrap();
        fs::rename(folder.path().join("..next"), folder.path().join("..data")).unwrap();
    };
    mount("v1", "expired");
    symlink("..data/secret", folder.path().join("secret")).unwrap();
    let toml = Plan::users(1)
        .toml(&simulator)
        .replace("'secret-of-app1'", "{ file = 'secret' }");
    let gateway = Process::serve(folder.path(), &toml).await;
    assert_eq!(
        code_of(&gateway.get("accounts").send().await.unwrap()),
        (503, "no_credential")
    );

    mount("v2", "ab+c/d=e&f%41~\r\n");
    until("the new secret", async || {
        gateway.burst(1, "accounts").await == [200]
    })
    .await;
}

#[tokio::test]
async fn a_drain_finishes_queued_calls_and_exits_with_zero() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, plan) = (
        TempDir::new().unwrap(),
        Plan::users(1).pool("concurrency = 1"),
    );
    let mut gateway = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    until("readiness", async || {
        gateway.admin("/readyz").await.status() == 200
    })
    .await;
    let calls = [(); 3].map(|()| {
        tokio::spawn(
            gateway
                .get("accounts")
                .header(LATENCY_HEADER, "1500ms")
                .send(),
        )
    });
    let accepted = async || {
        simulator.stats().total.requests as f64 + gateway.metric(&["dvgate_queue_depth"]).await
            == 3.0
    };
    until("three accepted calls", accepted).await;

    gateway.signal("TERM").await;
    until("unreadiness", async || {
        gateway.admin("/readyz").await.status() == 503
    })
    .await;
    assert_eq!(gateway.admin("/healthz").await.status(), 200);
    for call in calls {
        assert_eq!(call.await.unwrap().unwrap().status(), 200);
    }
    assert!(gateway.exit().await.success());
}

#[tokio::test]
async fn a_drain_ends_at_its_timeout() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, plan) = (
        TempDir::new().unwrap(),
        Plan::users(1).top("drain_timeout = '1s'"),
    );
    let mut gateway = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    let endless = tokio::spawn(gateway.get("accounts").header(LATENCY_HEADER, "9m").send());
    until("a call in flight", async || {
        simulator.stats().total.in_flight == 1
    })
    .await;
    gateway.signal("TERM").await;
    assert!(gateway.exit().await.success());
    assert!(endless.await.unwrap().is_err());
}

#[tokio::test]
async fn a_restart_on_a_nearly_spent_budget_draws_no_429() {
    let settings = Settings {
        requests: 100,
        latency: ms(50),
        ..Settings::default()
    };
    let simulator = Simulator::start(settings).await.unwrap();
    let (folder, plan) = (
        TempDir::new().unwrap(),
        Plan::users(1).pool("requests = 100\nmax_wait = '2s'"),
    );
    let mut first = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    // With every slot in use a moment before the kill, the next process would first wait for those.
    for _ in 0..2 {
        assert_eq!(first.burst(40, "WhoAmI").await, [200; 40]);
    }
    first.signal("KILL").await;
    first.exit().await;

    let second = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    let statuses = second.burst(50, "WhoAmI").await;
    assert!(
        statuses.contains(&200) && statuses.contains(&429),
        "{statuses:?}"
    );
    assert_eq!(simulator.stats().total.throttled.total(), 0);
}
