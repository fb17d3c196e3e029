//! What operators see: metrics, the status document, and the files that depend on them.

use std::collections::BTreeSet;

use dvgate::simulator::{Application, Fault, LATENCY_HEADER, Limit, Settings, Simulator, Standing};
use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::support::{KEY, Plan, Rig, header, ms, project_file, until};

async fn warm(plan: Plan) -> Rig {
    Rig::start(Settings::default(), plan).await.warm().await
}

async fn text(rig: &Rig, path: &str) -> String {
    rig.admin(path).await.text().await.unwrap()
}

async fn status(rig: &Rig) -> Value {
    rig.admin("/status").await.json().await.unwrap()
}

/// The first pool, once its verdict names this limit.
async fn bound_by(rig: &Rig, limit: &str) -> Value {
    let mut pool = Value::Null;
    until(limit, async || {
        pool = status(rig).await["pools"][0].take();
        pool["verdict"]["limit"] == limit
    })
    .await;
    pool
}

/// Calls that stay in the gateway until the test ends.
fn hold(rig: &Rig, count: usize) -> JoinSet<reqwest::Result<reqwest::Response>> {
    let call = |_| rig.get("WhoAmI").header(LATENCY_HEADER, "80s").send();
    (0..count).map(call).collect()
}

#[tokio::test]
async fn gauges_show_slots_budgets_and_the_binding_limit() {
    let rig = warm(Plan::users(2).pool("concurrency = 3\nrequests = 100")).await;
    let _calls = hold(&rig, 10);
    let waiting = ["dvgate_queue_depth", "interactive"];
    until("a queue", async || rig.metric(&waiting).await == 4.0).await;

    for (selector, value) in [
        (["dvgate_pool_slots", "crm"], 6.0),
        (["dvgate_slots", "app2"], 3.0),
        (["dvgate_in_flight", "app2"], 3.0),
        (["dvgate_request_budget", "app1"], 100.0),
        (["dvgate_request_budget_remaining", "app1"], 97.0),
        (["dvgate_binding_limit", "concurrency"], 1.0),
        (["dvgate_binding_limit", "crm"], 1.0),
        (["dvgate_build_info", env!("CARGO_PKG_VERSION")], 1.0),
    ] {
        assert_eq!(rig.metric(&selector).await, value, "{selector:?}");
    }
    let token = ["dvgate_token_remaining_seconds", "app1"];
    assert!(rig.metric(&token).await > 3000.0);

    let pool = bound_by(&rig, "concurrency").await;
    assert_eq!(pool["verdict"]["another_user_would_help"], true);
    assert_eq!(
        pool["waiting"],
        json!({ "interactive": 4, "bulk": 0, "jobs": 0 })
    );
}

#[tokio::test]
async fn a_spent_request_budget_calls_for_another_user() {
    let rig = warm(Plan::users(1).pool("requests = 5\nmax_wait = '1h'")).await;
    assert_eq!(rig.burst(5, "WhoAmI").await, [200; 5]);
    let _calls = hold(&rig, 1);
    let pool = bound_by(&rig, "requests").await;
    assert_eq!(pool["verdict"]["another_user_would_help"], true);
}

#[tokio::test]
async fn a_bench_shows_its_time_left() {
    let rig = warm(Plan::users(1)).await;
    rig.simulator.inject(Fault::Throttle {
        limit: Limit::Requests,
        retry_after: ms(200_000),
    });
    assert_eq!(rig.burst(1, "WhoAmI").await, [429]);
    let pool = bound_by(&rig, "bench").await;
    let shown = pool["credentials"][0]["bench_seconds"].as_f64().unwrap();
    for left in [shown, rig.metric(&["dvgate_bench_remaining_seconds"]).await] {
        assert!((100.0..=201.0).contains(&left), "{left}");
    }
    assert_eq!(rig.metric(&["dvgate_pool_slots"]).await, 0.0);
}

#[tokio::test]
async fn another_user_does_not_help_a_busy_environment_or_a_serial_pool() {
    let rig = warm(Plan::users(2)).await;
    rig.simulator.inject(Fault::EnvironmentBusy);
    assert_eq!(rig.burst(1, "WhoAmI").await, [429]);
    let pool = bound_by(&rig, "environment").await;
    assert_eq!(pool["verdict"]["another_user_would_help"], false);

    let rig = warm(Plan::users(1).erp("{legacy}", "")).await;
    let call = |_| rig.get("/erp/orders").header(LATENCY_HEADER, "50s").send();
    let _calls: JoinSet<_> = (0..2).map(call).collect();
    let verdict = async || status(&rig).await["pools"][1]["verdict"].take();
    until("a queue", async || {
        verdict().await["limit"] == "concurrency"
    })
    .await;
    assert_eq!(verdict().await["another_user_would_help"], false);
}

