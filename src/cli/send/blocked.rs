//! The records for which a write was set aside. Later writes for them are skipped, as they would be
//! within one job, so that sending the failed file never puts old data over new.

use std::collections::HashSet;

use super::destination::Destination;
use super::journal::Journal;
use super::reader::Record;
use crate::records::key::RecordKey;
use crate::records::template::{Template, UrlDialect};

pub struct Blocked<'a> {
    destination: &'a Destination,
    keys: HashSet<RecordKey>,
}

impl<'a> Blocked<'a> {
    pub fn read(destination: &'a Destination, journal: &Journal) -> anyhow::Result<Self> {
        let mut blocked = Self {
            destination,
            keys: HashSet::new(),
        };
        journal.read_reports(|record| blocked.add(&record))?;
        Ok(blocked)
    }

    pub fn add(&mut self, record: &Record) {
        self.keys.extend(self.destination.keys_of(&record.item));
    }

    /// Which of the records are to be skipped.
    pub fn by_key(&self, records: &[Record]) -> Vec<bool> {
        let holds = |record: &Record| {
            let keys = || self.destination.keys_of(&record.item);
            !self.keys.is_empty() && keys().iter().any(|key| self.keys.contains(key))
        };
        records.iter().map(holds).collect()
    }

    /// Which of the records version 0.1.0 left out of its job: those with the very URL of one that
    /// was set aside.
    pub fn by_url(&self, journal: &Journal, records: &[Record]) -> anyhow::Result<Vec<bool>> {
        let template = Template::parse(&self.destination.target, UrlDialect::Plain)?;
        let url = |record: &Record| {
            template
                .fill(record.original())
                .ok()
                .filter(|_| template.has_fields())
        };
        let mut urls = HashSet::new();
        journal.read_reports(|record| urls.extend(url(&record)))?;
        let holds = |record| url(record).is_some_and(|url| urls.contains(&url));
        Ok(records.iter().map(holds).collect())
    }
}
