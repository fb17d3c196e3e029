//! dvgate beside nginx and HAProxy, over sockets, on Linux with two cores or more.
//!
//! ```text
//! apt-get install nginx haproxy wrk
//! cargo bench --bench compare                    # everything
//! cargo bench --bench compare -- mixed overhead  # some sections
//! cargo bench --bench compare -- --alone heavy   # without the peers
//! ```

mod chart;
mod environment;
mod figures;
mod jobs;
mod load;
mod merging;
mod overhead;
mod peers;
mod run;
#[path = "../support/mod.rs"]
mod support;
mod workloads;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::peers::Contender;

#[derive(Parser)]
struct Args {
    /// What to run [default: everything]
    sections: Vec<Section>,
    /// Leave out nginx and HAProxy, except from the overhead section
    #[arg(long)]
    alone: bool,
    /// Also run the jobs section on this PostgreSQL server, with one to three replicas
    #[arg(long, value_name = "URL")]
    postgres: Option<url::Url>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// A program that sends one call a record
    Merging,
    /// The same over the real window, which takes five minutes
    RealWindow,
    /// A database that fills
    Database,
    /// Budgets that are larger than documented
    Budgets,
    Burst,
    Sustained,
    Heavy,
    Mixed,
    /// Other limits, pool sizes and call costs, another program, and a restart
    Variants,
    /// Behaviour of the service that is not documented
    Unknowns,
    Overhead,
    /// Tickets and splits
    Jobs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    rlimit::increase_nofile_limit(u64::MAX)?;
    let sections = if args.sections.is_empty() {
        Section::value_variants()
    } else {
        &args.sections
    };
    let contenders: &[_] = if args.alone {
        &[Contender::Dvgate]
    } else {
        &Contender::ALL
    };
    // nginx has no queue for each user, so these workloads leave it out.
    let queueing = &contenders[contenders.len().saturating_sub(2)..];
    for section in sections {
        match section {
            Section::Merging => merging::scaled().await?,
            Section::RealWindow => merging::real().await?,
            Section::Database => environment::database(queueing).await?,
            Section::Budgets => environment::budgets(queueing).await?,
            Section::Burst => workloads::burst(contenders).await?,
            Section::Sustained => workloads::sustained(contenders).await?,
            Section::Heavy => workloads::heavy(contenders).await?,
            Section::Mixed => workloads::mixed(contenders).await?,
            Section::Variants => workloads::variants().await?,
            Section::Unknowns => workloads::unknowns().await?,
            Section::Overhead => overhead::run().await?,
            Section::Jobs => jobs::run(args.postgres.as_ref()).await?,
        }
    }
    Ok(())
}
