//! The real binary on a small file system of its own, which holds its store and its temporary files.
//!
//! Mounting takes a privilege, which `unshare --map-root-user --mount` gives to any user.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use dvgate::simulator::{Settings, Simulator};
use http::Method;
use serde_json::json;
use tempfile::TempDir;

use super::{OTHER_KEY, Ticket, as_other, column, split, submit};
use crate::support::{Mock, Plan, Process, code_of, header, reply, until};

struct SmallDisk(TempDir);

impl SmallDisk {
    fn mount() -> Self {
        let folder = TempDir::new().unwrap();
        let mut mount = Command::new("mount");
        mount
            .args(["-t", "tmpfs", "-o", "size=32m", "small"])
            .arg(folder.path());
        assert!(mount.status().unwrap().success());
        Self(folder)
    }

    /// The configuration lies in `home`, so that it can be written while the disk is full.
    async fn serve(&self, home: &TempDir, plan: Plan, simulator: &Simulator) -> Process {
        let plan = plan
            .top(&format!("store = '{}/jobs.db'", self.0.path().display()))
            .tables(&format!("[[caller]]\nname = 'other'\nkey = '{OTHER_KEY}'"));
        let mut command = Process::command(home.path(), &plan.toml(simulator));
        Process::spawn(command.env("TMPDIR", self.0.path())).await
    }

    fn fill(&self) -> PathBuf {
        let filler = self.0.path().join("filler");
        assert!(fs::write(&filler, vec![1; 33 << 20]).is_err());
        filler
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(self.0.path())
            .status();
    }
}

async fn small_ticket(gateway: &Process) -> reqwest::Response {
    let call = as_other(gateway, Method::POST, "contacts").json(&json!({}));
    call.header("Dvgate-Async", "true").send().await.unwrap()
}

#[tokio::test]
#[ignore = "mounts a file system"]
async fn one_callers_tickets_leave_room_for_others_and_all_finish_and_expire() {
    let (disk, home) = (SmallDisk::mount(), TempDir::new().unwrap());
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let plan = Plan::users(1).pool("concurrency = 1");
    let mut gateway = disk.serve(&home, plan.clone(), &simulator).await;
    let blocker = gateway
        .open("GET /api/data/v9.2/WhoAmI", "Simulator-Latency: 5m\r\n\r\n")
        .await;
    until("the slot", async || {
        gateway.metric(&["dvgate_in_flight"]).await == 1.0
    })
    .await;

    let large = json!({ "name": "x".repeat(200_000) });
    let fill = async |gateway: &Process, most: usize| {
        let mut tickets = Vec::new();
        while tickets.len() < most {
            let call = gateway
                .post("things", &large)
                .header("Dvgate-Async", "true");
            let answer = call.send().await.unwrap();
            if answer.status() != 202 {
                assert_eq!(code_of(&answer), (429, "caller_limit"));
                break;
            }
            tickets.push(Ticket::read(answer).await.unwrap());
        }
        tickets
    };
    let mut tickets = fill(&gateway, 160).await;
    assert!((70..160).contains(&tickets.len()), "{}", tickets.len());
    assert_eq!(small_ticket(&gateway).await.status(), 202);
    assert_eq!(
        tickets.pop().unwrap().cancel(&gateway).await["state"],
        "cancelled"
    );
    gateway.signal("KILL").await;
    gateway.exit().await;
    drop(blocker);

    let gateway = disk
        .serve(&home, plan.top("job_retention = '1s'"), &simulator)
        .await;
    until("every job", async || {
        simulator.rows("things").len() == tickets.len()
    })
    .await;
    until("room again", async || fill(&gateway, 20).await.len() == 20).await;
    assert!(gateway.events("cannot write to the store").is_empty());
}

