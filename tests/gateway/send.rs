//! `dvgate send`, run as the real binary.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use dvgate::simulator::{FAILING_VALUE, Fault, Settings};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{KEY, Mock, Plan, Rig, ms, reply, until};

const UPSERT: &str = "accounts(accountnumber='{accountnumber}')";

/// A folder with the file `in`.
struct Desk(TempDir);

impl Desk {
    fn with(content: impl AsRef<[u8]>) -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("in", content);
        desk
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    fn file_count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }

    fn command(&self, url: &str, options: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dvgate"));
        command
            .args(["send", "in", url])
            .args(options.split_whitespace());
        command
            .current_dir(&self.0)
            .env("DVGATE_KEY", KEY)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// Checks the exit status, and that the output holds `says`.
    async fn send(&self, url: &str, options: &str, status: i32, says: &str) {
        expect(&mut self.command(url, options), status, says).await;
    }
}

async fn expect(command: &mut Command, status: i32, says: &str) {
    let output = command.output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(status) && said.contains(says),
        "{}: {said}",
        output.status
    );
}

fn account(number: &str, name: &str) -> Value {
    json!({ "accountnumber": number, "name": name })
}

fn lines<'a>(records: impl IntoIterator<Item = &'a Value>) -> String {
    records
        .into_iter()
        .map(|record| format!("{record}\n"))
        .collect()
}

fn numbered(count: usize) -> Vec<Value> {
    (0..count)
        .map(|n| json!({ "name": format!("{n:05}") }))
        .collect()
}

fn names(rig: &Rig) -> Vec<String> {
    let rows = rig.simulator.rows("accounts");
    let mut names: Vec<_> = rows
        .iter()
        .map(|row| row["name"].as_str().unwrap().to_owned())
        .collect();
    names.sort();
    names
}

async fn rig() -> Rig {
    Rig::start(Settings::default(), Plan::users(2)).await
}

#[tokio::test]
async fn a_failed_record_is_set_aside_with_the_later_ones_for_its_url() {
    let rig = rig().await;
    let records = [
        account("a", "old"),
        account("b'", FAILING_VALUE),
        account("a", "é"),
        account("b'", "later"),
        json!({}),
    ];
    let desk = Desk::with(format!("\u{feff}{:#}\n", json!(records)).replace('\n', "\r\n"));
    desk.send(
        &rig.url(UPSERT),
        "--method patch --records-per-job 2",
        1,
        "Record 2: 400",
    )
    .await;
    assert_eq!(names(&rig), ["é"]);
    let failed = desk.read("in.failed.jsonl");
    let set_aside: Vec<Value> = failed.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(set_aside, [1, 3, 4].map(|index| records[index].clone()));
    assert_eq!(desk.file_count(), 2);

    desk.write(
        "in",
        failed.replace(FAILING_VALUE, "mended").replace("{}", ""),
    );
    desk.send(&rig.url(UPSERT), "--method PATCH", 0, "2 of 2")
        .await;
    assert_eq!(names(&rig), ["later", "é"]);
    assert_eq!(desk.file_count(), 1, "the report of the first run is stale");
}

#[tokio::test]
async fn every_failure_is_reported_however_many_pages_they_fill() {
    let rig = rig().await;
    let records = lines(&numbered(2500));
    let desk = Desk::with(&records);
    desk.send(&rig.url(UPSERT), "-X PATCH", 1, "2,500 failed")
        .await;
    assert!(desk.read("in.failed.jsonl") == records);
}

#[tokio::test]
async fn stopping_on_an_error_skips_the_later_jobs_too() {
    let rig = rig().await;
    let records = [
        account("a", "a"),
        account("b", FAILING_VALUE),
        account("c", "c"),
        account("d", "d"),
    ];
    let desk = Desk::with(json!({ "value": records }).to_string());
    let options = "-H Dvgate-Split-On:/value -H Dvgate-On-Error:stop -H Dvgate-Parallelism:1 --records-per-job 3";
    desk.send(&rig.url("accounts"), options, 1, "1 of 4").await;
    assert_eq!(names(&rig), ["a"]);
    assert_eq!(desk.read("in.failed.jsonl"), lines(&records[1..]));
}

