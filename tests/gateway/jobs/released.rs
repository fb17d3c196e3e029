//! A store that version 0.1.0 wrote opens whole.
//!
//! Each fixture holds a keyed call and a split that have ended, and then a queue: six tickets for one
//! record, a ticket with a large body, a split and a `$batch`.

use std::fs;

use dvgate::config::StoreLocation;
use dvgate::simulator::Settings;
use http::Method;
use serde_json::{Value, json};

use super::{Ticket, json_of, stored, table_numbers};
use crate::database::Database;
use crate::support::{Plan, Rig, logged, ms};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-0.1.0");
const USER: &str = "0a0a0a0a-0000-4000-8000-000000000001";

#[tokio::test]
async fn its_answers_and_keys_are_kept_and_its_queue_runs_in_order_at_the_present_url() {
    let database = Database::fresh().await;
    match &database.location {
        StoreLocation::Sqlite(path) => drop(fs::copy(format!("{FIXTURES}/sqlite"), path).unwrap()),
        StoreLocation::Postgres(_) => {
            database
                .execute(&fs::read_to_string(format!("{FIXTURES}/postgres.sql")).unwrap())
                .await
        }
    }
    let plan = Plan::users(1)
        .top("job_retention = '3650d'")
        .caller(&format!("act_as = '{USER}'"));
    let rig = Rig::start(
        Settings {
            latency: ms(30),
            ..logged()
        },
        stored(plan, &database),
    )
    .await;

    let listed = json_of(rig.get("/_dvgate/jobs")).await;
    let ticket = |job: &Value| Ticket {
        id: job["id"].as_str().unwrap().into(),
        location: String::new(),
    };
    let jobs: Vec<_> = listed["value"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(ticket)
        .collect();
    let mut endings = Vec::new();
    for job in &jobs {
        endings.push(job.ending(&rig).await.1);
    }
    let mut expected = [[1, 0, 0, 0]; 11];
    (expected[1], expected[9]) = ([2, 1, 0, 0], [2, 0, 0, 0]);
    assert_eq!(endings, expected);

    let requests = rig.simulator.requests();
    let patches: Vec<_> = requests
        .iter()
        .filter(|it| it.target.contains("contacts"))
        .collect();
    for (n, pair) in patches.windows(2).enumerate() {
        assert_eq!(
            pair[0].body,
            json!({ "lastname": n.to_string() }).to_string()
        );
        assert!(
            pair[1].at - pair[0].at >= ms(25),
            "two were in flight at once"
        );
    }
    assert_eq!((patches.len(), rig.simulator.rows("leads").len()), (6, 4));
    assert!(
        requests
            .iter()
            .filter(|it| !it.target.contains("/organizations?"))
            .all(|it| it.headers["callerobjectid"] == USER)
    );

    let large = "x".repeat(20_000);
    let repeat = rig
        .call(Method::POST, "accounts")
        .header("Idempotency-Key", "kept");
    let repeat = repeat
        .body(format!(r#"{{"name":"keyed","description":"{large}"}}"#))
        .send()
        .await
        .unwrap();
    assert_eq!(repeat.status(), 201);
    assert_eq!(repeat.json::<Value>().await.unwrap()["description"], large);
    assert_eq!(
        jobs[1].retry(&rig, "").await.ending(&rig).await.1,
        [2, 1, 0, 0]
    );
    assert_eq!(
        (
            rig.simulator.requests().len(),
            table_numbers(&rig.simulator, "accounts")
        ),
        (requests.len() + 1, vec![])
    );
}