#[tokio::test]
#[ignore = "mounts a file system"]
async fn one_callers_waiting_bodies_leave_room_for_others_tickets() {
    let (disk, home) = (SmallDisk::mount(), TempDir::new().unwrap());
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let gateway = disk
        .serve(&home, Plan::users(1).pool("concurrency = 1"), &simulator)
        .await;
    let rest = format!(
        "Simulator-Latency: 5m\r\nContent-Length: 3000000\r\n\r\n{}",
        "x".repeat(3_000_000)
    );
    let mut waiting = Vec::new();
    while gateway.events("no room for a body").is_empty() {
        assert!(waiting.len() < 15, "more than the disk holds");
        waiting.push(gateway.open("POST /api/data/v9.2/accounts", &rest).await);
        until("the call to wait, or be refused", async || {
            let held = gateway.metric(&["dvgate_in_flight"]).await
                + gateway.metric(&["dvgate_queue_depth"]).await;
            held == waiting.len() as f64 || !gateway.events("no room for a body").is_empty()
        })
        .await;
    }
    let refusal = gateway
        .call(Method::POST, "accounts")
        .body(vec![0; 6 << 20])
        .send()
        .await
        .unwrap();
    assert_eq!(code_of(&refusal), (429, "caller_limit"));
    let call =
        as_other(&gateway, Method::POST, "things").json(&json!({ "name": "x".repeat(1 << 20) }));
    submit(call).await;
    assert_eq!(gateway.events("no room for a body").len(), 1);
}

#[tokio::test]
#[ignore = "mounts a file system"]
async fn answers_that_do_not_fit_end_their_items_and_leave_room() {
    let (disk, home) = (SmallDisk::mount(), TempDir::new().unwrap());
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let upstream = Mock::start(|_, _| reply(200, &[], vec![b'x'; 500_000])).await;
    let gateway = disk
        .serve(&home, Plan::users(1).url(&upstream.url), &simulator)
        .await;
    let alone = |method| {
        split(&gateway, method, "files", &vec![json!({}); 80]).header("Dvgate-Batch-Size", "1")
    };

    let reads = submit(alone(Method::GET)).await;
    let [kept, failed, ..] = reads.ending(&gateway).await.1;
    assert!(
        kept > 30 && kept + failed == 80 && failed > 0,
        "{kept} kept, {failed} failed"
    );
    assert_eq!(
        column(&reads.items(&gateway, "?state=failed").await, "status")[0],
        503
    );

    let write = submit(as_other(&gateway, Method::POST, "things")).await;
    let poll = async || gateway.http.get(&write.location).send().await.unwrap();
    until("the other's write", async || poll().await.status() != 202).await;
    let answer = poll().await;
    assert_eq!(
        (
            answer.status().as_u16(),
            header(&answer, "dvgate-job-state")
        ),
        (200, "succeeded")
    );
    assert_eq!(answer.bytes().await.unwrap().len(), 500_000);
    assert!(gateway.events("cannot write to the store").is_empty());
}

#[tokio::test]
#[ignore = "mounts a file system"]
async fn on_a_disk_that_something_else_fills_it_starts_serves_and_recovers() {
    let (disk, home) = (SmallDisk::mount(), TempDir::new().unwrap());
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    // With no store yet, after a clean stop, and after a crash.
    for (earlier, signal) in ["TERM", "KILL", "KILL"].into_iter().enumerate() {
        let filler = disk.fill();
        let mut gateway = disk.serve(&home, Plan::users(1), &simulator).await;
        assert_eq!(gateway.burst(10, "WhoAmI").await, [200; 10]);
        assert_eq!(gateway.admin("/readyz").await.status(), 200);
        assert_eq!(
            code_of(&small_ticket(&gateway).await),
            (503, "store_unavailable")
        );

        fs::remove_file(filler).unwrap();
        until("a ticket", async || {
            small_ticket(&gateway).await.status() == 202
        })
        .await;
        until("its write", async || {
            simulator.rows("contacts").len() == earlier + 1
        })
        .await;
        gateway.signal(signal).await;
        gateway.exit().await;
    }
}
