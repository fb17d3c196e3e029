//! Backing the store up, restoring it, and meeting one from a later version.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dvgate::config::StoreLocation;
use dvgate::simulator::{Settings, Simulator};
use http::Method;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::{column, records, split, stored, submit};
use crate::database::Database;
use crate::support::{Mock, Plan, Process, code_of, dvgate, outcome, project_file, reply, until};

/// Runs the manual's own line that starts so.
async fn as_the_manual_says(start: &str, folder: &Path, database: &Database) {
    let manual = project_file("docs/operations.md");
    let line = manual.lines().find(|line| line.starts_with(start)).unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", line])
        .current_dir(folder)
        .env("DVGATE_STORE", &database.setting);
    let (succeeded, said) = outcome(&mut shell, "").await;
    assert!(succeeded, "{said}");
}

async fn back_up(folder: &Path, database: &Database) {
    if let StoreLocation::Postgres(_) = database.location {
        return as_the_manual_says("{ pg_dump", folder, database).await;
    }
    let run = async || outcome(dvgate("backup copy.db").current_dir(folder), "").await;
    let (succeeded, said) = run().await;
    assert!(
        succeeded && said.contains("idempotency keys are not in it"),
        "{said}"
    );
    let (succeeded, said) = run().await;
    assert!(!succeeded && said.contains("exists already"), "{said}");
}

async fn restore(folder: &Path, old: Database) -> Database {
    if let StoreLocation::Sqlite(file) = &old.location {
        // The killed gateway's log is still beside it.
        fs::copy(folder.join("copy.db"), file).unwrap();
        return old;
    }
    let new = Database::fresh().await;
    as_the_manual_says("psql", folder, &new).await;
    new.end_leases().await;
    new
}

#[tokio::test]
async fn a_restored_backup_repeats_no_write_unasked() {
    let is_open = Arc::new(AtomicBool::new(false));
    let upstream = Mock::start({
        let is_open = is_open.clone();
        move |number, _| match number {
            1 => reply(400, &[], "{}"),
            2.. if !is_open.load(Relaxed) => reply(429, &[("retry-after", "1")], ""),
            _ => reply(200, &[], "{}"),
        }
    })
    .await;
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, database) = (TempDir::new().unwrap(), Database::fresh().await);
    let plan = Plan::users(1).erp(&upstream.url, "timeout = '5s'\nsettle = '0s'");
    let toml = |database: &Database| stored(plan.clone(), database).toml(&simulator);
    let mut gateway = Process::serve(folder.path(), &toml(&database)).await;
    let partly = submit(split(
        &gateway,
        Method::POST,
        "/erp/orders",
        &records(4, &[]),
    ))
    .await;
    let keyed = |gateway: &Process| {
        let call = gateway
            .call(Method::PUT, "/erp/orders/9")
            .header("Idempotency-Key", "k");
        submit(call.header("Dvgate-Idempotent", "true"))
    };
    let (write, read) = (
        keyed(&gateway).await,
        submit(gateway.get("/erp/orders")).await,
    );
    until("two items", async || {
        partly.status(&gateway).await["pending"] == 2
    })
    .await;
    back_up(folder.path(), &database).await;

    is_open.store(true, Relaxed);
    let later = submit(gateway.post("/erp/orders", &json!({}))).await;
    assert_eq!(later.ending(&gateway).await.0, "succeeded");
    assert_eq!(partly.ending(&gateway).await.1, [3, 1, 0, 0]);
    gateway.signal("KILL").await;
    gateway.exit().await;
    let (database, before) = (
        restore(folder.path(), database).await,
        upstream.seen().len(),
    );
    let mut gateway = Process::serve(folder.path(), &toml(&database)).await;

    assert_eq!(read.ending(&gateway).await.0, "succeeded");
    assert_eq!(
        partly.retry(&gateway, "").await.ending(&gateway).await.1,
        [1, 0, 3, 0]
    );
    assert_eq!(
        column(&partly.items(&gateway, "?state=unknown").await, "index"),
        [1, 2, 3]
    );
    assert_eq!(keyed(&gateway).await.id, write.id);
    assert_eq!(
        code_of(&write.result(&gateway).await),
        (424, "outcome_unknown")
    );
    assert_eq!(
        gateway.get(&later.path("")).send().await.unwrap().status(),
        404
    );
    assert_eq!(upstream.seen().len(), before + 1);
    until("the log", async || {
        gateway.events("a write's outcome is unknown").len() == 2
    })
    .await;

    assert_eq!(
        partly
            .retry(&gateway, "?unknown=true")
            .await
            .ending(&gateway)
            .await
            .1,
        [4, 0, 0, 0]
    );
    assert_eq!(upstream.seen().len(), before + 4);
    assert_eq!(gateway.events("the store is a restored backup").len(), 1);
    gateway.signal("TERM").await;
    gateway.exit().await;
    let again = Process::serve(folder.path(), &toml(&database)).await;
    assert!(again.events("the store is a restored backup").is_empty());
}

#[tokio::test]
async fn a_store_of_a_newer_version_is_refused_in_plain_words() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, database) = (TempDir::new().unwrap(), Database::fresh().await);
    let toml = stored(Plan::users(1), &database).toml(&simulator);
    let mut gateway = Process::serve(folder.path(), &toml).await;
    gateway.signal("TERM").await;
    gateway.exit().await;
    let later =
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                 SELECT 999, 'later', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    database.execute(later).await;
    let (started, said) = outcome(&mut Process::command(folder.path(), &toml), "").await;
    assert!(
        !started && said.contains("error: the store was written by a newer version"),
        "{said}"
    );
}
