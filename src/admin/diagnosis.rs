//! What keeps a pool from doing its work, and whether another application user would help, in plain words.

use serde::Serialize;

use super::history::Point;
use crate::config::PoolKind;
use crate::jobs::Backlog;
use crate::pool::{CredentialState, PoolStatus};
use crate::schedule::{Constraint, Priority};

/// Under a steady load the queue empties now and then. Looking back keeps the words still.
const BINDING_STEPS: usize = 5;
const ENVIRONMENT_STEPS: usize = 30;
const REFUSAL_STEPS: usize = 10;
/// Calls that are in flight for this many seconds, while none is answered, look slow, and then stuck.
const SLOW_STEPS: usize = 10;
const STUCK_STEPS: usize = 30;
/// A job that is younger than this has hardly waited.
const YOUNG_MILLIS: i64 = 2000;

#[derive(Serialize)]
pub struct Diagnosis {
    pub level: Level,
    limit: Option<&'static str>,
    another_user_would_help: bool,
    headline: String,
    advice: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Clear,
    Busy,
    Trouble,
}

impl Diagnosis {
    pub fn of(pool: &PoolStatus, history: &[Point], jobs: &Backlog) -> Self {
        if pool.config.paused {
            let advice =
                "Direct calls are refused and jobs wait, until `paused` is taken out of the file.";
            return Self::without_remedy(Level::Busy, "paused", "Paused", advice);
        }
        let mut verdict =
            Self::failing(pool, history).unwrap_or_else(|| Self::working(pool, history));
        if verdict.level == Level::Clear
            && jobs.jobs > jobs.sending
            && jobs.oldest_millis > YOUNG_MILLIS
        {
            let advice = format!(
                "{} unfinished. `dvgate jobs show` tells what each waits for.",
                jobs.jobs
            );
            verdict = Self::without_remedy(Level::Busy, "jobs", "Jobs wait in the store", &advice);
        }
        let all = pool.credentials.len();
        let part = |state| Some(pool.in_state(state).count()).filter(|it| (1..all).contains(it));
        if let Some(benched) = part(CredentialState::Benched) {
            let level = if 2 * benched >= all {
                Level::Trouble
            } else {
                Level::Busy
            };
            verdict.add(
                level,
                &format!("{benched} of {all} credentials {} benched.", are(benched)),
            );
        }
        if let Some(out) = part(CredentialState::Out) {
            verdict.add(
                Level::Trouble,
                &format!(
                    "{out} of {all} credentials {} out: mend that first.",
                    are(out)
                ),
            );
        }
        if jobs.held > 0 {
            verdict.add(
                Level::Trouble,
                &format!("The configuration holds {} of its jobs back.", jobs.held),
            );
        }
        let recent = history.iter().rev().take(REFUSAL_STEPS);
        if let refusals @ 1.. = recent.map(|point| point.refusals).sum::<u64>() {
            verdict.add(
                Level::Trouble,
                &format!("Calls refused in the last {REFUSAL_STEPS} s: {refusals}."),
            );
        }
        verdict
    }

    fn add(&mut self, level: Level, sentence: &str) {
        if self.level == Level::Clear {
            self.headline = "The pool needs attention".into();
        }
        self.level = self.level.max(level);
        self.advice = format!("{} {sentence}", self.advice);
    }

    /// The faults that stop a pool whatever its limits are.
    fn failing(pool: &PoolStatus, history: &[Point]) -> Option<Self> {
        let trouble = |limit, headline: &str, advice| {
            Some(Self::without_remedy(
                Level::Trouble,
                limit,
                headline,
                advice,
            ))
        };
        if pool.in_state(CredentialState::Out).count() == pool.credentials.len() {
            return trouble(
                Constraint::Token.as_str(),
                "No credential can sign in",
                "Calls are refused. Mend the cause below; a credential returns by itself.",
            );
        }
        if let Some(symptom) = pool.symptom {
            let headline = symptom.to_string().replacen('t', "T", 1);
            let advice = "Calls fail. Queued writes go one at a time, with growing pauses, until one is answered.";
            return trouble("upstream", &headline, advice);
        }
        let newest = history.iter().rev();
        let silent = newest
            .clone()
            .take_while(|it| it.in_flight > 0 && it.upstream_ms.is_none());
        if let seconds @ SLOW_STEPS.. = silent.count() {
            let level = if seconds < STUCK_STEPS {
                Level::Busy
            } else {
                Level::Trouble
            };
            let advice = format!(
                "No call in flight has been answered for {seconds} s. They are slow, or the upstream hangs."
            );
            return Some(Self::without_remedy(
                level,
                "upstream",
                "The upstream does not answer",
                &advice,
            ));
        }
        newest
            .take(ENVIRONMENT_STEPS)
            .find(|point| point.environment_throttled)?;
        trouble(
            "environment",
            "The upstream is throttling more than one user",
            "Its 429s are about the environment or a feature, so another user would not help. Send less.",
        )
    }

