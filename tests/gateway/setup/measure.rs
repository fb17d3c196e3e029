//! `dvgate check --measure`.

use std::num::NonZeroU16;
use std::time::Duration;

use dvgate::simulator::{Settings, Standing};
use serde_json::{Value, json};

use super::{Desk, SECRET, TENANT, user};

/// With a window of 8 s, which shortens the measurement, and two accounts.
async fn environment(change: impl FnOnce(&mut Settings)) -> Desk {
    let desk = Desk::initialized().await;
    desk.edit("# window = \"300s\"", "window = '8s'");
    desk.simulator.configure(|it| {
        (it.window, it.log) = (Duration::from_secs(8), 10_000);
        change(it);
    });
    let accounts = ["Contoso", "Fabrikam"].map(|name| json!({ "name": name }));
    desk.simulator.seed("accounts", accounts);
    desk
}

/// Whether it succeeded, and the measurements of the one pool.
async fn measure(desk: &Desk) -> (bool, Value) {
    let variables = [
        ("APP1_SECRET", SECRET),
        ("APP2_SECRET", SECRET),
        ("RUST_LOG", "off"),
    ];
    let run = desk.run_with("check --measure --json", &variables).await;
    for private in [
        "127.0.0.1",
        TENANT,
        "app1",
        "app2",
        "crm",
        "Contoso",
        "Integration",
    ] {
        assert!(!run.output.contains(private), "{}", run.output);
    }
    let mut documents = serde_json::Deserializer::from_str(&run.output).into_iter::<Value>();
    (
        run.succeeded,
        documents.next().unwrap().unwrap()["pools"][0].take(),
    )
}

#[tokio::test]
async fn it_finds_how_the_environment_behaves_with_few_reads() {
    let desk = environment(|it| {
        (it.requests, it.servers) = (8000, NonZeroU16::new(2).unwrap());
        (it.header_lag, it.dop_hint) = (Duration::from_secs(1), Some(48));
    })
    .await;
    let (succeeded, found) = measure(&desk).await;
    assert!(succeeded);
    let facts = [
        "dop_hint",
        "request_limit",
        "budgets",
        "same_in_batch",
        "next_link_shared",
    ];
    assert_eq!(
        json!(facts.map(|it| &found[it])),
        json!([48, 8000, 2, true, true]),
        "{found}"
    );
    assert!(
        (0.5..=1.5).contains(&found["header_lag_seconds"].as_f64().unwrap()),
        "{found}"
    );
    assert_eq!(found["advice"], json!([]));

    let total = desk.simulator.stats().total;
    assert!(total.requests < 800 && total.writes == 0, "{total:?}");
    let mut requests = desk.simulator.requests().into_iter();
    assert!(requests.all(|it| it.method == "GET" || it.target.ends_with("$batch")));
}

#[tokio::test]
async fn it_advises_settings() {
    let desk = environment(|it| it.user_bound_tokens = true).await;
    desk.edit("# requests = 6000", "requests = 3000");
    desk.run("check --measure").await.succeeds_with(&[
        "Budgets for each user                1",
        "Another user can follow a next link  no",
        "holds each user to 3000 of 6000",
        "a pool of one user",
    ]);
    assert!(desk.simulator.stats().total.requests < 300);
}

#[tokio::test]
async fn what_cannot_be_measured_is_unknown_and_no_failure() {
    let desk = environment(|it| it.budget_headers = false).await;
    desk.run("check --measure").await.succeeds_with(&[
        "Request limit                        unknown",
        "Budgets for each user                unknown",
        "Header lag                           unknown",
    ]);
}

#[tokio::test]
async fn it_stops_at_a_429() {
    // The header hides that the budgets are nearly spent.
    let long = Duration::from_secs(300);
    let desk = environment(|it| (it.window, it.header_lag) = (long, long)).await;
    for user in ["one", "two"] {
        desk.simulator.spend(user, 5950, Duration::ZERO);
    }
    let (succeeded, found) = measure(&desk).await;
    assert!(succeeded && found["budgets"].is_null(), "{found}");
    let throttles = desk.simulator.stats().total.throttled.total();
    assert!((1..=8).contains(&throttles), "{throttles}");
}

#[tokio::test]
async fn a_broken_credential_fails_the_check_but_is_not_named_in_json() {
    let desk = environment(|_| {}).await;
    desk.simulator
        .register(user("two").standing(Standing::NotAUser));
    let (succeeded, found) = measure(&desk).await;
    assert!(!succeeded && found["next_link_shared"].is_null(), "{found}");
    assert_eq!(found["budgets"], 1);
}
