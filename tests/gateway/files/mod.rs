//! `dvgate send` and `dvgate export`, run as the real binary.

mod csv;
mod desk;
mod export;
mod send;

use dvgate::simulator::Settings;

use crate::support::{Plan, Rig};

const UPSERT: &str = "accounts(accountnumber='{accountnumber}')";

async fn rig() -> Rig {
    Rig::start(Settings::default(), Plan::users(2)).await
}

/// Those of the accounts, sorted.
fn names(rig: &Rig) -> Vec<String> {
    let rows = rig.simulator.rows("accounts");
    let name = |row: &serde_json::Value| row["name"].as_str().unwrap().to_owned();
    let mut names: Vec<_> = rows.iter().map(name).collect();
    names.sort();
    names
}