    fn working(pool: &PoolStatus, history: &[Point]) -> Self {
        let count = |state| pool.in_state(state).count();
        let limit = match (
            count(CredentialState::Ready),
            count(CredentialState::Benched),
        ) {
            (0, 0) => Some(Constraint::Token),
            (0, _) => Some(Constraint::Bench),
            (_, benched) => lately_binding(pool, history)
                .or_else(|| spent_budget(pool))
                .or((benched > 0).then_some(Constraint::Bench)),
        };
        limit.map_or_else(|| Self::clear(pool), |it| Self::bound(pool, it))
    }

    /// For what another user would not cure.
    fn without_remedy(level: Level, limit: &'static str, headline: &str, advice: &str) -> Self {
        Self {
            level,
            limit: Some(limit),
            another_user_would_help: false,
            headline: headline.into(),
            advice: advice.into(),
        }
    }

    fn clear(pool: &PoolStatus) -> Self {
        let advice = match pool.config.kind {
            PoolKind::Dataverse => {
                "Nothing waits in the queue, so another user would not help now."
            }
            PoolKind::Http => "Nothing waits in the queue.",
        };
        Self {
            level: Level::Clear,
            limit: None,
            another_user_would_help: false,
            headline: "No limit binds".into(),
            advice: advice.into(),
        }
    }

    fn bound(pool: &PoolStatus, limit: Constraint) -> Self {
        use Constraint::{Bench, Database, Execution, Requests, Slots, Token};
        let config = &pool.config;
        let headline = match limit {
            Token => "Waiting for a token",
            Bench => "Benched after a 429",
            Slots => "Concurrency is the limit",
            Requests => "The request budget is the limit",
            Execution => "Execution time is the limit",
            Database => "The database is the limit",
        };
        let users = pool.credentials.len() - pool.in_state(CredentialState::Out).count();
        let gain = (100.0 / users as f64).round().max(1.0);
        let helps = format!("Another user would help: about {gain}% more");
        // A budget binds long before its bar is full, which needs explaining.
        let paced = match Priority::ALL.map(|priority| pool.waiting[priority]) {
            [0, bulk] if bulk > 0 => {
                "Bulk work is paced to last the window and leave room for people."
            }
            _ => "Calls are paced to last the window.",
        };
        let advice = match (config.kind, limit) {
            (_, Token) => "Calls go on once the token endpoint answers.".into(),
            (PoolKind::Http, Bench) => "Calls go on when its Retry-After has passed.".into(),
            (PoolKind::Http, Slots) => format!(
                "This pool sends {} at a time. Raise that only if the upstream can take more.",
                config.concurrency
            ),
            (PoolKind::Http, _) => "Raise the budget only if the upstream allows more.".into(),
            (_, Bench) => "Another user would help: it would carry the calls meanwhile. \
                Check whether another program signs in as these users."
                .into(),
            (_, Database) => {
                "More bulk calls at once would only make people wait, so they are held \
                back. All users share the database: another user would not help."
                    .into()
            }
            (_, Slots) => format!("{helps} calls at once, if the environment keeps its speed."),
            (_, Requests) if !config.merge => {
                format!("{paced} {helps} requests. So would `merge = true`.")
            }
            (_, Requests) => format!(
                "{paced} {helps} requests. So would more calls at once, if they are small enough to be merged."
            ),
            (_, Execution) => format!("{paced} {helps} time. So would lighter queries."),
        };
        Self {
            level: match limit {
                Token | Bench if pool.slots() == 0 => Level::Trouble,
                _ => Level::Busy,
            },
            limit: Some(limit.as_str()),
            another_user_would_help: config.kind == PoolKind::Dataverse
                && !matches!(limit, Token | Database),
            headline: headline.into(),
            advice,
        }
    }
}

fn are(count: usize) -> &'static str {
    if count == 1 { "is" } else { "are" }
}

/// A call that cannot make it is refused at once, so a budget can be spent while nothing waits.
fn spent_budget(pool: &PoolStatus) -> Option<Constraint> {
    let is_budget = |it: &Constraint| matches!(it, Constraint::Requests | Constraint::Execution);
    let ready = pool.in_state(CredentialState::Ready);
    let limits: Option<Vec<_>> = ready
        .map(|it| it.load.constraint.filter(is_budget))
        .collect();
    limits?.first().copied()
}

/// The commonest of the last few, and the newest among equals.
fn lately_binding(pool: &PoolStatus, history: &[Point]) -> Option<Constraint> {
    // Jobs wait in the store, so they can fill every slot and leave the queue empty.
    let full = pool.in_flight() >= pool.slots();
    let now = pool.binding.or(full.then_some(Constraint::Slots));
    let recent = &history[history.len().saturating_sub(BINDING_STEPS)..];
    // Whatever waited for a token has one by now: some credential is ready.
    let earlier = recent.iter().filter_map(|point| point.binding);
    let earlier = earlier.filter(|&limit| limit != Constraint::Token);
    let seen = earlier.chain(now);
    let times = |limit: &Constraint| seen.clone().filter(|other| other == limit).count();
    seen.clone().max_by_key(times)
}
