//! A user's folder, and commands run in it.

use std::fs;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::KEY;

pub struct Desk(pub TempDir);

impl Desk {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With the file `in`.
    pub fn with(content: impl AsRef<[u8]>) -> Self {
        let desk = Self::empty();
        desk.write("in", content);
        desk
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    /// The cells below `header` in a CSV file.
    pub fn column(&self, name: &str, header: &str) -> Vec<String> {
        let mut table = csv::Reader::from_path(self.0.path().join(name)).unwrap();
        let index = table.headers().unwrap().iter().position(|it| it == header);
        let rows = table.records();
        rows.map(|row| row.unwrap()[index.unwrap()].to_owned())
            .collect()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let names = entries.map(|it| it.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    pub fn command(&self, arguments: [&str; 3], options: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dvgate"));
        command
            .args(arguments)
            .args(options.split_whitespace())
            .current_dir(&self.0)
            .env("DVGATE_KEY", KEY)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        command
    }

    pub fn send_command(&self, url: &str, options: &str) -> Command {
        self.command(["send", "in", url], options)
    }

    pub async fn send(&self, url: &str, options: &str, status: i32, says: &str) -> String {
        expect(&mut self.send_command(url, options), status, says).await
    }
}

/// Checks the exit status, and that the output, which is returned, holds `says`.
pub async fn expect(command: &mut Command, status: i32, says: &str) -> String {
    let output = command.output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(status) && said.contains(says),
        "{}: {said}",
        output.status
    );
    said
}

/// Presses Ctrl-C, and waits for the command to end as an interrupted one does.
pub async fn interrupt(mut run: Child) {
    let kill = format!("kill -s INT {}", run.id().unwrap());
    expect(Command::new("sh").args(["-c", &kill]), 0, "").await;
    assert_eq!(run.wait().await.unwrap().code(), Some(130));
}
