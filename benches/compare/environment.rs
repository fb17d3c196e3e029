//! Workloads on a service as live ones are: a database that fills, and budgets that are not known.

use std::num::NonZeroU16;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use dvgate::simulator::Settings;

use crate::figures::{Column, ERRORS, REQUEST_USE, THROTTLES, compare, millis, percent};
use crate::load::Shape::{Poisson, Workers};
use crate::load::{Load, Role};
use crate::peers::{Contender, WINDOW};
use crate::run::Workload;

/// People have the database to themselves until this span.
const LOADED: Range<f64> = 5.0..45.0;
const RAMP_END: f64 = LOADED.start + 15.0;

/// The real window, and budgets that outlast the run.
fn crowded(slots: u16) -> Workload {
    let bulk = Load {
        role: Role::Bulk,
        from: LOADED.start,
        ..Load::new(Workers(250), 0.14)
    };
    Workload::new([Load::new(Poisson(20.0), 0.02), bulk]).with(|it| {
        it.service = Settings {
            database_slots: NonZeroU16::new(slots),
            requests: 60_000,
            overhead: Duration::from_millis(40),
            latency: Duration::from_millis(10),
            jitter: 0.1,
            charge_ratio: 0.1,
            discard_rows: true,
            ..Settings::default()
        };
        (it.pool, it.measured) = (String::new(), LOADED);
    })
}

pub async fn database(contenders: &[Contender]) -> Result<()> {
    let columns: [Column; 5] = [
        ("People's p95, idle", |run| {
            millis(run.latency(1.0..LOADED.start, 0.95))
        }),
        ("People's p95", |run| millis(run.latency(LOADED, 0.95))),
        ("Database in use, first 15 s", |run| {
            percent(run.database_use(LOADED.start..RAMP_END))
        }),
        ("After that", |run| {
            percent(run.database_use(RAMP_END..LOADED.end))
        }),
        THROTTLES,
    ];
    for slots in [24, 150] {
        let title =
            format!("A database of {slots} slots: people, then 250 bulk workers with 140 ms calls");
        compare(&title, &columns, contenders, crowded(slots)).await?;
    }
    Ok(())
}

pub async fn budgets(contenders: &[Contender]) -> Result<()> {
    for (title, servers, requests) in [
        ("Three budgets of 6,000 a user, met at random", 3, 6000),
        ("One budget of 8,000 a user", 1, 8000),
    ] {
        let workload = Workload::new([Load::new(Workers(100), 0.002)]).with(|it| {
            it.service.servers = NonZeroU16::new(servers).unwrap_or(NonZeroU16::MIN);
            it.service.requests = requests;
            it.service.window = Duration::from_secs_f64(2.0 * WINDOW);
            it.service.execution = 4 * it.service.window;
            it.pool = format!("window = '{}s'", 2.0 * WINDOW);
            (it.users, it.measured) = (2, 0.0..4.0 * WINDOW);
        });
        compare(
            title,
            &[REQUEST_USE, THROTTLES, ERRORS],
            contenders,
            workload,
        )
        .await?;
    }
    Ok(())
}
