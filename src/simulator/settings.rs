//! What the simulated environment is like. Each field is also a flag of `dvgate simulate`.

use std::{
    num::{NonZeroU16, NonZeroUsize},
    time::Duration,
};

use clap::{ArgAction, Parser, ValueEnum};
use humantime::parse_duration;

/// A request header that replaces [`Settings::latency`] for one call, as in `250ms`.
pub const LATENCY_HEADER: &str = "simulator-latency";

const LIMITS: &str = "Limits, per user and web server";
const TIMING: &str = "Timing";
const DATA: &str = "Data";
const ENTRA: &str = "Entra";
const UNDOCUMENTED: &str = "Behaviour that Microsoft does not document";

#[derive(Clone, Debug, Parser)]
pub struct Settings {
    /// The origin in links and token audiences, when behind a proxy [default: the request's Host]
    #[arg(long, value_name = "URL")]
    pub public_url: Option<String>,
    /// Take the defaults of the limits and times from what was measured on live environments
    #[arg(long, value_enum)]
    pub preset: Option<Preset>,
    /// Seed of the random faults and of the choice of web server
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// How many requests [`Simulator::requests`](super::Simulator::requests) keeps.
    #[arg(skip)]
    pub log: usize,

    /// Calls in flight
    #[arg(long, default_value_t = 52, help_heading = LIMITS)]
    pub concurrency: u64,
    /// Requests in the window
    #[arg(long, default_value_ifs = presets("8000", "6000"), default_value_t = 6000, help_heading = LIMITS)]
    pub requests: u64,
    /// Execution time in the window
    #[arg(long, default_value = "1200s", value_parser = parse_duration, help_heading = LIMITS)]
    pub execution: Duration,
    /// Length of the sliding window
    #[arg(long, default_value = "300s", value_parser = parse_duration, help_heading = LIMITS)]
    pub window: Duration,
    /// Web servers, each with its own counters; a call without the affinity cookie gets any
    #[arg(long, default_value_ifs = presets("1", "3"), default_value = "1", help_heading = LIMITS)]
    pub servers: NonZeroU16,
    /// All web servers count together, so that a user has one set of limits
    #[arg(long, help_heading = LIMITS)]
    pub shared_limits: bool,
    /// How far the headers that tell the remaining budgets are behind
    #[arg(long, default_value_ifs = presets("2s", "2s"), default_value = "0s", value_parser = parse_duration, help_heading = LIMITS)]
    pub header_lag: Duration,
    /// The value of x-ms-dop-hint [default: four for each web server]
    #[arg(long, default_value_ifs = presets("4", "48"), help_heading = LIMITS)]
    pub dop_hint: Option<u32>,
    /// Leave out the headers that tell the remaining budgets
    #[arg(long = "no-budget-headers", action = ArgAction::SetFalse, help_heading = LIMITS)]
    pub budget_headers: bool,

    /// Time that a call takes; the request header Simulator-Latency overrides it
    #[arg(long, default_value_ifs = presets("10ms", "10ms"), default_value = "0s", value_parser = parse_duration, help_heading = TIMING)]
    pub latency: Duration,
    /// Time that a call takes besides, without needing the database
    #[arg(long, default_value_ifs = presets("40ms", "40ms"), default_value = "0s", value_parser = parse_duration, help_heading = TIMING)]
    pub overhead: Duration,
    /// Time added by a write that is neither in a $batch nor a bulk message
    #[arg(long, default_value_ifs = presets("60ms", "60ms"), default_value = "0s", value_parser = parse_duration, help_heading = TIMING)]
    pub write_latency: Duration,
    /// The part by which each time differs at random, either way
    #[arg(long, default_value_ifs = presets("0.1", "0.1"), value_name = "SHARE", default_value = "0", value_parser = parse_share, help_heading = TIMING)]
    pub jitter: f64,
    /// Time added by each part of a $batch
    #[arg(long, default_value_ifs = presets("40ms", "40ms"), default_value = "0s", value_parser = parse_duration, help_heading = TIMING)]
    pub part_latency: Duration,
    /// Time added by each row of a bulk message
    #[arg(long, default_value_ifs = presets("6500us", "6500us"), default_value = "0s", value_parser = parse_duration, help_heading = TIMING)]
    pub row_latency: Duration,
    /// Time added by a page of 5,000 rows, and in proportion by a shorter one
    #[arg(long, default_value_ifs = presets("500ms", "500ms"), default_value = "0s", value_parser = parse_duration, help_heading = TIMING)]
    pub page_latency: Duration,
    /// The same for a page without $select, or with more than ten columns
    #[arg(long, default_value_ifs = presets("5500ms", "5500ms"), default_value = "0s", value_parser = parse_duration, help_heading = TIMING)]
    pub wide_page_latency: Duration,

