//! The Mixed workload over time: how long people wait, and how much gets done.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::run::Run;

const STEP: f64 = 0.5;
/// Told apart with any kind of colour vision. The last run gets the first.
const COLOURS: [RGBColor; 4] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(150, 150, 150),
];
const GRID: RGBColor = RGBColor(230, 230, 230);
const FONT: &str = "sans-serif";

pub fn draw(path: &Path, runs: &[(&str, Run)]) -> Result<()> {
    let span = runs
        .first()
        .context("nothing to draw")?
        .1
        .workload
        .measured
        .clone();
    let steps = || {
        (0..)
            .map(|step| f64::from(step) * STEP)
            .take_while(|&at| at < span.end)
    };
    let page = SVGBackend::new(path, (860, 600)).into_drawing_area();
    page.fill(&WHITE)?;
    let (upper, lower) = page.split_vertically(310);
    let panel = |area, title: String| {
        let mut builder = ChartBuilder::on(area);
        builder
            .caption(title, (FONT, 20))
            .margin(12)
            .x_label_area_size(28)
            .y_label_area_size(64);
        builder
    };
    let seconds = |at: &f64| format!("{at:.0} s");
    let whole = |figure: &f64| format!("{figure:.0}");

    let title = format!(
        "Interactive calls, p99 in ms (bulk load starts at {} s)",
        span.start
    );
    let mut latency =
        panel(&upper, title).build_cartesian_2d(0.0..span.end, (10.0..40_000.0).log_scale())?;
    let mut rate = panel(&lower, "Calls completed per second".to_owned())
        .build_cartesian_2d(0.0..span.end, 0.0..5000.0)?;
    latency
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style((FONT, 15))
        .x_label_formatter(&seconds)
        .y_label_formatter(&whole)
        .draw()?;
    rate.configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style((FONT, 15))
        .y_labels(6)
        .x_label_formatter(&seconds)
        .y_label_formatter(&whole)
        .draw()?;

    for ((name, run), colour) in runs.iter().zip(COLOURS[..runs.len()].iter().rev()) {
        let stroke = colour.stroke_width(2);
        let p99 = steps()
            .filter_map(|at| Some((at + STEP / 2.0, 1e3 * run.latency(at..at + STEP, 0.99)?)));
        let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke);
        latency
            .draw_series(LineSeries::new(p99, stroke))?
            .label(*name)
            .legend(key);
        let completed = |at| {
            run.successes()
                .filter(|call| (at..at + STEP).contains(&call.ended))
                .count()
        };
        rate.draw_series(LineSeries::new(
            steps().map(|at| (at + STEP / 2.0, completed(at) as f64 / STEP)),
            stroke,
        ))?;
    }
    latency
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 15))
        .draw()?;
    Ok(page.present()?)
}
