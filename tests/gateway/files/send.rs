//! `dvgate send` with JSON: its reports, and stopping and resuming.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use dvgate::simulator::{FAILING_VALUE, Fault, LATENCY_HEADER, Settings};
use http::Method;
use serde_json::{Value, json};

use super::desk::{Desk, expect, interrupt};
use super::{UPSERT, names, rig};
use crate::support::{KEY, Mock, Plan, Rig, ms, odata_error, reply, until};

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
    assert_eq!(desk.files(), ["in", "in.errors.csv", "in.failed.jsonl"]);
    assert_eq!(desk.column("in.errors.csv", "row"), ["2", "4", "5"]);
    assert_eq!(desk.column("in.errors.csv", "status"), ["400", "", "400"]);
    assert_eq!(
        desk.column("in.errors.csv", "code")[..2],
        ["0x80040265", "skipped"]
    );

    desk.write(
        "in",
        failed.replace(FAILING_VALUE, "mended").replace("{}", ""),
    );
    desk.send(&rig.url(UPSERT), "--method PATCH", 0, "2 of 2")
        .await;
    assert_eq!(names(&rig), ["later", "é"]);
    assert_eq!(desk.files(), ["in", "in.errors.1.csv", "in.failed.1.jsonl"]);
    assert_eq!(desk.read("in.failed.1.jsonl"), failed);
}