#[tokio::test]
async fn a_write_without_an_answer_is_kept_apart_from_the_failed_ones() {
    let rig = rig().await;
    rig.simulator
        .inject(Fault::DropAfterExecuting.times(1).on_writes());
    let records = numbered(2);
    let desk = Desk::with(lines(&records));
    desk.send(
        &rig.url("accounts"),
        "--records-per-job 1",
        1,
        "in.unknown.jsonl",
    )
    .await;
    assert_eq!(names(&rig), ["00000", "00001"]);
    assert_eq!(desk.read("in.unknown.jsonl"), lines(&records[..1]));
    assert_eq!(desk.file_count(), 2);
}

#[tokio::test]
async fn a_mistake_sends_nothing_and_leaves_nothing_behind() {
    let rig = rig().await;
    let url = rig.url("accounts");
    let desk = Desk::with(lines(&numbered(5)) + "{\"name\":\n");
    desk.send(&url, "--records-per-job 2", 1, "line 6").await;

    // Large enough that the refusal comes while the body is still being written.
    desk.write(
        "in",
        lines(&vec![json!({ "name": "x".repeat(1 << 20) }); 8]),
    );
    expect(desk.command(&url, "").env("DVGATE_KEY", "wrong"), 1, "401").await;
    expect(
        desk.command(&url, "").env_remove("DVGATE_KEY"),
        1,
        "set DVGATE_KEY",
    )
    .await;
    desk.send(&url, "-H CallerObjectId:1", 1, "403").await;
    assert!(names(&rig).is_empty());
    assert_eq!(desk.file_count(), 1);
}

#[tokio::test]
async fn a_run_that_is_killed_again_and_again_sends_each_record_once() {
    let settings = Settings {
        latency: ms(10),
        ..Settings::default()
    };
    let rig = Rig::start(settings, Plan::users(2)).await;
    let mut records = numbered(400);
    records
        .iter_mut()
        .step_by(10)
        .for_each(|record| record["description"] = FAILING_VALUE.into());
    let (url, desk) = (rig.url("accounts"), Desk::with(lines(&records)));

    for (round, size) in [7, 3, 11, 5, 9].into_iter().enumerate() {
        let written = names(&rig).len();
        let mut run = desk
            .command(&url, &format!("--records-per-job {size}"))
            .spawn()
            .unwrap();
        until("progress", async || names(&rig).len() > written + 10).await;
        run.kill().await.unwrap();
        if round % 2 == 0 {
            // As if the kill had come before the ticket, and in the middle of writing its files.
            let mut journal: Value = desk.read("in.resume").parse().unwrap();
            if let Some(job) = journal.pointer_mut("/submitted/job") {
                job.take();
            }
            desk.write("in.resume", journal.to_string());
            desk.write("in.resume.new", "{\"na");
            desk.write("in.failed.jsonl", desk.read("in.failed.jsonl") + "{\"na");
        }
    }
    desk.send(&url, "-X PATCH", 1, "an unfinished run").await;
    desk.send(&url, "", 1, "360 of 400").await;

    let (failed, written): (Vec<_>, Vec<_>) = records
        .iter()
        .partition(|record| record.get("description").is_some());
    assert_eq!(
        names(&rig),
        written
            .iter()
            .map(|record| record["name"].as_str().unwrap())
            .collect::<Vec<_>>()
    );
    assert_eq!(desk.read("in.failed.jsonl"), lines(failed));
    assert_eq!(desk.file_count(), 2);
}

