//! A program that sends one call a record, in front of two users at the service's real rates.

use std::time::Duration;

use anyhow::Result;
use dvgate::simulator::Settings;

use crate::figures::{Column, ERRORS, THROTTLES, millis, tabulate};
use crate::load::Shape::Workers;
use crate::load::{Call, Load};
use crate::peers::Contender::{Dvgate, Haproxy};
use crate::peers::WINDOW;
use crate::run::Workload;

const COLUMNS: [Column; 4] = [
    ("Times the request budget", |run| {
        format!("{:.2}", run.request_use())
    }),
    ("p99", |run| {
        millis(run.latency(run.workload.measured.clone(), 0.99))
    }),
    THROTTLES,
    ERRORS,
];

/// Runs for three windows of six seconds, or for one of any other length.
fn program(call: Call, workers: usize, window: f64) -> Workload {
    let work = Duration::from_millis(if matches!(call, Call::Read) { 15 } else { 30 });
    let load = Load {
        call,
        ..Load::new(Workers(workers), work.as_secs_f64())
    };
    let requests = 20 * window as u64;
    Workload::new([load]).with(|it| {
        it.service = Settings {
            requests,
            window: Duration::from_secs_f64(window),
            execution: Duration::from_secs_f64(4.0 * window),
            overhead: Duration::from_millis(50),
            write_latency: work,
            part_latency: work,
            charge_ratio: 0.8,
            ..it.service.clone()
        };
        it.users = 2;
        it.pool = format!("requests = {requests}\nwindow = '{window}s'");
        it.measured = 0.0..window.max(3.0 * WINDOW);
    })
}

pub async fn scaled() -> Result<()> {
    let (creates, reads) = (
        program(Call::Create, 100, WINDOW),
        program(Call::Read, 100, WINDOW),
    );
    let rows = vec![
        ("Creates, HAProxy", Haproxy, creates.clone()),
        ("Creates, dvgate", Dvgate, creates),
        ("Reads, HAProxy", Haproxy, reads.clone()),
        ("Reads, dvgate", Dvgate, reads),
        (
            "Creates, 20 workers",
            Dvgate,
            program(Call::Create, 20, WINDOW),
        ),
        (
            "Creates, 1,000 workers",
            Dvgate,
            program(Call::Create, 1000, WINDOW),
        ),
        (
            "Creates as tickets",
            Dvgate,
            program(Call::Ticket, 100, WINDOW),
        ),
    ];
    let title = "Merging: 100 workers; creates of 30 ms, reads of 15 ms";
    tabulate(title, &COLUMNS, rows).await.map(drop)
}

pub async fn real() -> Result<()> {
    let rows = vec![("Creates, dvgate", Dvgate, program(Call::Create, 100, 300.0))];
    tabulate("Merging over the real window of 300 s", &COLUMNS, rows)
        .await
        .map(drop)
}
