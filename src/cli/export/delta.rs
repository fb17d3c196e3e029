//! The link from which change tracking goes on, kept beside the file.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use url::Url;

use super::query::Query;
use crate::cli::files;

pub struct Delta {
    pub path: PathBuf,
    /// `None` on the first run.
    pub link: Option<String>,
}

impl Delta {
    pub fn read(file: &Path, query: &Query) -> anyhow::Result<Self> {
        ensure!(query.top().is_none(), "change tracking takes no $top");
        let path = file.with_added_extension("delta");
        let link = files::unless_missing(fs::read_to_string(&path));
        let link = link.with_context(|| format!("reading {}", path.display()))?;
        let link = link.map(|link| link.trim().to_owned());
        let is_of_query = |link: &String| {
            Url::parse(link).is_ok_and(|link| subject(&Query::of(&link)) == subject(query))
        };
        ensure!(
            link.iter().all(is_of_query),
            "{} is not a delta link for this table and these columns; export to another file, or \
             delete it to start with all rows",
            path.display()
        );
        Ok(Self { path, link })
    }

    pub fn save(&self, link: &str) -> anyhow::Result<()> {
        files::replace(&self.path, format!("{link}\n").as_bytes())
    }
}

/// The table, and the columns.
fn subject(query: &Query) -> (Option<&str>, BTreeSet<&str>) {
    let set = query.web_api.as_ref().map(|url| &*url.set);
    (set, query.selected().into_iter().collect())
}