    /// Count written rows without keeping them, so that memory stays flat
    #[arg(long, help_heading = DATA)]
    pub discard_rows: bool,
    /// Refuse a write to accounts or contacts with a column that their schema lacks
    #[arg(long, help_heading = DATA)]
    pub strict_columns: bool,
    /// An entity set whose bulk messages can partly succeed; may be repeated
    #[arg(long = "elastic-table", value_name = "SET", help_heading = DATA)]
    pub elastic_tables: Vec<String>,

    /// The only tenant that exists [default: any]
    #[arg(long, help_heading = ENTRA)]
    pub tenant_id: Option<String>,
    /// Refuse applications that were not registered, instead of taking any id with any secret
    #[arg(long, help_heading = ENTRA)]
    pub registered_only: bool,
    /// How long a token is valid
    #[arg(long, default_value = "3599s", value_parser = parse_duration, help_heading = ENTRA)]
    pub token_lifetime: Duration,
    /// Time that a token request takes
    #[arg(long, default_value = "0s", value_parser = parse_duration, help_heading = ENTRA)]
    pub token_latency: Duration,
    /// Send expires_in as a string from the v2.0 endpoint too
    #[arg(long, help_heading = ENTRA)]
    pub string_expiry: bool,

    /// Where a 429 shuts its user out until Retry-After has passed
    #[arg(long, value_enum, default_value_t = Lockout::Server, help_heading = UNDOCUMENTED)]
    pub lockout: Lockout,
    /// A fixed Retry-After [default: until the window has room; a whole window for concurrency]
    #[arg(long, value_parser = parse_duration, help_heading = UNDOCUMENTED)]
    pub retry_after: Option<Duration>,
    /// How much each call made during a lock-out lengthens it
    #[arg(long, default_value = "0s", value_parser = parse_duration, help_heading = UNDOCUMENTED)]
    pub penalty: Duration,
    /// Refused requests spend the request budget too
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub count_refused: bool,
    /// Execution time charged per second of latency
    #[arg(long, default_value_ifs = presets("0.5", "0.5"), default_value_t = 1.0, value_parser = parse_ratio, help_heading = UNDOCUMENTED)]
    pub charge_ratio: f64,
    /// An impersonated call spends the limits of the user it acts as
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub charge_impersonated: bool,
    /// Operations that the shared database runs at once, the rest waiting; read at start [default: all]
    #[arg(long, default_value_ifs = presets("24", "150"), help_heading = UNDOCUMENTED)]
    pub database_slots: Option<NonZeroU16>,
    /// A $batch keeps its database slot, instead of queueing again for each part
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub batches_keep_slot: bool,
    /// A read of organizations, with which dvgate probes the database, is answered from a cache
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub cached_probe: bool,
    /// Check the execution budget between the parts of a $batch
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub throttle_parts: bool,
    /// A $batch that stopped answers with its failed part alone
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub hide_batch_successes: bool,
    /// The Prefer header of a $batch reaches its parts
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub parts_inherit_prefer: bool,
    /// Paging and upload tokens work only for the user that got them
    #[arg(long, help_heading = UNDOCUMENTED)]
    pub user_bound_tokens: bool,
    /// Largest request body
    #[arg(long, value_name = "BYTES", default_value = "268435456", help_heading = UNDOCUMENTED)]
    pub max_body: NonZeroUsize,
}

/// The flags' defaults, which are those of a real environment that answers at once.
impl Default for Settings {
    fn default() -> Self {
        Self::parse_from(["simulate"])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Lockout {
    /// Nowhere: the next call is judged afresh
    None,
    /// On the web server that refused
    Server,
    /// On every web server
    Everywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Preset {
    /// One budget and a small database
    Sandbox,
    /// The same costs with three budgets and a larger database, which is a guess
    Production,
}

/// A flag's defaults under the two presets.
fn presets(
    sandbox: &'static str,
    production: &'static str,
) -> [(&'static str, &'static str, &'static str); 2] {
    [
        ("preset", "sandbox", sandbox),
        ("preset", "production", production),
    ]
}

pub fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok();
    let share = share.filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("expected a number from 0 to 1")
}

fn parse_ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text
        .parse()
        .ok()
        .filter(|ratio| (0.0..=1e3).contains(ratio));
    ratio.ok_or("expected a number from 0 to 1000")
}

/// The tenant that the simulator names when its settings accept any.
pub const DEFAULT_TENANT: &str = "00000000-0000-4000-8000-00000000d0d0";