#[tokio::test]
async fn a_lost_ticket_is_asked_for_again_and_the_key_follows_no_link() {
    let elsewhere = Mock::start(|_, _| reply(500, &[], "")).await;
    let job = format!("{}/proxy/_dvgate/jobs/7", elsewhere.url);
    let gateway = Mock::start(move |number, _| {
        let status = json!({ "state": "failed", "total": 2, "failed": 1, "unknown": 0, "skipped": 0, "pending": 0 });
        match number {
            0 => reply(424, &[("retry-after", "1")], ""),
            1 => reply(202, &[("location", &format!("{job}/result?secret=1"))], ""),
            2 => reply(200, &[], status.to_string()),
            3 => reply(200, &[], json!({ "value": [], "next": format!("{job}/items?from=1") }).to_string()),
            _ => reply(200, &[], json!({ "value": [{ "index": 1 }] }).to_string()),
        }
    })
    .await;
    let desk = Desk::with("1\n2\n");
    desk.send(&format!("{}/api/a", gateway.url), "", 1, "1 of 2")
        .await;

    let seen = gateway.seen();
    assert_eq!(
        seen[0].headers()["idempotency-key"],
        seen[1].headers()["idempotency-key"]
    );
    assert_eq!(seen[4].uri(), "/_dvgate/jobs/7/items?from=1");
    assert_eq!(desk.read("in.failed.jsonl"), "2\n");
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn files_of_records_are_private_even_if_they_existed() {
    let rig = rig().await;
    rig.simulator
        .inject(Fault::DropAfterExecuting.times(1).on_writes());
    let desk = Desk::with(lines(&[account("a", "a"), account("b", FAILING_VALUE)]));
    desk.write("in.unknown.jsonl", "");
    desk.send(&rig.url("accounts"), "--records-per-job 1", 1, "0 of 2")
        .await;
    for name in ["in.failed.jsonl", "in.unknown.jsonl"] {
        let permissions = desk.0.path().join(name).metadata().unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, 0o600, "{name}");
    }
}

/// Version 0.1.0 wrote the fixture. It was killed once the gateway had accepted its second job.
#[tokio::test]
async fn a_run_of_the_released_version_resumes_and_sends_nothing_twice() {
    let fixture = |name| {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/resume-0.1.0");
        fs::read_to_string(format!("{folder}/{name}")).unwrap()
    };
    let input = fixture("in");
    let records: Vec<Value> = input.lines().map(|line| line.parse().unwrap()).collect();
    for has_ticket in [false, true] {
        let (rig, desk) = (rig().await, Desk::with(&input));
        let mut journal: Value = fixture("in.resume").parse().unwrap();
        let key = format!("{}-3", journal["name"].as_str().unwrap());
        let second_job = rig
            .call(Method::PATCH, UPSERT)
            .header("Dvgate-Split-On", "*")
            .header("Dvgate-Parallelism", "1")
            .header("Idempotency-Key", key)
            .json(&records[4..6]);
        let ticket: Value = second_job.send().await.unwrap().json().await.unwrap();
        if has_ticket {
            let id = ticket["id"].as_str().unwrap();
            journal["submitted"]["job"] = format!("/_dvgate/jobs/{id}").into();
        }
        desk.write("in.resume", journal.to_string());
        desk.write("in.failed.jsonl", fixture("in.failed.jsonl"));

        // The fixture is bound to its URL, which reaches this test's port as a proxy.
        let url = format!("http://gateway.invalid/api/data/v9.2/{UPSERT}");
        let mut command = desk.command(&url, "-X PATCH -H Dvgate-Parallelism:1");
        let command = command.env_clear().env("DVGATE_KEY", KEY);
        expect(command.env("HTTP_PROXY", rig.origin()), 1, "4 of 7").await;

        assert_eq!(names(&rig), ["second job", "third job"]);
        assert_eq!(rig.simulator.stats().total.writes, 2);
        let failed = [0, 3, 5].map(|index| &records[index]);
        assert_eq!(desk.read("in.failed.jsonl"), lines(failed));
    }
}

#[tokio::test]
async fn a_failure_holds_back_its_record_however_the_key_is_spelled() {
    let bulk_row = |number: &str, name: &str| {
        let link = format!("accounts(accountnumber='{number}')");
        json!({ "@odata.type": "Microsoft.Dynamics.CRM.account", "@odata.id": link, "name": name })
    };
    let bulk = "accounts/Microsoft.Dynamics.CRM.UpsertMultiple";
    for (path, method, record) in [
        (UPSERT, "PATCH", account as fn(&str, &str) -> Value),
        (bulk, "POST", bulk_row),
    ] {
        let rig = rig().await;
        let records = [
            record("MÜLLER-1", FAILING_VALUE),
            record("müller-1", "newer"),
            record("b", "another"),
        ];
        let desk = Desk::with(lines(&records));
        let options = format!("-X {method} --records-per-job 1");
        desk.send(&rig.url(path), &options, 1, "1 of 3").await;
        assert_eq!(names(&rig), ["another"]);
        assert_eq!(desk.read("in.failed.jsonl"), lines(&records[..2]));
    }
}
