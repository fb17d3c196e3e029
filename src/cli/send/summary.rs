//! What `send` prints at its end.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::HumanCount;

use super::destination::Destination;
use super::input::Input;
use super::journal::Journal;
use super::load::TRIAL_RECORDS;
use super::reports::Report;
use crate::cli::client::printable;

const REASONS_SHOWN: usize = 10;

pub fn of_load(out: &mut impl Write, journal: &Journal, took: Duration) -> io::Result<()> {
    let path = |report| journal.reports.path(report).display().to_string();
    let [failed, unknown] = [Report::Failed, Report::Unknown].map(|it| journal.records_in(it));
    let (done, left) = (journal.done(), journal.reports.input.count - journal.done());
    let succeeded = HumanCount(done - failed - unknown);
    writeln!(
        out,
        "{succeeded} of {} records succeeded, in {took:.1?}.",
        HumanCount(done)
    )?;
    if failed > 0 {
        writeln!(
            out,
            "{} failed or were skipped: {}",
            HumanCount(failed),
            path(Report::Failed)
        )?;
    }
    if unknown > 0 {
        writeln!(
            out,
            "{} may or may not have been written; check before sending them again: {}",
            HumanCount(unknown),
            path(Report::Unknown)
        )?;
    }
    details(out, journal)?;
    if left > 0 {
        writeln!(
            out,
            "{} are left. The same command without --limit goes on with them.",
            HumanCount(left)
        )?;
    }
    Ok(())
}

pub fn of_failed_trial(out: &mut impl Write, journal: &Journal) -> io::Result<()> {
    writeln!(
        out,
        "The first {TRIAL_RECORDS} records all failed alike, so the load has stopped."
    )?;
    details(out, journal)?;
    writeln!(
        out,
        "Mend the cause and run it again. The same command resumes: it tries these records once more, \
         and then sends the rest."
    )
}

fn details(out: &mut impl Write, journal: &Journal) -> io::Result<()> {
    let mut uncounted = journal.records_in(Report::Failed) + journal.records_in(Report::Unknown);
    if journal.records_in(Report::Errors) > 0 {
        writeln!(
            out,
            "Each row's reason is in {}:",
            journal.reports.path(Report::Errors).display()
        )?;
        for group in journal.tally().groups().into_iter().take(REASONS_SHOWN) {
            let (count, code) = (
                HumanCount(group.count).to_string(),
                printable(&group.reason.code),
            );
            writeln!(
                out,
                "{count:>9}  {} ({code}; first in row {})",
                group.reason, group.first_row
            )?;
            uncounted = uncounted.saturating_sub(group.count);
        }
        if uncounted > 0 {
            writeln!(
                out,
                "{:>9}  for other reasons",
                HumanCount(uncounted).to_string()
            )?;
        }
    }
    if !journal.job_ids().is_empty() {
        writeln!(out, "Jobs: {}", printable(&journal.job_ids().join(" ")))?;
    }
    for path in &journal.moved {
        writeln!(out, "An earlier run's report is now {}.", path.display())?;
    }
    Ok(())
}

/// Shows the first records as they would be sent, and warns of those that are likely to fail.
pub fn of_dry_run(
    out: &mut impl Write,
    input: &Input,
    destination: &Destination,
    shown: u64,
) -> anyhow::Result<()> {
    let (mut position, mut doubtful, mut first_doubt) = (0, 0, None);
    input.reader.read(input.text.read()?, |found| {
        let Ok(record) = found else { return Ok(()) };
        position += 1;
        let doubt = match destination.template.fill(&record.item) {
            Ok(target) => {
                if position <= shown {
                    let item = printable(&String::from_utf8_lossy(&record.item));
                    writeln!(out, "{} {target} {item}", destination.method)?;
                }
                destination.explain_key(&record.item)
            }
            Err(error) => Some(error.to_string()),
        };
        if let Some(doubt) = doubt {
            doubtful += 1;
            first_doubt.get_or_insert((record.row, doubt));
        }
        Ok(())
    })?;
    if let Some((row, doubt)) = first_doubt {
        writeln!(
            out,
            "{} would fail, first in row {row}: {doubt}",
            HumanCount(doubtful)
        )?;
    }
    Ok(writeln!(
        out,
        "{} records were checked, and nothing was sent.",
        HumanCount(input.count)
    )?)
}
