//! `dvgate serve`: runs the gateway, reloads it and drains it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use tokio::task::spawn_blocking;

use crate::app::Gateway;
use crate::config::{Config, Sources};
use crate::os::{ReloadSignals, Stop, StopSignals};

const WATCH_EVERY: Duration = Duration::from_millis(500);
/// An editor saves in several steps, and a certificate and its key are two files.
const SETTLE: Duration = Duration::from_millis(200);

/// Run the gateway; a changed file reloads it, and Ctrl-C or a supervisor's stop drains it
#[derive(Clone, clap::Args)]
pub struct Args {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", default_value = "dvgate.toml")]
    pub config: PathBuf,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Before the gateway is seen to be up: a signal without a handler kills the process.
    let (mut stops, reloads) = (StopSignals::catch()?, ReloadSignals::catch()?);

    let config = Config::load(&args.config)?;
    let sources = config.sources.clone();
    let gateway = Gateway::start(config).await?;
    tokio::select! {
        _ = stops.next() => {}
        // Like a crash, which loses nothing: a drain could not record its outcomes.
        () = gateway.failed() => anyhow::bail!("an internal fault; see the log, and start dvgate again"),
        failed = follow(&gateway, &args.config, sources, reloads) => failed?,
    }
    let interrupt = async { while stops.next().await != Stop::Interrupt {} };
    tokio::select! {
        () = gateway.drain() => Ok(ExitCode::SUCCESS),
        () = interrupt => anyhow::bail!("interrupted before the drain had finished"),
    }
}

/// Keeps the gateway in step with its files.
async fn follow(
    gateway: &Gateway,
    path: &Path,
    mut sources: Sources,
    mut reloads: ReloadSignals,
) -> anyhow::Result<()> {
    loop {
        tokio::select! {
            () = reloads.next() => {}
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
