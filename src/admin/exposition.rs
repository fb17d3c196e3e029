//! Prometheus's classic text format, which every scraper and `promtool` read.
//!
//! The registry writes only OpenMetrics. Its samples are the same, but it describes a counter under
//! a name without `_total`, so a classic parser would find every counter untyped and without help.

use std::fmt::{self, Write};

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::registry::Registry;

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn text(registry: &Registry) -> Result<String, fmt::Error> {
    let mut open_metrics = String::new();
    encode_registry(&mut open_metrics, registry)?;

    let mut classic = String::with_capacity(open_metrics.len());
    let mut help = "";
    for line in open_metrics.lines() {
        let Some(comment) = line.strip_prefix("# ") else {
            classic.extend([line, "\n"]);
            continue;
        };
        let mut words = comment.splitn(3, ' ');
        match (words.next(), words.next(), words.next()) {
            (Some("HELP"), _, Some(text)) => help = text,
            (Some("TYPE"), Some(name), Some(kind)) => {
                let suffix = if kind == "counter" { "_total" } else { "" };
                writeln!(classic, "# HELP {name}{suffix} {help}")?;
                writeln!(classic, "# TYPE {name}{suffix} {kind}")?;
            }
            _ => {}
        }
    }
    Ok(classic)
}
