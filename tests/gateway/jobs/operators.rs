//! Seeing and steering every caller's jobs, over HTTP and with `dvgate jobs`.

use dvgate::simulator::{Settings, Simulator};
use http::Method;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Bench, Ticket, as_other, column, json_of, records, split, stored, submit};
use crate::database::Database;
use crate::support::{Client, Mock, Plan, Process, code_of, dvgate, outcome, reply, until};

const OPERATOR_KEY: &str = "operator-key-0123456789abcdef01234567";

fn with_operator(plan: Plan, keys: &str) -> Plan {
    plan.tables(&format!(
        "[[caller]]\nname = 'ops'\nkey = '{OPERATOR_KEY}'\noperator = true\n{keys}"
    ))
}

fn as_operator(gateway: &Client, method: Method, path: &str) -> RequestBuilder {
    gateway
        .http
        .request(method, gateway.url(path))
        .bearer_auth(OPERATOR_KEY)
}

async fn jobs(gateway: &Client, arguments: &str, input: &str) -> (bool, String) {
    let mut command = dvgate(&format!("jobs {arguments}"));
    command
        .env("DVGATE_URL", gateway.origin())
        .env("DVGATE_KEY", OPERATOR_KEY);
    outcome(&mut command, input).await
}

async fn says(gateway: &Client, arguments: &str, phrases: &[&str]) -> String {
    let (succeeded, said) = jobs(gateway, arguments, "").await;
    assert!(
        succeeded && phrases.iter().all(|it| said.contains(it)),
        "{said}"
    );
    said
}

/// Throttles whatever is sent to `/poison`.
async fn picky_upstream() -> Mock {
    Mock::start(|_, request| match request.uri().path() {
        "/poison" => reply(429, &[("retry-after", "1")], "slow\0down"),
        _ => reply(200, &[], "{}"),
    })
    .await
}

