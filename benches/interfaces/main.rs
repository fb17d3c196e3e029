//! Every interface, timed as users call it, small and at ten times the size. For Linux with two
//! cores or more.
//!
//! ```text
//! apt-get install nginx nghttp2-client time
//! cargo bench --bench interfaces                 # everything
//! cargo bench --bench interfaces -- pages store  # some sections
//! ```

mod calls;
mod canned;
mod commands;
mod content;
mod envelopes;
mod growth;
mod large_table;
mod load;
mod proxied;
mod site;
#[expect(dead_code, reason = "some of it serves other benchmarks")]
#[path = "../support/mod.rs"]
mod support;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Args {
    /// What to run [default: everything]
    sections: Vec<Section>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// TLS, HTTP/2 and each way to authenticate
    Access,
    Pages,
    /// Single writes, bulk messages and batches
    Writes,
    Files,
    /// The .NET SDK's calls
    Soap,
    /// `dvgate send`
    Send,
    /// `dvgate export`
    Export,
    /// `dvgate export`, beside following next links
    Paging,
    /// Polling, listing and start-up, as the store fills
    Store,
    /// Metrics, status and reload, as the configuration grows
    Admin,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    load::join_load_core()?;
    let sections = if args.sections.is_empty() {
        Section::value_variants()
    } else {
        &args.sections
    };
    for section in sections {
        match section {
            Section::Access => proxied::compare("Access", calls::access).await?,
            Section::Pages => proxied::compare("Pages", calls::pages).await?,
            Section::Writes => proxied::compare("Writes", calls::writes).await?,
            Section::Files => proxied::compare("Files", calls::files).await?,
            Section::Soap => proxied::compare("SOAP", calls::soap).await?,
            Section::Send => growth::compare("records", 1_000_000, commands::send).await?,
            Section::Export => growth::compare("rows", 1_000_000, commands::export).await?,
            Section::Paging => commands::export_beside_next_links().await?,
            Section::Store => growth::compare("jobs", 10_000, growth::store).await?,
            Section::Admin => growth::compare("credentials", 10, growth::admin).await?,
        }
    }
    Ok(())
}
