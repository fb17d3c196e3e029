//! Every kind of call under every kind of fault, for as long as `DVGATE_SOAK` says:
//!
//! ```sh
//! DVGATE_SOAK=10m DVGATE_SOAK_SEED=7 cargo test --test gateway soak::mixed -- --nocapture
//! ```
//!
//! The seed fixes what is asked and what goes wrong, but not how the two interleave.

mod ledger;
mod traffic;
mod undocumented;
mod watch;
mod weather;

use std::time::{Duration, Instant};

use dvgate::simulator::{Settings, Simulator};
use fastrand::Rng;
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::time::{sleep, sleep_until};

use self::ledger::{Ledger, Name};
use self::traffic::{Errand, OPERATOR_KEY, Traffic};
use self::watch::{Watch, descriptors};
use self::weather::{SECOND, Weather};
use crate::database::Database;
use crate::support::{Client, Plan, Process, ms, until};

const MOST_USERS: usize = 5;
const SLOTS_A_USER: u64 = 3;
const SERIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// Each caller repeats one errand, with pauses of about so many milliseconds.
const CALLERS: [(Errand, u64); 24] = [
    (Errand::Read, 200),
    (Errand::Read, 200),
    (Errand::LargePage, 1500),
    (Errand::SlowDownload, 3000),
    (Errand::Write, 200),
    (Errand::Write, 200),
    (Errand::LargeWrite, 4000),
    (Errand::IdempotentWrite, 500),
    (Errand::Batch, 700),
    (Errand::Crowd, 5000),
    (Errand::SoapWrite, 400),
    (Errand::Operator, 2000),
    (Errand::HangUp, 400),
    (Errand::HangUp, 400),
    (Errand::Ticket, 400),
    (Errand::Keyed, 400),
    (Errand::PackedSplit, 2000),
    (Errand::OrderedSplit, 2000),
    (Errand::BulkSplit, 2000),
    (Errand::CancelledSplit, 3000),
    (Errand::SerialWrite, 1000),
    (Errand::SerialHangUp, 1000),
    (Errand::SerialTickets, 2000),
    (Errand::SerialSplit, 3000),
];

const GAUGES: [&str; 7] = [
    "dvgate_in_flight",
    "dvgate_queue_depth",
    "dvgate_binding_limit",
    "dvgate_bench_remaining_seconds",
    "dvgate_jobs_running",
    "dvgate_jobs_unfinished",
    "dvgate_oldest_job_age_seconds",
];

#[tokio::test]
async fn mixed_calls_and_faults_lose_repeat_and_leak_nothing() {
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.into());
    let length = humantime::parse_duration(&setting("DVGATE_SOAK", "10s")).unwrap();
    let seed = setting("DVGATE_SOAK_SEED", "1").parse().unwrap();
    let mut rng = Rng::with_seed(seed);

    let settings = Settings {
        seed,
        log: 1500,
        latency: ms(10),
        requests: 300,
        window: SECOND * 6,
        token_lifetime: SECOND * 20,
        ..Settings::default()
    };
    let simulator = Simulator::start(settings).await.unwrap();
    let (folder, database) = (TempDir::new().unwrap(), Database::fresh().await);
    let toml = |users| plan(users, &database).toml(&simulator);
    let gateway = Process::serve(folder.path(), &toml(MOST_USERS)).await;
    let weather = Weather {
        simulator: &simulator,
        gateway: &gateway,
        config: &folder.path().join("dvgate.toml"),
        toml: &toml,
    };
    calm(&gateway, MOST_USERS).await;
    let at_rest = descriptors(&gateway);
    let callers = Client::new(gateway.address, gateway.admin_address);
    let traffic = Traffic::new(&callers, &simulator).with_file().await;
    serves_everyone(&traffic, &mut rng).await;

    let (end, mut watch) = (Instant::now() + length, Watch::default());
    let calls = CALLERS.map(|(errand, pause)| repeat(&traffic, errand, pause, end, rng.fork()));
    let looks = async {
        while Instant::now() < end {
            watch.look(&simulator, &gateway);
            sleep(ms(500)).await;
        }
    };
    let storm = async {
        let removals = weather.blow(end, rng.fork()).await;
        simulator.clear_faults();
        weather.reload(MOST_USERS).await;
        removals
    };
    let (_, (), removals) = tokio::join!(join_all(calls), looks, storm);
    calm(&gateway, MOST_USERS).await;
    watch.look(&simulator, &gateway);
    serves_everyone(&traffic, &mut rng).await;
    calm(&gateway, MOST_USERS).await;
    watch.look(&simulator, &gateway);

    let (ledger, stats) = (traffic.ledger.into_inner(), simulator.stats());
    let memory = watch.memory();
    println!("seed {seed}, {length:?}; MiB by quarter {memory:?}");
    println!("answers {:?}, unheard {}", ledger.heard, ledger.unheard);
    println!("writes {:?}, items {:?}", ledger.tally(), ledger.items);
    println!("{:?}\n{:?}", stats.total, stats.legacy);

    let merged = gateway.metric(&["dvgate_merged_calls_total"]).await;
    println!("merged {merged}");
    assert!(merged > 0.0);

    let written = rows(&simulator).chain(watch.serial_writes);
    assert_eq!(ledger.broken(written), [""; 0]);
    assert_eq!(stats.legacy.overlaps, 0);
    // The probe of a user that is set aside takes no slot.
    let peaks = stats.users.values().map(|user| user.peak_in_flight);
    assert!(peaks.max() <= Some(SLOTS_A_USER + 1));
    assert!(stats.total.faults > 0 && stats.unauthenticated > 0);
    agrees_with_callers(&gateway, &ledger).await;
    agrees_with_upstream(&gateway, &simulator, watch.probes, removals).await;
    assert!(!gateway.log().contains("panicked"), "{}", gateway.log());
    assert_eq!(gateway.events("reload failed").len(), 0);
    // Caches and the allocator's pages fill for some minutes. Until then only a gross leak shows.
    let allowance = match length < Duration::from_mins(8) {
        true => 32.0,
        false => memory[1] / 10.0,
    };
    assert!(memory[3] <= memory[1] + allowance);

    // Other settings end the kept-alive connections to the upstream.
    drop(callers);
    weather.reload(MOST_USERS - 1).await;
    until("the descriptors to be closed", async || {
        let (before, now) = (kinds(&at_rest), kinds(&descriptors(&gateway)));
        println!("sockets and temporary files: {before:?} at first, {now:?} now");
        // The legacy API's may stay a little longer.
        now.0 <= before.0 + 1 && now.1 == before.1
    })
    .await;
}

