//! What credentials can spend each second.

use super::clock::Seconds;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Supply {
    /// Requests at the limits' own rate, and at the fastest rate that does not run out.
    pub steady_requests: f64,
    pub requests: f64,
    /// The same for seconds of latency, which is the mean number of requests in flight.
    pub execution: f64,
    /// The seconds of latency that the budgets hold, and how many of them are spent.
    pub execution_limit: f64,
    pub execution_used: f64,
    pub interactive_latency: Seconds,
}

impl Supply {
    pub fn and(self, other: Self) -> Self {
        Self {
            steady_requests: self.steady_requests + other.steady_requests,
            requests: self.requests + other.requests,
            execution: self.execution + other.execution,
            execution_limit: self.execution_limit + other.execution_limit,
            execution_used: self.execution_used + other.execution_used,
            interactive_latency: self.interactive_latency.max(other.interactive_latency),
        }
    }
}
