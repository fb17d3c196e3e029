//! Carries out a plan: downloads its pages, many at once where it has ranges, and adds them to the draft.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use http::HeaderMap;
use indicatif::{HumanCount, ProgressBar};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::draft::Draft;
use super::page::Page;
use super::plan::{Plan, Range, Ranges};
use super::query::{Columns, Order, Query};
use super::row;
use crate::cli::client::{CallError, GatewayClient, Metadata};

/// A page of all columns takes eleven times as long as one of ids, and the survey reads two of those
/// at a time, so more would find no work.
const RANGES_AT_ONCE: usize = 24;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// For a log, which shows no bar.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Source {
    pub gateway: GatewayClient,
    pub headers: HeaderMap,
    /// Where pages wait to be read.
    pub folder: PathBuf,
}

impl Source {
    async fn download(&self, target: &str) -> Result<File, CallError> {
        let new_body = || tempfile::tempfile_in(&self.folder);
        Ok(self
            .gateway
            .read(target, &self.headers, new_body)
            .await?
            .body)
    }
}

enum Download {
    Survey {
        range: Range,
        front: File,
        back: File,
    },
    Rows {
        range: Range,
        page: File,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("the service's pages do not follow the order of their rows' ids")]
struct Unordered;

pub struct Extract<'a> {
    source: Arc<Source>,
    query: &'a Query,
    draft: &'a mut Draft,
    bar: &'a ProgressBar,
    saved: Instant,
    reported: Instant,
}

impl<'a> Extract<'a> {
    pub fn new(
        source: Source,
        query: &'a Query,
        draft: &'a mut Draft,
        bar: &'a ProgressBar,
    ) -> Self {
        let now = Instant::now();
        Self {
            source: source.into(),
            query,
            draft,
            bar,
            saved: now,
            reported: now,
        }
    }

    /// Reads all that is left, and returns the last page's delta link. Without a plan, it reads the
    /// pages from `first`, or else chooses one.
    pub async fn run(mut self, first: Option<String>) -> anyhow::Result<Option<String>> {
        let mut plan = match (self.draft.plan(), first) {
            (Some(plan), _) => plan.clone(),
            (None, Some(first)) => Plan::pages_from(first),
            (None, None) => self.choose_plan().await?,
        };
        loop {
            plan = match plan {
                Plan::Done { delta_link } => return Ok(delta_link),
                Plan::Pages { next, pages_read } => self.read_page(&next, pages_read + 1).await?,
                Plan::Ranges(ranges) => match self.read_ranges(ranges).await {
                    Ok(()) => Plan::Done { delta_link: None },
                    // Not every table can be sorted and filtered by its id.
                    Err(error) if self.draft.rows() == 0 && refuses_ranges(&error) => {
                        self.draft.take_back()?;
                        Plan::pages_from(self.query.first_page())
                    }
                    Err(error) => return Err(error),
                },
            };
            self.advance(plan.clone())?;
        }
    }

    async fn choose_plan(&self) -> Result<Plan, CallError> {
        let pages = Plan::pages_from(self.query.first_page());
        let Some(url) = self.query.table_for_ranges() else {
            return Ok(pages);
        };
        let metadata = Metadata {
            gateway: &self.source.gateway,
            root: &url.root,
        };
        let table = match metadata.table_of_set(&url.set).await {
            Err(error) if error.is_unsupported() => None,
            table => table?,
        };
        // Elastic and virtual tables live in other stores, with other rules for ids.
        let table =
            table.filter(|it| !matches!(it.table_type.as_deref(), Some("Elastic" | "Virtual")));
        let ranges = |id_column| {
            Plan::Ranges(Ranges {
                id_column,
                unsurveyed: Some(Range::ALL),
                unread: Vec::new(),
            })
        };
        Ok(table
            .and_then(|it| it.primary_id_attribute)
            .map_or(pages, ranges))
    }

    async fn read_page(&mut self, target: &str, number: u64) -> anyhow::Result<Plan> {
        let mut wanted = self.query.top().unwrap_or(u64::MAX) - self.draft.rows();
        let page = Page::read(self.source.download(target).await?, |row| {
            if wanted > 0 {
                wanted -= 1;
                self.draft.append(row)?;
            }
            Ok(())
        })?;
        Ok(
            match self.query.page_after(&page, number)?.filter(|_| wanted > 0) {
                Some(next) if next == target => {
                    bail!("the page's next link leads to the same page")
                }
                Some(next) => Plan::Pages {
                    next,
                    pages_read: number,
                },
                None => Plan::Done {
                    delta_link: page.delta_link,
                },
            },
        )
    }

