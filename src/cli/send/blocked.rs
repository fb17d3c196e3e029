//! The records for which a write was set aside. Later writes for them are skipped, as they would be
//! within one job, so that sending the failed file never puts old data over new.

use std::collections::HashSet;

use http::Method;
use url::{Position, Url};

use super::journal::Journal;
use crate::records::key::{self, RecordKey};
use crate::records::template::{Template, UrlDialect};

pub struct Blocked {
    dialect: UrlDialect,
    method: Method,
    template: Template,
    /// The same URL, in which any value can stand.
    plain: Template,
    keys: HashSet<RecordKey>,
}

impl Blocked {
    pub fn new(method: Method, url: &Url) -> anyhow::Result<Self> {
        let target = &url[Position::BeforePath..Position::AfterQuery];
        let dialect = match url.path().to_ascii_lowercase().contains("/api/data/") {
            true => UrlDialect::OData,
            false => UrlDialect::Plain,
        };
        Ok(Self {
            dialect,
            method,
            template: Template::parse(target, dialect)?,
            plain: Template::parse(target, UrlDialect::Plain)?,
            keys: HashSet::new(),
        })
    }

    pub fn add(&mut self, item: &[u8]) {
        self.keys.extend(self.keys_of(item));
    }

    /// Which of the items are to be skipped.
    pub fn by_key(&self, items: &[Vec<u8>]) -> Vec<bool> {
        let is_blocked = |key| self.keys.contains(&key);
        let holds = |item: &Vec<u8>| {
            !self.keys.is_empty() && self.keys_of(item).into_iter().any(is_blocked)
        };
        items.iter().map(holds).collect()
    }

    /// Which of the items version 0.1.0 left out of its job: those with the very URL of one that
    /// was set aside.
    pub fn by_url(&self, journal: &Journal, items: &[Vec<u8>]) -> anyhow::Result<Vec<bool>> {
        let url = |item: &[u8]| {
            self.plain
                .fill(item)
                .ok()
                .filter(|_| self.plain.has_fields())
        };
        let mut urls = HashSet::new();
        journal.read_reports(|item| urls.extend(url(item)))?;
        let holds = |item: &Vec<u8>| url(item).is_some_and(|url| urls.contains(&url));
        Ok(items.iter().map(holds).collect())
    }

    fn keys_of(&self, item: &[u8]) -> Vec<RecordKey> {
        self.template.fill(item).map_or_else(
            |_| Vec::new(),
            |target| key::of_item(self.dialect, &self.method, &self.template, &target, item),
        )
    }
}
