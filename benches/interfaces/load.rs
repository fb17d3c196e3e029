//! h2load, which shares a core with the upstream and leaves the other to what is measured.

use std::process::{self, Command, Output};

use anyhow::{Context, Result, ensure};

use crate::support::process::Cores;

pub const MEASURED: Cores = Cores(Some("0"));
pub const BOTH: Cores = Cores(Some("0,1"));
const LOAD: &str = "1";

/// Pins this thread, which plays the upstream. Programs that it starts stay there unless told.
pub fn join_load_core() -> Result<()> {
    let me = process::id().to_string();
    let mut taskset = Command::new("taskset");
    let output = taskset.args(["--pid", "--cpu-list", LOAD, &me]).output()?;
    ensure!(output.status.success(), "cannot run on core {LOAD}");
    Ok(())
}

pub async fn output(command: Command) -> Result<Output> {
    let name = command.get_program().to_owned();
    let output = tokio::process::Command::from(command).output().await;
    output.with_context(|| format!("cannot run {}", name.display()))
}

pub struct Load {
    pub url: String,
    pub connections: usize,
    /// Further arguments of h2load.
    pub options: Vec<String>,
}

impl Load {
    /// Calls a second. Every call must succeed.
    pub async fn run(&self, calls: usize) -> Result<f64> {
        let mut command = Command::new("h2load");
        command
            .arg(format!("--requests={calls}"))
            .arg(format!("--clients={}", self.connections))
            .args(&self.options)
            .arg(&self.url);
        let output = output(command).await?;
        let report = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(
            report.contains(&format!(" {calls} succeeded,"))
                && report.contains(&format!("status codes: {calls} 2xx")),
            "calls to {} failed:\n{report}",
            self.url
        );
        let rate = report.split_once(" req/s,");
        let rate = rate.and_then(|(before, _)| before.rsplit(' ').next());
        Ok(rate.context("no figure from h2load")?.parse()?)
    }

    /// Warms up, and finds how many calls take about so many `seconds`.
    pub async fn calls_in(&self, seconds: f64) -> Result<usize> {
        let mut calls = self.connections;
        loop {
            let wanted = (self.run(calls).await? * seconds) as usize;
            if wanted <= calls * 8 {
                return Ok(wanted.max(self.connections));
            }
            calls = wanted / 4;
        }
    }
}
