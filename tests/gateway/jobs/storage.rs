//! The SQLite file: what it holds, who may use it, and what happens when it cannot grow.

use std::fs;
use std::path::Path;

use dvgate::simulator::{Settings, Simulator};
use http::Method;
use serde_json::json;
use tempfile::TempDir;

use super::{json_of, records, split, submit};
use crate::support::{KEY, Plan, Process, Rig, code_of, header, logged, until};

fn store_bytes(folder: &Path) -> Vec<u8> {
    ["dvgate.db", "dvgate.db-wal"]
        .map(|name| fs::read(folder.join(name)).unwrap_or_default())
        .concat()
}

#[tokio::test]
async fn neither_the_file_nor_the_log_holds_a_secret() {
    let simulator = Simulator::start(logged()).await.unwrap();
    let plan = Plan::users(1)
        .top("access_log = true")
        .erp("{legacy}", "headers = { X-Api-Key = 'erp-secret' }");
    let folder = TempDir::new().unwrap();
    let mut command = Process::command(folder.path(), &plan.toml(&simulator));
    let gateway = Process::spawn(command.env("RUST_LOG", "trace")).await;
    let mut secrets = Vec::new();
    for path in ["accounts", "/erp/orders"] {
        let call = gateway
            .post(path, &json!({ "name": "plain-data" }))
            .header("Cookie", "a=crumb");
        let ticket = submit(call).await;
        ticket.result(&gateway).await;
        assert!(
            gateway
                .http
                .get(&ticket.location)
                .send()
                .await
                .unwrap()
                .status()
                .is_success()
        );
        secrets.push(ticket.location.split_once("secret=").unwrap().1.to_owned());
    }
    assert_eq!(
        simulator.legacy_calls()[0].headers["x-api-key"],
        "erp-secret"
    );
    let token = simulator.requests()[0].headers["authorization"]
        .to_str()
        .unwrap()[7..]
        .to_owned();

    let file = String::from_utf8_lossy(&store_bytes(folder.path())).into_owned();
    assert!(file.contains("plain-data"));
    for secret in [KEY, &token, "erp-secret", "secret-of-app1", "crumb"] {
        assert!(!file.contains(secret), "{secret}");
    }
    let shown = gateway.log() + &gateway.admin("/metrics").await.text().await.unwrap();
    assert!(shown.contains("/result") && !secrets.iter().any(|secret| shown.contains(secret)));
}

#[tokio::test]
async fn a_second_process_on_the_file_is_refused() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let mut second = Process::command(rig.folder.path(), &Plan::users(1).toml(&rig.simulator));
    let ended = second.kill_on_drop(true).output().await.unwrap();
    assert!(!ended.status.success());
    assert!(String::from_utf8_lossy(&ended.stderr).contains("in use by another dvgate"));
}

#[tokio::test]
async fn the_space_of_expired_jobs_is_used_again() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, toml) = (
        TempDir::new().unwrap(),
        Plan::users(1).top("job_retention = '1s'").toml(&simulator),
    );
    let mut sizes = Vec::new();
    for _ in 0..3 {
        let mut gateway = Process::serve(folder.path(), &toml).await;
        let items = vec![json!({ "name": "x".repeat(4000) }); 500];
        submit(split(&gateway, Method::POST, "accounts", &items)).await;
        until("the job to expire", async || {
            json_of(gateway.get("/_dvgate/jobs")).await["value"] == json!([])
        })
        .await;
        gateway.signal("TERM").await;
        gateway.exit().await;
        sizes.push(store_bytes(folder.path()).len());
    }
    assert!(
        sizes[0] > 2_000_000 && sizes[2] < sizes[0] * 3 / 2,
        "{sizes:?}"
    );
}

/// Under a limit on the size of files, writes fail although the disk shows room.
#[tokio::test]
async fn a_full_disk_refuses_new_jobs_loses_none_and_leaves_direct_calls_working() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, toml) = (
        TempDir::new().unwrap(),
        Plan::users(1).pool("concurrency = 2").toml(&simulator),
    );
    let mut full = Process::limited(folder.path(), &toml, "-f 4000").await;

    let mut accepted = Vec::new();
    let refusal = loop {
        let call = split(&full, Method::POST, "accounts", &records(5, &[]))
            .header("X-Pad", "x".repeat(9000));
        let answer = call.send().await.unwrap();
        if answer.status() != 202 {
            break answer;
        }
        accepted.push(
            header(&answer, "location")
                .strip_prefix(&full.origin())
                .unwrap()
                .to_owned(),
        );
    };
    assert_eq!(code_of(&refusal), (503, "store_unavailable"));
    assert!(!accepted.is_empty() && !header(&refusal, "retry-after").is_empty());
    assert_eq!(full.burst(20, "WhoAmI").await, [200; 20]);
    assert_eq!(full.admin("/readyz").await.status(), 200);
    assert_eq!(full.get(&accepted[0]).send().await.unwrap().status(), 200);
    full.signal("KILL").await;
    full.exit().await;

    let roomy = Process::serve(folder.path(), &toml).await;
    for path in &accepted {
        until("the job", async || {
            roomy.get(path).send().await.unwrap().status() != 202
        })
        .await;
        assert!(
            roomy
                .get(path)
                .send()
                .await
                .unwrap()
                .headers()
                .contains_key("dvgate-job-state")
        );
    }
    assert_eq!(simulator.rows("accounts").len(), accepted.len() * 5);
}
