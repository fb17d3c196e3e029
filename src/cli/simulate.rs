//! `dvgate simulate`: the simulator alone, for trying integrations offline.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use serde::Deserialize;

use crate::simulator::{Application, Fault, Limit, Settings, Simulator, parse_share};

const FAULTS: &str = "Faults, as a share of calls from 0 to 1";

/// Run a simulator of Dataverse and Entra, to test integrations offline
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Address of the environment and of its Entra
    #[arg(long, default_value = "127.0.0.1:8081")]
    listen: SocketAddr,
    /// A TOML file of [[application]] tables, to play set-up mistakes
    #[arg(long, value_name = "FILE")]
    applications: Option<PathBuf>,
    /// Accounts to start with
    #[arg(long, default_value_t = 10)]
    accounts: u32,
    #[command(flatten)]
    settings: Settings,
    /// A 429 about the user, for one second or --retry-after
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = FAULTS)]
    throttle_chance: Option<f64>,
    /// A 503, with nothing executed
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = FAULTS)]
    error_chance: Option<f64>,
    /// The call is executed and its connection closed without an answer
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = FAULTS)]
    drop_chance: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApplicationsFile {
    application: Vec<Application>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let applications = args.applications.as_deref().map(read_applications);
    let applications = applications.transpose()?.unwrap_or_default();
    let throttle = Fault::Throttle {
        limit: Limit::Requests,
        retry_after: args.settings.retry_after.unwrap_or(Duration::from_secs(1)),
    };

    let simulator = Simulator::start_on(args.listen, args.settings)
        .await
        .with_context(|| {
            format!(
                "cannot listen on {}; choose another with --listen",
                args.listen
            )
        })?;
    for application in applications {
        simulator.register(application);
    }
    let account = |number| serde_json::json!({ "name": format!("Sample {number}"), "accountnumber": format!("S{number}") });
    simulator.seed("accounts", (1..=args.accounts).map(account));
    for (fault, chance) in [
        (throttle, args.throttle_chance),
        (Fault::Status(503), args.error_chance),
        (Fault::DropAfterExecuting, args.drop_chance),
    ] {
        if let Some(chance) = chance {
            simulator.inject(fault.with_chance(chance));
        }
    }

    print_directions(&simulator);
    tokio::signal::ctrl_c().await?;
    Ok(ExitCode::SUCCESS)
}

fn read_applications(path: &Path) -> anyhow::Result<Vec<Application>> {
    let context = || format!("cannot read the applications in {}", path.display());
    let text = fs::read_to_string(path).with_context(context)?;
    let file: ApplicationsFile = toml::from_str(&text).with_context(context)?;
    Ok(file.application)
}

fn print_directions(simulator: &Simulator) {
    let (url, tenant) = (simulator.url(), simulator.tenant_id());
    println!(
        "Simulating Dataverse and Entra at {url}

  Token endpoint  {}
  Legacy API      {}
  Statistics      {url}/_simulator/stats

Unless applications are registered, any client id works with any secret.
To put a gateway in front, from another terminal:

  dvgate init --url {url} --tenant-id {tenant}",
        simulator.token_url(),
        simulator.legacy_url(),
    );
}
