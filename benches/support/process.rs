//! A server that runs as a child process, and what it costs.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

/// The cores that a program may use, as `taskset` takes them.
#[derive(Clone, Copy, Debug)]
pub struct Cores(pub Option<&'static str>);

impl Cores {
    pub const ANY: Self = Self(None);

    pub fn command(self, program: &str) -> Command {
        let Some(list) = self.0 else {
            return Command::new(program);
        };
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", list, program]);
        command
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Killed when dropped.
pub struct Server {
    pub address: SocketAddr,
    child: Child,
    directory: TempDir,
}

impl Server {
    /// Runs `command` in a new directory that holds `config` in a file of that name, and waits until
    /// it listens on `address`.
    pub async fn start(mut command: Command, config: &str, address: SocketAddr) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        fs::write(directory.path().join("config"), config)?;
        let log = File::create(directory.path().join("log"))?;
        command
            .current_dir(&directory)
            .stdout(log.try_clone()?)
            .stderr(log);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {command:?}"))?;
        let mut server = Self {
            address,
            child,
            directory,
        };
        let deadline = Instant::now() + Duration::from_secs(20);
        while tokio::net::TcpStream::connect(address).await.is_err() {
            if server.child.try_wait()?.is_some() || Instant::now() > deadline {
                bail!(
                    "{command:?} did not start:\n{}",
                    fs::read_to_string(server.directory.path().join("log"))?
                );
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn proc(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.id()))?)
    }

    pub fn peak_memory_mib(&self) -> Result<f64> {
        let status = self.proc("status")?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .context("no VmHWM")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// Processor time so far, in user mode and in the kernel.
    pub fn cpu_time(&self) -> Result<Duration> {
        const TICK: Duration = Duration::from_millis(10);
        let stat = self.proc("stat")?;
        let (_, fields) = stat.rsplit_once(')').context("no process name")?;
        let ticks = fields
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // An error means that it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
