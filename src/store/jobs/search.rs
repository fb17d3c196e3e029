//! Listing jobs.

use std::sync::Arc;

use super::row::{Job, JobId, JobState};
use crate::store::error::Result;
use crate::store::handle::Store;

/// No index serves every filter, since each would slow every ticket. So a search reads so many jobs
/// at a time, and no query takes long however few match.
const STRETCH: i64 = 50_000;

/// The jobs that a caller may see: its own, and all those of some pools.
#[derive(Clone, Debug)]
pub struct Scope {
    pub caller: Arc<str>,
    /// `None` for every pool, even one that has left the configuration.
    pub pools: Option<Vec<Arc<str>>>,
}

impl Scope {
    pub fn covers(&self, job: &Job) -> bool {
        let has_pool = |pools: &Vec<Arc<str>>| pools.iter().any(|it| **it == job.pool);
        *self.caller == job.caller || self.pools.as_ref().is_none_or(has_pool)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum StateFilter {
    Is(JobState),
    HasUnknownItems,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub state: Option<StateFilter>,
    pub pool: Option<String>,
    pub caller: Option<String>,
    pub before: Option<JobId>,
    /// The first eight digits of the id.
    pub id_start: Option<u32>,
}

impl Store {
    /// Newest first.
    pub async fn search(&self, scope: &Scope, filter: &Filter, limit: usize) -> Result<Vec<Job>> {
        let (conditions, names) = conditions(scope, filter);
        let sql = Job::select(&format!(
            "{conditions} seq >= ? AND seq < ? ORDER BY seq DESC LIMIT ?"
        ));
        let ends = "SELECT COALESCE((SELECT MIN(seq) FROM jobs), 0), COALESCE((SELECT MAX(seq) FROM jobs), 0)";
        let (oldest, newest): (i64, i64) = self.read().sql(ends).one().await?;
        let mut end = filter.before.map_or(i64::MAX, |id| id.seq).min(newest + 1);
        let mut found = Vec::new();
        while end > oldest && found.len() < limit {
            let query = names
                .iter()
                .fold(self.read().sql(&sql), |query, &name| query.bind(name));
            let query = query
                .bind(end - STRETCH)
                .bind(end)
                .bind((limit - found.len()) as i64);
            found.extend(query.all().await?);
            end -= STRETCH;
        }
        Ok(found)
    }
}

/// Conditions that each end in `AND`, and the names that they take.
fn conditions<'a>(scope: &'a Scope, filter: &'a Filter) -> (String, Vec<&'a str>) {
    let (mut conditions, mut names) = (Vec::new(), Vec::new());
    if let Some(pools) = &scope.pools {
        conditions.push(format!(
            "(caller = ?{})",
            " OR pool = ?".repeat(pools.len())
        ));
        names.extend([&scope.caller].into_iter().chain(pools).map(|name| &**name));
    }
    for (column, name) in [("pool", &filter.pool), ("caller", &filter.caller)] {
        if let Some(name) = name {
            conditions.push(format!("{column} = ?"));
            names.push(name);
        }
    }
    conditions.extend(filter.state.map(is_in_state));
    if let Some(start) = filter.id_start {
        let least = (u64::from(start) << 32).cast_signed();
        conditions.push(format!(
            "nonce BETWEEN {least} AND {}",
            least + i64::from(u32::MAX)
        ));
    }
    (
        conditions.iter().map(|it| format!("{it} AND ")).collect(),
        names,
    )
}

/// [`Job::state`] in SQL.
fn is_in_state(filter: StateFilter) -> String {
    let StateFilter::Is(state) = filter else {
        return "unknown > 0".into();
    };
    let ended = "succeeded + failed + unknown + skipped";
    let was_cut_short = format!("halt = 'cancelled' AND {ended} < total");
    match state {
        JobState::Waiting => format!("finished IS NULL AND sending + {ended} = 0"),
        JobState::Running => format!("finished IS NULL AND sending + {ended} > 0"),
        JobState::Succeeded => "phase = 'finished' AND succeeded = total".into(),
        JobState::Cancelled => format!("phase = 'finished' AND {was_cut_short}"),
        JobState::Failed => {
            format!("phase = 'finished' AND succeeded < total AND NOT ({was_cut_short})")
        }
    }
}
