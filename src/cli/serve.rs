//! `dvgate serve`: runs the gateway, reloads it and drains it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;

use crate::app::Gateway;
use crate::config::{Config, Sources};

const SIGXFSZ: i32 = 25;
const WATCH_EVERY: Duration = Duration::from_millis(500);
/// An editor saves in several steps, and a certificate and its key are two files.
const SETTLE: Duration = Duration::from_millis(200);

/// Run the gateway; SIGHUP or a changed file reloads it, and SIGTERM drains it
#[derive(clap::Args)]
pub struct Args {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", default_value = "dvgate.toml")]
    config: PathBuf,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Before the gateway is seen to be up: a signal without a handler kills the process.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangups = signal(SignalKind::hangup())?;
    // Handled, a file at its size limit is a write error like a full disk.
    let _ = signal(SignalKind::from_raw(SIGXFSZ))?;

    let config = Config::load(&args.config)?;
    let sources = config.sources.clone();
    let gateway = Gateway::start(config).await?;
    tokio::select! {
        _ = terminate.recv() => {}
        // Like a crash, which loses nothing: a drain could not record its outcomes.
        () = gateway.failed() => anyhow::bail!("an internal fault; see the log, and start dvgate again"),
        _ = interrupt.recv() => {}
        failed = follow(&gateway, &args.config, sources, hangups) => failed?,
    }
    tokio::select! {
        () = gateway.drain() => Ok(ExitCode::SUCCESS),
        _ = interrupt.recv() => anyhow::bail!("interrupted before the drain had finished"),
    }
}

/// Keeps the gateway in step with its files.
async fn follow(
    gateway: &Gateway,
    path: &Path,
    mut sources: Sources,
    mut hangups: Signal,
) -> anyhow::Result<()> {
    loop {
        tokio::select! {
            _ = hangups.recv() => {}
            changed = change_in(&sources) => changed?,
        }
        let path = path.to_owned();
        let loaded = spawn_blocking(|| Config::load(path)).await?;
        sources = match &loaded {
            Ok(config) => config.sources.clone(),
            Err(error) => error.sources.clone(),
        };
        gateway.reload(loaded);
    }
}

async fn change_in(sources: &Sources) -> anyhow::Result<()> {
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        let sources = sources.clone();
        if spawn_blocking(move || sources.changed()).await? {
            tokio::time::sleep(SETTLE).await;
            return Ok(());
        }
    }
}
