//! What is wrong with the gateway as a whole.

use serde::Serialize;

use super::diagnosis::Level;
use super::watched::{Readiness, Watched};
use crate::jobs::Backlog;

#[derive(Serialize)]
pub struct Warning {
    pub level: Level,
    text: String,
}

pub fn all(watched: &Watched, backlogs: &[Backlog]) -> Vec<Warning> {
    let fixed = [
        (
            watched.readiness() == Readiness::Draining,
            Level::Busy,
            "Draining: accepted calls are finishing, and no new ones are taken.",
        ),
        (
            !watched.reloads.last_succeeded(),
            Level::Trouble,
            "The last reload failed, so older settings are in force. The log says why.",
        ),
        (
            !watched.jobs.store().is_reachable(),
            Level::Trouble,
            "The job store is out of reach. New jobs are refused, and accepted ones wait.",
        ),
    ];
    let fixed = fixed
        .into_iter()
        .filter(|&(holds, ..)| holds)
        .map(|(_, level, text)| (level, text.into()));
    let stranded = backlogs
        .iter()
        .filter(|it| watched.pools.get(&it.pool).is_none());
    let stranded = stranded.map(|Backlog { pool, jobs, .. }| {
        let text = format!("The pool {pool} has left the file, with jobs unfinished: {jobs}. Put it back, or cancel them.");
        (Level::Trouble, text)
    });
    let config = watched.front.config();
    let expiring = config.expiries().filter_map(|it| {
        let level = if it.is_past() {
            Level::Trouble
        } else {
            Level::Busy
        };
        Some((level, it.warning()?))
    });
    let all = fixed.chain(stranded).chain(expiring);
    all.map(|(level, text)| Warning { level, text }).collect()
}