fn plan(users: usize, database: &Database) -> Plan {
    let top = format!("store = '{}'\njob_retention = '1m'", database.setting);
    let pool = format!("concurrency = {SLOTS_A_USER}\nrequests = 300\nwindow = '6s'");
    let serial = format!("timeout = '{}s'\nsettle = '2s'", SERIAL_TIMEOUT.as_secs());
    let plan = Plan::users(users).top(&top).pool(&pool);
    let operator = format!("[[caller]]\nname = 'ops'\nkey = '{OPERATOR_KEY}'\noperator = true");
    plan.pool("max_wait = '5s'")
        .erp("{legacy}", &serial)
        .tables(&operator)
}

async fn repeat(traffic: &Traffic<'_>, errand: Errand, pause: u64, end: Instant, mut rng: Rng) {
    loop {
        let next = Instant::now() + ms(rng.u64(..2 * pause));
        if next > end {
            return;
        }
        sleep_until(next.into()).await;
        traffic.run(errand, &mut rng).await;
    }
}

async fn serves_everyone(traffic: &Traffic<'_>, rng: &mut Rng) {
    let errands = CALLERS.map(|(errand, _)| {
        let mut rng = rng.fork();
        async move { assert!(traffic.run(errand, &mut rng).await, "{errand:?} failed") }
    });
    join_all(errands).await;
}

/// Waits until every user is ready and every gauge of work is at zero.
async fn calm(gateway: &Client, users: usize) {
    let ready = ["dvgate_credential_state", "crm", r#"state="ready""#];
    until("every user to be ready", async || {
        gateway.metric(&ready).await == users as f64
    })
    .await;
    for gauge in GAUGES {
        until(gauge, async || {
            let text = gateway.admin("/metrics").await.text().await.unwrap();
            text.contains(&format!("\n{gauge}")) && gateway.metric(&[gauge]).await == 0.0
        })
        .await;
    }
}

fn rows(simulator: &Simulator) -> impl Iterator<Item = Name> + use<> {
    let rows = simulator.rows("accounts");
    rows.into_iter().map(|row| Name::of(&row))
}

/// Sockets, and temporary files. The store opens its own files as it needs more readers.
fn kinds(descriptors: &[String]) -> (usize, usize) {
    let count = |mark| descriptors.iter().filter(|it| it.contains(mark)).count();
    (count("socket:"), count("(deleted)"))
}

#[track_caller]
fn assert_within(what: &str, counted: f64, least: u64, slack: u64) {
    let range = least..=least + slack;
    println!("{what}: {counted} in {range:?}");
    assert!(range.contains(&(counted as u64)), "{what}");
}

async fn agrees_with_callers(gateway: &Client, ledger: &Ledger) {
    let requests = async |label: &str| {
        let of = |pool| ["dvgate_requests_total", pool, label];
        gateway.metric(&of("crm")).await + gateway.metric(&of("erp")).await
    };
    for (status, &heard) in &ledger.heard {
        let label = format!(r#"status="{status}""#);
        assert_within(&label, requests(&label).await, heard, ledger.unheard);
    }
    let heard = ledger.heard.values().sum();
    assert_within("requests", requests("").await, heard, ledger.unheard);
    for state in ["succeeded", "unknown"] {
        let items = gateway.metric(&["dvgate_job_items_total", state]).await;
        let listed = ledger.items.get(state).copied().unwrap_or_default();
        assert_within(state, items, listed, 0);
    }
}

async fn agrees_with_upstream(gateway: &Client, simulator: &Simulator, probes: u64, removals: u64) {
    let counted = async |name, label| gateway.metric(&[name, label]).await as u64;
    let stats = simulator.stats();
    let arrived = stats.total.requests + stats.unauthenticated - probes;
    let sent = counted("dvgate_upstream_latency_seconds_count", "crm").await;
    let unsent = counted("dvgate_replays_total", "never_sent").await;
    assert_within("upstream calls", sent as f64, arrived, unsent);

    let throttled = stats.total.throttled;
    for (limit, refused) in [
        (r#"limit="requests""#, throttled.requests),
        (r#"limit="concurrency""#, throttled.concurrency),
    ] {
        let noted = counted("dvgate_throttles_total", limit).await;
        assert_within(limit, refused as f64, noted, probes);
    }
    // The simulator counts each refused part of a batch, and the gateway the batch.
    assert!(counted("dvgate_throttles_total", "execution_time").await <= throttled.execution);

    // A user can be removed, or due for a token, in the middle of a fetch.
    let fetches = counted("dvgate_token_fetches_total", "crm").await;
    let asked = simulator.stats().total.token_requests as f64;
    assert_within("tokens", asked, fetches, removals + MOST_USERS as u64);
}
