//! The real binary, as a command that ends.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub fn dvgate(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dvgate"));
    command
        .args(arguments.split_whitespace())
        .kill_on_drop(true);
    command
}

/// Whether it succeeded, and all that it wrote.
pub async fn outcome(command: &mut Command, input: &str) -> (bool, String) {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = piped.stderr(Stdio::piped()).spawn().unwrap();
    // It may end without reading.
    let _ = child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .await;
    let output = child.wait_with_output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), said)
}

/// A file of the project.
pub fn project_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
