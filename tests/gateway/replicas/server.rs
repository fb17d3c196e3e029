//! A PostgreSQL server of one test's own, which it may crash.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub struct Server {
    pub url: String,
    folder: TempDir,
}

impl Server {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            url: control("start", folder.path()).await,
            folder,
        }
    }

    /// Of the authority behind the server's certificate, which is for `localhost`.
    pub fn ca_certificate(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// PgBouncer, until the child is dropped, and the URL that leads through it.
    pub fn pooler(&self) -> (tokio::process::Child, String) {
        let folder = self.folder.path();
        let mut command = tokio::process::Command::from(script("pooler", folder));
        let url = format!(
            "postgres://postgres@localhost:6432/postgres?host={}",
            folder.display()
        );
        (command.kill_on_drop(true).spawn().unwrap(), url)
    }

    pub async fn crash(&self) {
        control("crash", self.folder.path()).await;
    }

    pub async fn restart(&self) {
        control("start", self.folder.path()).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = script("crash", self.folder.path()).status();
    }
}

fn script(action: &str, folder: &Path) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres.sh"));
    command.arg(action).arg(folder);
    command
}

async fn control(action: &str, folder: &Path) -> String {
    let mut command = tokio::process::Command::from(script(action, folder));
    let output = command.output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().into()
}
