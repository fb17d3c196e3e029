//! Workloads on a service with one known budget, and a database that never fills.

use std::num::NonZeroU16;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use dvgate::simulator::Lockout;

use crate::chart;
use crate::figures::{
    Column, ERRORS, EXECUTION_USE, REQUEST_USE, SILENCE, STRAY_WRITES, THROTTLES, compare, millis,
    percent, survey,
};
use crate::load::Shape::{Poisson, Waves, Workers};
use crate::load::{Load, Role};
use crate::peers::{Contender, REQUESTS, WINDOW};
use crate::run::Workload;

const WAVE_PERIOD: f64 = 2.0;
/// The part of Mixed that is clear of both the cold start and the bulk load.
const IDLE: Range<f64> = 1.0..WINDOW - 0.5;

const P99: Column = ("Interactive p99", |run| {
    millis(run.latency(run.workload.measured.clone(), 0.99))
});
const IDLE_P99: Column = ("Interactive p99, idle", |run| {
    millis(run.latency(IDLE, 0.99))
});
const FAILED: Column = ("Failed", |run| {
    percent(run.errors() as f64 / run.samples.len() as f64)
});
const WAVE: Column = ("Median wave", |run| {
    let starts = (0..).map(|wave| f64::from(wave) * WAVE_PERIOD);
    let mut waves: Vec<_> = starts
        .map_while(|start| run.latency(start..start + WAVE_PERIOD, 1.0))
        .collect();
    waves.sort_by(f64::total_cmp);
    millis(waves.get(waves.len() / 2).copied())
});

fn sustained_load() -> Workload {
    Workload::new([Load::new(Workers(100), 0.01)])
}

fn heavy_load() -> Workload {
    Workload::new([Load::new(Workers(200), 0.4)]).with(|it| it.service.charge_ratio = 0.5)
}

/// People use `part` of the request budget, and bulk work joins them after one window.
fn mixed_load(users: usize, part: f64) -> Workload {
    let people = Load::new(
        Poisson(part * users as f64 * REQUESTS as f64 / WINDOW),
        0.03,
    );
    let bulk = Load {
        role: Role::Bulk,
        from: WINDOW,
        ..Load::new(Workers(300), 0.03)
    };
    Workload::new([people, bulk]).with(|it| (it.users, it.measured) = (users, WINDOW..4.0 * WINDOW))
}

/// Another program spends 30% of one user's budget, from `lead` seconds before the load.
fn rivalled_load(lead: f64) -> Workload {
    sustained_load().with(|it| {
        it.loads[0].from = lead;
        it.loads.push(Load {
            role: Role::Rival,
            ..Load::new(Poisson(30.0), 0.01)
        });
        it.measured = lead..lead + 3.0 * WINDOW;
    })
}

pub async fn burst(contenders: &[Contender]) -> Result<()> {
    let waves = Workload::new([Load::new(
        Waves {
            size: 240,
            every: WAVE_PERIOD,
        },
        0.1,
    )]);
    let title = "Burst: a wave of 240 calls of 100 ms every 2 s";
    compare(title, &[FAILED, THROTTLES, WAVE], contenders, waves)
        .await
        .map(drop)
}

pub async fn sustained(contenders: &[Contender]) -> Result<()> {
    let title = "Sustained: 100 workers, 10 ms calls";
    compare(
        title,
        &[REQUEST_USE, THROTTLES, ERRORS, SILENCE],
        contenders,
        sustained_load(),
    )
    .await
    .map(drop)
}

pub async fn heavy(contenders: &[Contender]) -> Result<()> {
    let title = "Heavy: 200 workers, 400 ms calls charged at half";
    compare(
        title,
        &[EXECUTION_USE, THROTTLES, ERRORS, SILENCE],
        contenders,
        heavy_load(),
    )
    .await
    .map(drop)
}