    async fn read_ranges(&mut self, mut ranges: Ranges) -> anyhow::Result<()> {
        let (mut downloads, mut started) = (JoinSet::new(), HashSet::new());
        loop {
            let id_column = &ranges.id_column;
            let has_backlog = ranges.unread.len() > 2 * RANGES_AT_ONCE;
            if let Some(range) = ranges
                .unsurveyed
                .filter(|&it| !has_backlog && started.insert(it))
            {
                downloads.spawn(self.download_ends(range, id_column));
            }
            for &range in ranges.unread.iter().take(RANGES_AT_ONCE) {
                if started.insert(range) {
                    downloads.spawn(self.download_rows(range, id_column));
                }
            }
            let Some(download) = downloads.join_next().await else {
                return Ok(());
            };
            match download?? {
                Download::Survey { range, front, back } => {
                    started.remove(&range);
                    let (surveyed, rest) = self.survey(range, front, back, id_column)?;
                    ranges.unread.extend(surveyed);
                    ranges.unsurveyed = rest;
                }
                Download::Rows { range, page } => {
                    started.remove(&range);
                    let rest = self.add_rows(range, page, id_column)?;
                    ranges.unread.retain(|it| *it != range);
                    ranges.unread.extend(rest);
                }
            }
            self.advance(Plan::Ranges(ranges.clone()))?;
        }
    }

    fn download_ends(
        &self,
        range: Range,
        id_column: &str,
    ) -> impl Future<Output = Result<Download, CallError>> + use<> {
        let columns = if self.query.is_narrow() {
            Columns::Asked
        } else {
            Columns::IdOnly
        };
        let [front, back] = [Order::Ascending, Order::Descending]
            .map(|order| self.query.page_of(range, id_column, columns, order));
        let source = self.source.clone();
        async move {
            let (front, back) = tokio::try_join!(source.download(&front), source.download(&back))?;
            Ok(Download::Survey { range, front, back })
        }
    }

    fn download_rows(
        &self,
        range: Range,
        id_column: &str,
    ) -> impl Future<Output = Result<Download, CallError>> + use<> {
        let target = self
            .query
            .page_of(range, id_column, Columns::Asked, Order::Ascending);
        let source = self.source.clone();
        async move {
            let page = source.download(&target).await?;
            Ok(Download::Rows { range, page })
        }
    }

    /// Returns the ranges to read, and what is still to survey. A narrow query's survey brings the
    /// rows themselves, and leaves nothing to read.
    fn survey(
        &mut self,
        range: Range,
        front: File,
        back: File,
        id_column: &str,
    ) -> anyhow::Result<(Vec<Range>, Option<Range>)> {
        let (brings_rows, mut seen) = (self.query.is_narrow(), HashSet::new());
        let mut first_ids = HashSet::new();
        let mut reach_of = |body| -> anyhow::Result<Option<Uuid>> {
            let (mut last, mut has_met) = (None, false);
            let page = Page::read(body, |row| {
                let id = row::id_of(row, id_column).ok_or(Unordered)?;
                ensure!(last.is_some() || first_ids.insert(id), Unordered);
                last = Some(id);
                has_met |= !seen.insert(id);
                if brings_rows && !has_met {
                    self.draft.append(row)?;
                }
                Ok(())
            })?;
            Ok(reach(range, &page, last)?.filter(|_| !has_met))
        };
        let front = reach_of(front)?;
        let back = if front.is_some() {
            reach_of(back)?
        } else {
            None
        };
        let (surveyed, rest) = range.cut(front, back);
        Ok((if brings_rows { Vec::new() } else { surveyed }, rest))
    }

    /// Returns what is left of the range, which may have grown since its survey.
    fn add_rows(
        &mut self,
        range: Range,
        body: File,
        id_column: &str,
    ) -> anyhow::Result<Option<Range>> {
        let mut last = String::new();
        let page = Page::read(body, |row| {
            row.clone_into(&mut last);
            self.draft.append(row)
        })?;
        let reach = reach(range, &page, row::id_of(&last, id_column))?;
        Ok(reach.map(|id| range.after(id)))
    }

    fn advance(&mut self, rest: Plan) -> anyhow::Result<()> {
        self.draft.advance(rest);
        self.bar.set_position(self.draft.rows());
        if self.bar.is_hidden() && self.reported.elapsed() >= REPORT_INTERVAL {
            eprintln!("{} rows so far.", HumanCount(self.draft.rows()));
            self.reported = Instant::now();
        }
        if self.saved.elapsed() >= SAVE_INTERVAL {
            self.draft.save().context("saving the progress")?;
            self.saved = Instant::now();
        }
        Ok(())
    }
}

/// The `last` id of a page of `range`, if the range has more. The page's next link would do less
/// well: it may count rows, and so skip or repeat some when the table changes.
fn reach(range: Range, page: &Page, last: Option<Uuid>) -> Result<Option<Uuid>, Unordered> {
    match last {
        _ if page.next_link.is_none() => Ok(None),
        Some(id) if range.after(id) != range => Ok(Some(id)),
        _ => Err(Unordered),
    }
}

fn refuses_ranges(error: &anyhow::Error) -> bool {
    error.is::<Unordered>() || error.downcast_ref().is_some_and(CallError::is_unsupported)
}
