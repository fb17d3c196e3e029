//! Which limit binds a pool, and whether another application user would help, in plain words.

use serde::Serialize;

use super::history::Point;
use crate::config::PoolKind;
use crate::pool::{CredentialState, PoolStatus};
use crate::schedule::{Constraint, Priority};

/// Under a steady load the queue empties now and then. Looking back keeps the words still.
const BINDING_STEPS: usize = 5;
const ENVIRONMENT_STEPS: usize = 30;

#[derive(Serialize)]
pub struct Diagnosis {
    level: Level,
    limit: Option<&'static str>,
    another_user_would_help: bool,
    headline: &'static str,
    advice: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Clear,
    Busy,
    Trouble,
}

impl Diagnosis {
    pub fn of(pool: &PoolStatus, history: &[Point]) -> Self {
        let count = |state| pool.in_state(state).count();
        let out = count(CredentialState::Out);
        if out == pool.credentials.len() {
            return Self::trouble(
                Constraint::Token.as_str(),
                "No credential can sign in",
                "Calls are refused. Mend the cause below; a credential returns by itself.",
            );
        }
        let mut recent = history.iter().rev().take(ENVIRONMENT_STEPS);
        if recent.any(|point| point.environment_throttled) {
            return Self::trouble(
                "environment",
                "The upstream is throttling more than one user",
                "Its 429s are about the environment or a feature, so another user would not help. Send less.",
            );
        }
        let limit = match (
            count(CredentialState::Ready),
            count(CredentialState::Benched),
        ) {
            (0, 0) => Some(Constraint::Token),
            (0, _) => Some(Constraint::Bench),
            _ => lately_binding(pool, history),
        };
        let mut verdict = limit.map_or_else(|| Self::clear(pool), |it| Self::bound(pool, it));
        if out > 0 {
            verdict.level = Level::Trouble;
            let (all, verb) = (pool.credentials.len(), if out == 1 { "is" } else { "are" });
            verdict.advice += &format!(" {out} of {all} credentials {verb} out: mend that first.");
        }
        verdict
    }

    fn trouble(limit: &'static str, headline: &'static str, advice: &str) -> Self {
        Self {
            level: Level::Trouble,
            limit: Some(limit),
            another_user_would_help: false,
            headline,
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
            headline: "No limit binds",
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
                Token | Bench => Level::Trouble,
                Slots | Requests | Execution | Database => Level::Busy,
            },
            limit: Some(limit.as_str()),
            another_user_would_help: config.kind == PoolKind::Dataverse
                && !matches!(limit, Token | Database),
            headline,
            advice,
        }
    }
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
