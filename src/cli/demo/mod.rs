//! `dvgate demo`: what a pool and merging gain, measured on the simulator.

mod burst;
mod program;
mod site;

use std::process::ExitCode;

use serde_json::json;

use self::burst::{Burst, CALL_TAKES, CALLS, QUERY};
use self::program::{Merging, ProgramRun, RUNS_FOR, WORKERS};
use self::site::{Plan, Site};
use crate::os::StopSignals;
use crate::simulator::Settings;

const USERS: usize = 5;

/// Measure what a pool and merging gain, on the simulator; needs no account or file
#[derive(clap::Args)]
pub struct Args {
    /// Exit after the comparisons, instead of serving on
    #[arg(long)]
    once: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let plan = Plan {
        users: USERS,
        ports: [8080, 9090],
        ..Plan::default()
    };
    let site = Site::start(Settings::default(), plan).await?;
    let names = ["Contoso", "Fabrikam", "Northwind"];
    (site.simulator).seed("accounts", names.map(|name| json!({ "name": name })));
    compare_bursts(&site).await?;
    compare_programs().await?;

    let mut stops = StopSignals::catch()?;
    println!("Status page: http://{}/", site.gateway.admin_address);
    let (key, url) = (&site.key, site.url());
    println!("curl -H 'Authorization: Bearer {key}' '{url}{QUERY}'");
    if !args.once {
        println!("\nServing. Press Ctrl-C to stop.");
        stops.next().await;
    }
    site.gateway.drain().await;
    Ok(ExitCode::SUCCESS)
}

async fn compare_bursts(site: &Site) -> anyhow::Result<()> {
    let simulator = &site.simulator;
    println!("A simulated Dataverse, which allows each user 52 calls at once,");
    println!("gets {CALLS} calls of {CALL_TAKES} at the same moment.\n");
    let alone = Burst::send(simulator, &simulator.url(), &simulator.token("alone")).await?;
    println!("  One user, directly:     {alone}");
    let pooled = Burst::send(simulator, &site.url(), &site.key).await?;
    println!("  {USERS} users behind dvgate:  {pooled}\n");
    Ok(())
}

async fn compare_programs() -> anyhow::Result<()> {
    let users = program::USERS;
    println!("It also allows each user 20 requests a second. With {users} users, a program's");
    println!("{WORKERS} workers create one record a call for {RUNS_FOR:?}.\n");
    let (off, on) = (
        program::site(Merging::Off).await?,
        program::site(Merging::On).await?,
    );
    let (alone, merged) = tokio::try_join!(ProgramRun::measure(off), ProgramRun::measure(on))?;
    let gain = merged.records as f64 / alone.records.max(1) as f64;
    println!("  Each call a request:    {alone}");
    println!("  Merged by dvgate:       {merged}: {gain:.1} times as many\n");
    Ok(())
}
