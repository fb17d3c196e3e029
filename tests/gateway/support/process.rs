//! The real binary, serving.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::ExitStatus;

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use super::{Client, until};

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
    client: Client,
}

impl Process {
    /// Writes `dvgate.toml` into the folder, and serves it. The store lies beside it.
    pub async fn serve(folder: &Path, toml: &str) -> Self {
        Self::spawn(&mut Self::command(folder, toml)).await
    }

    /// The command of [`Self::serve`], to adjust before [`Self::spawn`].
    pub fn command(folder: &Path, toml: &str) -> Command {
        fs::write(folder.join("dvgate.toml"), toml).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_dvgate"));
        command
            .arg("serve")
            .current_dir(folder)
            .env("RUST_LOG", "info");
        command
    }

    /// As [`Self::serve`], under the limits that `ulimit` sets with these arguments.
    pub async fn limited(folder: &Path, toml: &str, ulimit: &str) -> Self {
        fs::write(folder.join("dvgate.toml"), toml).unwrap();
        let mut command = Command::new("sh");
        let script = format!(r#"ulimit {ulimit}; exec "$0" serve"#);
        command.args(["-c", &script, env!("CARGO_BIN_EXE_dvgate")]);
        Self::spawn(command.current_dir(folder).env("RUST_LOG", "info")).await
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut child = command
            .stderr(log.reopen().unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        until("the gateway to listen", async || {
            let ended = child.try_wait().unwrap();
            assert!(ended.is_none(), "{}", fs::read_to_string(&log).unwrap());
            !events(log.path(), "listening").is_empty()
        })
        .await;
        let listening = events(log.path(), "listening").remove(0);
        let address = |key: &str| listening[key].as_str().unwrap().parse().unwrap();
        let client = Client::new(address("address"), address("admin_address"));
        Self { child, log, client }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Sends a signal such as `TERM`.
    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.child.wait().await.unwrap()
    }

    /// A figure of `/proc/<id>/status` such as `VmRSS`, in bytes.
    pub fn memory(&self, figure: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with(figure))
            .unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
            << 10
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The log's lines whose message starts so.
    pub fn events(&self, message: &str) -> Vec<Value> {
        events(self.log.path(), message)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let newest: Vec<_> = log.lines().rev().take(20).collect();
            eprintln!("the gateway's log, newest first:\n{}", newest.join("\n"));
        }
    }
}

impl Deref for Process {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn events(log: &Path, message: &str) -> Vec<Value> {
    let log = fs::read_to_string(log).unwrap();
    let lines = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines
        .filter(|line| {
            line["message"]
                .as_str()
                .is_some_and(|said| said.starts_with(message))
        })
        .collect()
}
