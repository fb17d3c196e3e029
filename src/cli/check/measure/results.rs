//! What was measured, and the settings that follow from it.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::config::PoolConfig;
use crate::dataverse::USUAL_REQUESTS;

/// `None` is unknown. It holds no name, address or row, so that users can share it.
#[derive(Debug, Default, Serialize)]
pub struct Measurements {
    pub latency_ms: Option<u64>,
    pub dop_hint: Option<u32>,
    /// Of one budget.
    pub request_limit: Option<u64>,
    pub budgets: Option<u32>,
    pub header_lag_seconds: Option<f64>,
    pub same_in_batch: Option<bool>,
    pub next_link_shared: Option<bool>,
    pub requests_sent: u64,
    pub advice: Vec<String>,
}

impl Measurements {
    pub(super) fn with_advice(mut self, pool: &PoolConfig) -> Self {
        let budgets = self.budgets.map(u64::from);
        let total = self
            .request_limit
            .zip(budgets)
            .map(|(one, count)| one * count);
        match (pool.requests.map(u64::from), total) {
            (Some(cap), Some(total)) if cap < total - total / 10 => self.advice.push(format!(
                "remove `requests`, unless you mean it: it holds each user to {cap} of {total}"
            )),
            (None, None) if self.request_limit.is_none() && self.requests_sent > 0 => {
                self.advice.push(format!(
                    "set `requests` if you know the limit; without a header, {USUAL_REQUESTS} is assumed"
                ));
            }
            _ => {}
        }
        if self.same_in_batch == Some(false) {
            let advice = "set `merge = false`: a read answers differently inside a batch";
            self.advice.push(advice.into());
        }
        if self.next_link_shared == Some(false) {
            let advice = "give callers that follow next links a pool of one user";
            self.advice.push(advice.into());
        }
        self
    }
}

impl Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let yes_or_no = |it: bool| if it { "yes" } else { "no" }.to_owned();
        let rows = [
            (
                "Latency of a small read",
                self.latency_ms.map(|it| format!("{it} ms")),
            ),
            (
                "Parallelism hint (x-ms-dop-hint)",
                self.dop_hint.map(|it| it.to_string()),
            ),
            ("Request limit", self.request_limit.map(|it| it.to_string())),
            (
                "Budgets for each user",
                self.budgets.map(|it| it.to_string()),
            ),
            (
                "Header lag",
                self.header_lag_seconds.map(|it| format!("{it:.1} s")),
            ),
            (
                "A read answers the same in a batch",
                self.same_in_batch.map(yes_or_no),
            ),
            (
                "Another user can follow a next link",
                self.next_link_shared.map(yes_or_no),
            ),
            ("Requests sent", Some(self.requests_sent.to_string())),
        ];
        for (question, answer) in rows {
            writeln!(
                f,
                "  {question:<37}{}",
                answer.as_deref().unwrap_or("unknown")
            )?;
        }
        if self.advice.is_empty() {
            return writeln!(f, "  No change of settings is advised.");
        }
        (self.advice.iter()).try_for_each(|it| writeln!(f, "  Advice: {it}."))
    }
}