pub async fn mixed(contenders: &[Contender]) -> Result<()> {
    let title = "Mixed: people at 25% of the budget, then 300 bulk workers; 30 ms calls";
    let columns = [IDLE_P99, P99, REQUEST_USE, THROTTLES, ERRORS];
    let runs = compare(title, &columns, contenders, mixed_load(5, 0.25)).await?;
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mixed.svg");
    chart::draw(&path, &runs)?;
    println!("\nChart: {}", path.display());
    Ok(())
}

const BUDGETS: [Column; 6] = [
    REQUEST_USE,
    EXECUTION_USE,
    THROTTLES,
    ERRORS,
    SILENCE,
    STRAY_WRITES,
];

pub async fn variants() -> Result<()> {
    let uneven = |workers, work, outlier| {
        vec![Load {
            outlier,
            ..Load::new(Workers(workers), work)
        }]
    };
    let workloads = vec![
        (
            "Sustained, real limit a tenth",
            sustained_load().with(|it| it.service.requests /= 10),
        ),
        (
            "Sustained, 1 user",
            sustained_load().with(|it| it.users = 1),
        ),
        (
            "Sustained, 20 users",
            sustained_load().with(|it| it.users = 20),
        ),
        (
            "Sustained, 5 and 200 ms calls",
            sustained_load().with(|it| it.loads = uneven(100, 0.005, 40.0)),
        ),
        (
            "Sustained, another program already running",
            rivalled_load(WINDOW),
        ),
        (
            "Sustained, another program starting with it",
            rivalled_load(0.0),
        ),
        (
            "Sustained, restart in mid-window",
            sustained_load().with(|it| it.restart = Some(WINDOW / 3.0)),
        ),
        (
            "Heavy, no budget headers",
            heavy_load().with(|it| it.service.budget_headers = false),
        ),
        (
            "Heavy, 1 user",
            heavy_load().with(|it| (it.users, it.loads[0].shape) = (1, Workers(40))),
        ),
        (
            "Heavy, 20 users",
            heavy_load().with(|it| (it.users, it.loads[0].shape) = (20, Workers(800))),
        ),
        (
            "Heavy, charged in full",
            heavy_load().with(|it| it.service.charge_ratio = 1.0),
        ),
        (
            "Heavy, 100 and 800 ms calls",
            heavy_load().with(|it| it.loads = uneven(200, 0.1, 8.0)),
        ),
    ];
    survey("Variants, dvgate alone", &BUDGETS, workloads).await?;
    let workloads = vec![
        ("1 user", mixed_load(1, 0.25)),
        ("20 users", mixed_load(20, 0.25)),
        ("People at 50%", mixed_load(5, 0.5)),
    ];
    survey(
        "Variants of Mixed, dvgate alone",
        &[IDLE_P99, P99, REQUEST_USE, THROTTLES, ERRORS],
        workloads,
    )
    .await
}

pub async fn unknowns() -> Result<()> {
    const THREE: NonZeroU16 = NonZeroU16::new(3).unwrap();
    let three_servers = |workload: Workload| workload.with(|it| it.service.servers = THREE);
    let headerless = || heavy_load().with(|it| it.service.budget_headers = false);
    let workloads = vec![
        ("Sustained, 3 web servers", three_servers(sustained_load())),
        ("Heavy, 3 web servers", three_servers(heavy_load())),
        (
            "Heavy, 3 web servers, locked out of all",
            three_servers(heavy_load()).with(|it| it.service.lockout = Lockout::Everywhere),
        ),
        (
            "Heavy, no headers, no lock-out",
            headerless().with(|it| it.service.lockout = Lockout::None),
        ),
        (
            "Heavy, no headers, refusals count and lengthen the lock-out",
            headerless().with(|it| {
                (it.service.count_refused, it.service.penalty) = (true, Duration::from_millis(100))
            }),
        ),
    ];
    survey(
        "What the service does not document, dvgate alone",
        &BUDGETS,
        workloads,
    )
    .await
}