#[tokio::test]
async fn every_failure_is_reported_however_many_pages_they_fill() {
    let rig = rig().await;
    let records = lines(&numbered(2500));
    let desk = Desk::with(lines(&[account("a", "a")]) + &records);
    let said = desk
        .send(&rig.url(UPSERT), "-X PATCH", 1, "2,500 failed")
        .await;
    assert!(
        said.contains("2,500  400: ") && said.contains("first in row 2"),
        "{said}"
    );
    let jobs = said.lines().find_map(|line| line.strip_prefix("Jobs: "));
    for job in jobs.unwrap().split(' ') {
        let status = rig.get(&format!("/_dvgate/jobs/{job}")).send().await;
        assert_eq!(status.unwrap().status(), 200);
    }
    assert_eq!(desk.column("in.errors.csv", "row").len(), 2500);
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
    assert_eq!(desk.files(), ["in", "in.errors.csv", "in.unknown.jsonl"]);
    assert_eq!(desk.column("in.errors.csv", "code"), ["outcome_unknown"]);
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
    expect(
        desk.send_command(&url, "").env("DVGATE_KEY", "wrong"),
        1,
        "401",
    )
    .await;
    expect(
        desk.send_command(&url, "").env_remove("DVGATE_KEY"),
        1,
        "set DVGATE_KEY",
    )
    .await;
    desk.send(&url, "-H CallerObjectId:1", 1, "403").await;
    desk.send(&url, "-X get", 1, "dvgate export").await;
    desk.send(&rig.url(UPSERT), "-X PATCH", 1, "field \"accountnumber\"")
        .await;
    assert!(names(&rig).is_empty());
    assert_eq!(desk.files(), ["in"]);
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
            .send_command(&url, &format!("--records-per-job {size}"))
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
    assert_eq!(desk.files(), ["in", "in.errors.csv", "in.failed.jsonl"]);
    assert_eq!(desk.column("in.errors.csv", "row").len(), 40);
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
    assert_eq!(seen[0].headers()["dvgate-label"], "in");
    assert_eq!(seen[4].uri(), "/_dvgate/jobs/7/items?from=1");
    assert_eq!(desk.read("in.failed.jsonl"), "2\n");
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn files_of_records_are_private() {
    let rig = rig().await;
    rig.simulator
        .inject(Fault::DropAfterExecuting.times(1).on_writes());
    let desk = Desk::with(lines(&[account("a", "a"), account("b", FAILING_VALUE)]));

    desk.send(&rig.url("accounts"), "--records-per-job 1", 1, "0 of 2")
        .await;
    for name in ["in.errors.csv", "in.failed.jsonl", "in.unknown.jsonl"] {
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
        let mut command = desk.send_command(&url, "-X PATCH -H Dvgate-Parallelism:1");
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

#[tokio::test]
async fn json_loads_as_tools_export_it() {
    let two = json!([{ "name": "a" }, { "name": "é" }]);
    let utf16 = |text: String| -> Vec<u8> {
        let marked = format!("\u{feff}{text}");
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let page = json!({ "@odata.context": "https://org.example/$metadata#accounts", "value": two });
    let windows_1252 = b"[{\"name\":\"a\"},{\"name\":\"\xE9\"}]".to_vec();
    let files = [
        (format!("{:#}", two[1]).into_bytes(), "", &["é"][..]),
        (
            json!({ "value": two, "Count": 2 }).to_string().into(),
            "",
            &["a", "é"],
        ),
        (format!("{page:#}").into(), "", &["a", "é"]),
        (utf16(format!("{two:#}\r\n")), "", &["a", "é"]),
        (windows_1252.clone(), "--encoding windows-1252", &["a", "é"]),
    ];
    let rig = rig().await;
    for (number, (content, options, expected)) in files.into_iter().enumerate() {
        let set = format!("things{number}s");
        Desk::with(content)
            .send(&rig.url(&set), options, 0, "succeeded")
            .await;
        let rows = rig.simulator.rows(&set);
        let mut names: Vec<_> = rows
            .iter()
            .map(|row| row["name"].as_str().unwrap())
            .collect();
        names.sort_unstable();
        assert_eq!(names, expected, "file {number}");
    }

    let url = rig.url("accounts");
    Desk::with(windows_1252)
        .send(&url, "", 1, "--encoding windows-1252")
        .await;
    Desk::with(json!({ "rows": two }).to_string())
        .send(&url, "", 1, "Dvgate-Split-On: /rows")
        .await;
    Desk::with(b"PK\x03\x04")
        .send(&url, "", 1, "save it as CSV UTF-8")
        .await;
    assert!(names(&rig).is_empty());
}

#[tokio::test]
async fn a_plain_list_of_ids_is_enough_for_a_delete() {
    let rig = rig().await;
    let ids = rig.simulator.seed("accounts", numbered(7));
    let url = rig.url("accounts({accountid})");
    for list in [
        format!("{}\r\n\r\n{}\r\n", ids[0], ids[1].braced()),
        json!(ids[2..4]).to_string(),
        format!("AccountId\n{}\n{}", ids[4], ids[5]),
    ] {
        Desk::with(list).send(&url, "-X DELETE", 0, "2 of 2").await;
    }
    assert_eq!(names(&rig), ["00006"]);
}

#[tokio::test]
async fn a_load_whose_first_records_all_fail_alike_stops_and_keeps_earlier_reports() {
    let rig = rig().await;
    let (url, desk) = (rig.url("accounts"), Desk::with(lines(&numbered(250))));
    desk.write("in.failed.jsonl", "real failures");
    rig.simulator
        .inject(Fault::MissingPrivilege.times(u64::MAX).on_writes());
    desk.send(&url, "", 1, "first 100 records all failed alike")
        .await;
    assert_eq!(desk.column("in.errors.csv", "status"), ["403"; 100]);
    assert_eq!(desk.read("in.failed.1.jsonl"), "real failures");

    rig.simulator.clear_faults();
    desk.send(&url, "", 0, "250 of 250").await;
    assert_eq!(names(&rig).len(), 250);
    assert_eq!(desk.files(), ["in", "in.errors.2.csv", "in.failed.1.jsonl"]);
}

#[tokio::test]
async fn a_dry_run_sends_nothing_and_a_limit_leaves_the_rest_for_later() {
    let rig = rig().await;
    let (url, desk) = (rig.url("accounts"), Desk::with(lines(&numbered(5))));
    let shown = r#"POST /api/data/v9.2/accounts {"name":"00000"}"#;
    desk.send(&url, "--dry-run", 0, shown).await;
    assert!(names(&rig).is_empty());
    desk.send(&url, "--limit 2", 0, "3 are left").await;
    assert_eq!(names(&rig), ["00000", "00001"]);
    desk.send(&url, "", 0, "5 of 5").await;
    assert_eq!(names(&rig).len(), 5);
    assert_eq!(desk.files(), ["in"]);
}

#[tokio::test]
async fn an_interrupt_stops_the_job_at_the_gateway_and_nothing_is_sent_twice() {
    let settings = Settings {
        latency: ms(50),
        ..Settings::default()
    };
    let rig = Rig::start(settings, Plan::users(2)).await;
    let mut records = numbered(2000);
    records[101]["description"] = FAILING_VALUE.into();
    let (url, desk) = (rig.url("accounts"), Desk::with(lines(&records)));
    let options = "-H Dvgate-Parallelism:2 -H Dvgate-Batch-Size:5";
    for _ in 0..2 {
        let written = names(&rig).len();
        let run = desk.send_command(&url, options).spawn().unwrap();
        until("progress", async || names(&rig).len() > written + 110).await;
        interrupt(run).await;
        let jobs = rig.get("/_dvgate/jobs").send().await.unwrap();
        let jobs: Value = jobs.json().await.unwrap();
        let newest = &jobs["value"][0];
        assert!(
            newest["state"] == "cancelled" && newest["pending"] == 0,
            "{newest}"
        );
    }
    rig.simulator.configure(|settings| settings.latency = ms(0));
    desk.send(&url, options, 1, "1,999 of 2,000").await;
    assert_eq!(desk.read("in.failed.jsonl"), lines([&records.remove(101)]));
    assert!(
        names(&rig)
            .iter()
            .eq(records.iter().map(|it| it["name"].as_str().unwrap()))
    );
}

#[tokio::test]
async fn a_job_that_can_never_fit_the_backlog_stops_the_load_until_jobs_are_smaller() {
    let plan = Plan::users(1).caller("backlog = { bytes = '5 kB' }");
    let rig = Rig::start(Settings::default(), plan).await;
    let (url, desk) = (rig.url("accounts"), Desk::with(lines(&numbered(600))));
    desk.send(&url, "", 1, "lower --records-per-job").await;
    desk.send(&url, "--records-per-job 200", 0, "600 of 600")
        .await;
    assert_eq!(names(&rig).len(), 600);
}

#[tokio::test]
async fn a_wait_for_room_in_the_backlog_is_explained_and_can_be_interrupted() {
    let plan = Plan::users(1).caller("backlog = { jobs = 1 }");
    let rig = Rig::start(Settings::default(), plan).await;
    let slow = rig.get("WhoAmI").header(LATENCY_HEADER, "5m");
    let ticket = slow.header("Dvgate-Async", "true").send().await.unwrap();
    assert_eq!(ticket.status(), 202);
    let desk = Desk::with(lines(&numbered(2)));
    let log = fs::File::create(desk.0.path().join("log")).unwrap();
    let mut command = desk.send_command(&rig.url("accounts"), "");
    let run = command.stderr(log).spawn().unwrap();
    until("the reason", async || {
        desk.read("log").contains("`backlog` of 1")
    })
    .await;
    interrupt(run).await;
    assert_eq!(desk.files(), ["in", "log"]);
}

#[tokio::test]
async fn a_reason_is_no_formula_and_an_unfit_key_is_explained() {
    let json = [("content-type", "application/json")];
    let service = Mock::start(move |_, _| reply(400, &json, odata_error("0x1", "=1+1"))).await;
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&service.url)).await;
    let desk = Desk::with(lines(&[account("A-1", "a"), account("A/1", "b")]));
    desk.send(
        &rig.url(UPSERT),
        "-X PATCH --records-per-job 1",
        1,
        "0 of 2",
    )
    .await;
    let messages = desk.column("in.errors.csv", "message");
    assert_eq!(messages[0], "'=1+1");
    assert!(
        messages[1].starts_with("Dataverse cannot take"),
        "{messages:?}"
    );
}
