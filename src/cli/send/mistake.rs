//! What the user has to mend in a file before it is sent.

use std::collections::BTreeMap;

use anyhow::bail;
use indicatif::HumanCount;

const MOST_SHOWN: usize = 20;
/// One column's mistakes are mostly alike, and must not hide another's.
const MOST_SHOWN_A_COLUMN: usize = 3;

/// What is wrong with a row, and how to mend it.
#[derive(Debug, thiserror::Error)]
#[error("row {row}{}: {message}", column.as_ref().map_or(String::new(), |name| format!(", column {name:?}")))]
pub struct Mistake {
    pub row: u64,
    pub column: Option<String>,
    pub message: String,
}

#[derive(Default)]
pub struct Mistakes {
    shown: Vec<String>,
    by_column: BTreeMap<Option<String>, usize>,
}

impl Mistakes {
    pub fn add(&mut self, mistakes: impl IntoIterator<Item = Mistake>) {
        for mistake in mistakes {
            let in_column = self.by_column.entry(mistake.column.clone()).or_default();
            *in_column += 1;
            if *in_column <= MOST_SHOWN_A_COLUMN && self.shown.len() < MOST_SHOWN {
                self.shown.push(format!("\n  {mistake}"));
            }
        }
    }

    pub fn refuse_any(self) -> anyhow::Result<()> {
        let (shown, all) = (self.shown.concat(), self.by_column.values().sum::<usize>());
        match all - self.shown.len() {
            _ if all == 0 => Ok(()),
            0 => bail!("mend these:{shown}"),
            more => bail!("mend these:{shown}\n  and {} more", HumanCount(more as u64)),
        }
    }
}
