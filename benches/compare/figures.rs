//! Runs workloads, and prints a table of their figures.

use anyhow::Result;

use crate::peers::Contender;
use crate::run::{Run, Workload};
use crate::support::table;

/// A heading, and how to get its figure.
pub type Column = (&'static str, fn(&Run) -> String);

pub const REQUEST_USE: Column = ("Request budget used", |run| percent(run.request_use()));
pub const EXECUTION_USE: Column = ("Execution budget used", |run| percent(run.execution_use()));
pub const THROTTLES: Column = ("429s from the service", |run| run.throttles().to_string());
pub const ERRORS: Column = ("Errors to callers", |run| run.errors().to_string());
pub const SILENCE: Column = ("Longest silence", |run| millis(Some(run.silence())));
pub const STRAY_WRITES: Column = ("Writes lost or repeated", |run| {
    run.stray_writes().to_string()
});

pub fn percent(part: f64) -> String {
    format!("{:.1}%", 100.0 * part)
}

pub fn millis(seconds: Option<f64>) -> String {
    seconds.map_or_else(String::new, |seconds| format!("{:.0} ms", 1e3 * seconds))
}

pub async fn tabulate(
    title: &str,
    columns: &[Column],
    rows: Vec<(&'static str, Contender, Workload)>,
) -> Result<Vec<(&'static str, Run)>> {
    let headings: Vec<_> = [""]
        .into_iter()
        .chain(columns.iter().map(|column| column.0))
        .collect();
    table::heading(title, &headings);
    let mut runs = Vec::new();
    for (name, contender, workload) in rows {
        let run = workload.run(contender).await?;
        let figures = columns.iter().map(|column| column.1(&run));
        table::row(
            &[name.to_owned()]
                .into_iter()
                .chain(figures)
                .collect::<Vec<_>>(),
        );
        runs.push((name, run));
    }
    Ok(runs)
}

pub async fn compare(
    title: &str,
    columns: &[Column],
    contenders: &[Contender],
    workload: Workload,
) -> Result<Vec<(&'static str, Run)>> {
    let rows = contenders
        .iter()
        .map(|&contender| (contender.name(), contender, workload.clone()));
    tabulate(title, columns, rows.collect()).await
}

pub async fn survey(
    title: &str,
    columns: &[Column],
    workloads: Vec<(&'static str, Workload)>,
) -> Result<()> {
    let rows = workloads
        .into_iter()
        .map(|(name, workload)| (name, Contender::Dvgate, workload));
    tabulate(title, columns, rows.collect()).await.map(drop)
}