#[tokio::test]
async fn a_dead_credential_shows_its_cause_and_nothing_shows_a_secret_or_a_callers_text() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let dead = Application::new("app2").secret("secret-of-app2");
    simulator.register(dead.standing(Standing::SecretExpired));
    let rig = Rig::on(simulator, Plan::users(2)).await.warm().await;
    let chosen = "chosenbycaller";
    let stranger = rig
        .http
        .get(rig.url(chosen))
        .basic_auth(chosen, Some(chosen));
    assert_eq!(stranger.send().await.unwrap().status(), 401);
    let call = rig.get(chosen).header("Dvgate-Key", chosen);
    assert_eq!(call.send().await.unwrap().status(), 200);

    let status = status(&rig).await;
    let dead = &status["pools"][0]["credentials"][1];
    assert_eq!(dead["state"], "out");
    assert!(dead["trouble"].as_str().unwrap().contains("expired"));
    assert_eq!(status["pools"][0]["verdict"]["level"], "trouble");
    let callers = status["callers"].as_array().unwrap().iter();
    let callers = callers.map(|it| json!([it["name"], it["requests"], it["failed"]]));
    assert_eq!(
        Value::from_iter(callers),
        json!([[null, 1, 1], ["tester", 1, 0]])
    );

    let shown = text(&rig, "/metrics").await + &status.to_string();
    for hidden in [chosen, KEY, "secret-of-app"] {
        assert!(!shown.contains(hidden), "{hidden}");
    }
}

#[tokio::test]
async fn a_running_job_shows_without_its_secret() {
    let rig = warm(Plan::users(1)).await;
    let slow = rig.get("WhoAmI").header(LATENCY_HEADER, "80s");
    let ticket = slow.header("Dvgate-Async", "true").send().await.unwrap();
    let (url, secret) = header(&ticket, "location").rsplit_once('=').unwrap();
    until("the job", async || {
        status(&rig).await["jobs"]["running"] == 1
    })
    .await;

    let status = status(&rig).await;
    assert!(url.contains(status["jobs"]["jobs"][0]["id"].as_str().unwrap()));
    assert!(!status.to_string().contains(secret));
}

#[tokio::test]
async fn the_history_holds_what_was_answered() {
    let rig = warm(Plan::users(1)).await;
    let slow = rig.get("WhoAmI").header(LATENCY_HEADER, "200ms");
    assert_eq!(slow.send().await.unwrap().status(), 200);
    until("the call's point", async || {
        let history = status(&rig).await["pools"][0]["history"].take();
        let mut points = history.as_array().unwrap().iter();
        points.any(|point| point["upstream_ms"].as_f64() >= Some(200.0))
    })
    .await;
}

#[tokio::test]
async fn a_removed_credential_leaves_no_gauge() {
    let rig = warm(Plan::users(3)).await;
    rig.reload(&Plan::users(2));
    assert_eq!(rig.metric(&["dvgate_credential_state"]).await, 2.0);
}

#[tokio::test]
async fn the_port_only_reads_and_drops_a_client_that_never_finishes_its_headers() {
    let rig = warm(Plan::users(1)).await;
    let mut slow = TcpStream::connect(rig.admin_address).await.unwrap();
    slow.write_all(b"GET /status HTTP/1.1\r\n").await.unwrap();

    for path in ["/", "/status", "/metrics", "/healthz", "/readyz"] {
        let answer = rig.admin(path).await;
        assert_eq!(answer.status(), 200);
        assert!(header(&answer, "content-security-policy").starts_with("default-src 'none'"));
        for method in [Method::POST, Method::PUT, Method::DELETE] {
            let write = rig.http.request(method, answer.url().clone());
            assert_eq!(write.send().await.unwrap().status(), 405);
        }
    }
    let closed = tokio::time::timeout(ms(60_000), slow.read_to_end(&mut Vec::new()))
        .await
        .is_ok();
    assert!(closed);
}

fn words<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named = |word: &&str| word.len() > prefix.len() && word.starts_with(prefix);
    words.filter(named).collect()
}

#[tokio::test]
async fn the_manual_lists_every_metric_and_nothing_names_one_that_does_not_exist() {
    let rig = warm(Plan::users(1).pool("execution = '20m'")).await;
    let ticket = rig.get("WhoAmI").header("Dvgate-Async", "true");
    assert_eq!(ticket.send().await.unwrap().status(), 202);
    let finished = ["dvgate_jobs_finished_total"];
    until("the job", async || rig.metric(&finished).await == 1.0).await;
    let metrics = text(&rig, "/metrics").await;
    assert!(metrics.contains("# TYPE dvgate_requests_total counter"));

    let manual = project_file("docs/monitoring.md");
    let listed = |text: &str, start: &str| {
        let lines = text.lines().filter(|line| line.starts_with(start));
        lines.collect::<Vec<_>>().join("\n")
    };
    let (types, rows) = (listed(&metrics, "# TYPE"), listed(&manual, "| `dvgate_"));
    assert_eq!(words(&types, "dvgate_"), words(&rows, "dvgate_"));

    let rules = project_file("deploy/prometheus/alerts.yml");
    let all = [
        &*manual,
        &rules,
        &project_file("deploy/grafana/dashboard.json"),
    ]
    .join("\n");
    let unknown = &words(&all, "dvgate_") - &words(&metrics, "dvgate_");
    assert_eq!(unknown, BTreeSet::new());

    let sections = listed(&manual, "### ");
    assert_eq!(words(&rules, "Dvgate"), words(&sections, "Dvgate"));
}