#[tokio::test]
async fn an_operator_finds_and_cancels_the_job_that_blocks_a_serial_pool() {
    let (simulator, upstream) = (
        Simulator::start(Settings::default()).await.unwrap(),
        picky_upstream().await,
    );
    let (folder, database) = (TempDir::new().unwrap(), Database::fresh().await);
    let plan = stored(
        with_operator(Plan::users(1).erp(&upstream.url, ""), ""),
        &database,
    );
    let gateway = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    let poison = gateway.post("/erp/poison?order=7", &json!({ "note": "private" }));
    let poison = submit(poison.header("Dvgate-Label", "night run")).await;
    let victim = submit(as_other(&gateway, Method::POST, "/erp/orders")).await;
    let reason =
        async || json_of(as_other(&gateway, Method::GET, &victim.path(""))).await["held"].take();
    until("the reason", async || {
        reason()
            .await
            .as_str()
            .is_some_and(|it| it.contains("serial pool"))
    })
    .await;
    until("a second attempt", async || {
        poison.status(&gateway).await["attempts"].as_u64() >= Some(2)
    })
    .await;

    let status = poison.status(&gateway).await;
    assert_eq!(
        ["caller", "pool", "method", "url", "label"].map(|name| status[name].as_str().unwrap()),
        [
            "tester",
            "erp",
            "POST",
            &gateway.url("/erp/poison?order=7"),
            "night run"
        ]
    );
    assert!(
        status["last_error"].as_str().unwrap().contains("429"),
        "{status}"
    );
    let short = &poison.id[..8];
    says(
        &gateway,
        "list --pool erp",
        &[short, &victim.id[..8], "night run", "/erp/poison"],
    )
    .await;
    says(
        &gateway,
        &format!("show {short}"),
        &[&poison.id, "429", r#"{"note":"private"}"#],
    )
    .await;
    let public = gateway.admin("/status").await.text().await.unwrap();
    assert!(
        !public.contains("poison") && !public.contains("private"),
        "{public}"
    );

    says(&gateway, &format!("cancel {short}"), &["cancelled"]).await;
    until("the next job", async || {
        upstream.seen().last().unwrap().uri() == "/orders"
    })
    .await;
    let [line] = &gateway.events("a job was cancelled")[..] else {
        panic!("{}", gateway.log())
    };
    assert_eq!(
        [&line["by"], &line["caller"], &line["job"]],
        ["ops", "tester", &poison.id]
    );
}

#[tokio::test]
async fn an_operator_reaches_only_its_pools_and_other_callers_only_their_own() {
    let plan = with_operator(Plan::users(1).erp("{legacy}", ""), "pools = ['erp']");
    let rig = Bench::start(Settings::default(), plan).await;
    let (on_crm, on_erp) = (
        submit(rig.get("WhoAmI")).await,
        submit(rig.get("/erp/orders")).await,
    );
    let listed = json_of(as_operator(&rig, Method::GET, "/_dvgate/jobs")).await;
    assert_eq!(
        column(listed["value"].as_array().unwrap(), "id"),
        [&json!(on_erp.id)]
    );
    let theirs = json_of(as_other(&rig, Method::GET, "/_dvgate/jobs?caller=tester")).await;
    assert_eq!(theirs["value"], json!([]));

    for (method, below) in [
        (Method::GET, ""),
        (Method::GET, "/request"),
        (Method::DELETE, ""),
        (Method::POST, "/retry"),
    ] {
        for digits in [8, 36] {
            let path = |ticket: &Ticket| format!("/_dvgate/jobs/{}{below}", &ticket.id[..digits]);
            for request in [
                as_operator(&rig, method.clone(), &path(&on_crm)),
                as_other(&rig, method.clone(), &path(&on_erp)),
            ] {
                assert_eq!(code_of(&request.send().await.unwrap()), (404, "not_found"));
            }
        }
    }
    let by_secret = on_erp.location.replace("/result", "/request");
    assert_eq!(rig.http.get(&by_secret).send().await.unwrap().status(), 401);
    let with_a_key = rig.http.get(&by_secret).bearer_auth(super::OTHER_KEY);
    assert_eq!(with_a_key.send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn filters_hold_across_pages_and_one_that_is_not_known_is_refused() {
    let rig = Bench::start(Settings::default(), with_operator(Plan::users(2), "")).await;
    for record in records(210, &Vec::from_iter((0..210).step_by(2))) {
        submit(rig.post("accounts", &record)).await;
    }
    let count = async |filters: &str| {
        says(&rig, &format!("list --json {filters}"), &[])
            .await
            .lines()
            .count()
    };
    until("all to end", async || {
        count("--state failed").await + count("--state succeeded").await == 210
    })
    .await;
    assert_eq!(
        count("--state failed --pool crm --caller tester").await,
        105
    );
    for none in [
        "--caller other",
        "--pool erp",
        "--state unknown",
        "--state waiting",
        "--state cancelled",
    ] {
        assert_eq!(count(none).await, 0, "{none}");
    }
    for query in ["status=failed", "state=faild", "before=1"] {
        let answer = rig
            .get(&format!("/_dvgate/jobs?{query}"))
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&answer), (400, "bad_request"), "{query}");
    }
}

#[tokio::test]
async fn many_jobs_are_steered_after_a_question_or_with_yes() {
    let (old, new) = (
        picky_upstream().await,
        Mock::start(|_, _| reply(200, &[], "{}")).await,
    );
    let plan = |url| with_operator(Plan::users(1).erp(url, ""), "");
    let rig = Bench::start(Settings::default(), plan(&old.url)).await;
    let mut tickets = Vec::new();
    for n in 0..3 {
        tickets.push(submit(rig.post(&format!("/erp/poison?{n}"), &json!({}))).await);
    }
    assert!(!jobs(&rig, "cancel --yes", "").await.0);
    for answer in ["", "n\n"] {
        let (succeeded, said) = jobs(&rig, "cancel --pool erp", answer).await;
        assert!(!succeeded && said.contains("Cancel 3 jobs?"), "{said}");
    }
    assert_eq!(tickets[2].status(&rig).await["state"], "waiting");
    assert!(jobs(&rig, "cancel --pool erp", "y\n").await.0);
    for ticket in &tickets {
        assert_eq!(ticket.ending(&rig).await.0, "cancelled");
    }

    rig.reload(plan(&new.url));
    says(&rig, "retry --state cancelled --yes", &["retried"]).await;
    says(&rig, "list --caller tester", &["`url` has changed"]).await;
    says(&rig, "release --pool erp --yes", &["released"]).await;
    for ticket in &tickets {
        assert_eq!(ticket.ending(&rig).await.0, "succeeded");
    }
    let order = new
        .seen()
        .into_iter()
        .map(|it| it.uri().query().unwrap().to_owned());
    assert_eq!(order.collect::<String>(), "012");
    let (succeeded, said) = jobs(&rig, "cancel 00000000", "").await;
    assert!(!succeeded && said.contains("no such job"), "{said}");
}

#[tokio::test]
async fn a_split_shows_its_items_and_its_failures_by_reason() {
    let rig = Bench::start(Settings::default(), with_operator(Plan::users(1), "")).await;
    let items = records(30, &[3, 17]);
    let ticket = submit(split(&rig, Method::POST, "accounts", &items)).await;
    assert_eq!(ticket.ending(&rig).await.1, [28, 2, 0, 0]);
    assert_eq!(
        json_of(rig.get(&ticket.path("/request"))).await["body"],
        json!(items)
    );
    says(
        &rig,
        &format!("show {}", ticket.id),
        &["Last error  400: ", "2  400: ", "first in item 3"],
    )
    .await;

    // Its items lie across the store's chunks.
    let items = Vec::from_iter(
        (0..300).map(|n| json!({ "name": n.to_string(), "pad": "x".repeat(5000 + n) })),
    );
    let ticket = submit(split(&rig, Method::POST, "leads", &items)).await;
    let request = json_of(rig.get(&ticket.path("/request"))).await;
    assert_eq!(request["body"], Value::Null);
    let body = rig
        .http
        .get(request["body_url"].as_str().unwrap())
        .bearer_auth(OPERATOR_KEY);
    assert!(json_of(body).await == json!(items));
}

#[tokio::test]
async fn the_jobs_of_a_removed_pool_can_still_be_cancelled() {
    let upstream = picky_upstream().await;
    let rig = Bench::start(
        Settings::default(),
        with_operator(Plan::users(1).erp(&upstream.url, ""), ""),
    )
    .await;
    let ticket = submit(rig.post("/erp/poison", &json!({}))).await;
    rig.reload(with_operator(Plan::users(1), ""));
    says(&rig, "list", &["its pool is not in the configuration"]).await;
    says(&rig, "cancel --pool erp --yes", &[&ticket.id]).await;
    assert_eq!(ticket.ending(&rig).await.0, "cancelled");
}
