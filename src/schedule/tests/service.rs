//! A model of the service's limits: exact logs, and a lock-out after each 429.

use std::collections::VecDeque;
use std::time::Duration;

use crate::schedule::{Cause, Feedback, Throttle};

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub concurrency: u32,
    pub requests: u64,
    pub execution: f64,
    pub window: f64,
    /// Seconds charged for each second that a call takes.
    pub charge: f64,
    /// Whether a call is charged as it arrives, and not when it ends.
    pub charge_up_front: bool,
    pub headers: Headers,
    /// Each web server has its own counters.
    pub servers: usize,
    /// The headers describe the counters as they were this many seconds ago.
    pub header_lag: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Headers {
    True,
    Constant,
    /// Always those of an unspent budget of the usual size.
    AlwaysFull,
    /// The count of requests falls by one for every 400.
    Sluggish,
    Absent,
}

/// One user on one web server.
#[derive(Default)]
pub struct Counters {
    pub running: u32,
    arrivals: VecDeque<f64>,
    charges: VecDeque<(f64, f64)>,
    charged: f64,
    lock: Option<(f64, Cause)>,
    /// The requests and the time that were used, from each moment on.
    history: VecDeque<(f64, u64, f64)>,
}

impl Counters {
    pub fn admit(&mut self, now: f64, rules: &Rules, work: f64) -> Result<(), Throttle> {
        self.forget(now, rules);
        self.lock = self
            .lock
            .filter(|&(until, _)| now < until)
            .or_else(|| self.breach(now, rules));
        if let Some((until, cause)) = self.lock {
            return Err(Throttle {
                cause,
                retry_after: Duration::from_secs_f64((until - now).ceil()),
            });
        }
        self.running += 1;
        self.arrivals.push_back(now);
        if rules.charge_up_front {
            self.charge(now, work * rules.charge);
        }
        Ok(())
    }

    pub fn finish(&mut self, now: f64, rules: &Rules, work: f64) -> Feedback {
        self.forget(now, rules);
        self.running -= 1;
        if !rules.charge_up_front {
            self.charge(now, work * rules.charge);
        }
        let (used, charged) = self.reported(now, rules.header_lag);
        let time = (rules.execution - charged).max(0.0);
        let (requests, time) = match rules.headers {
            Headers::True => (rules.requests - used, time),
            Headers::Sluggish => (rules.requests - 1 - used / 400, time),
            Headers::Constant => (42, 1.0),
            Headers::AlwaysFull => (5999, 1200.0),
            Headers::Absent => return Feedback::default(),
        };
        Feedback {
            remaining_requests: Some(requests),
            remaining_execution: Some(Duration::from_millis((time * 100.0) as u64 * 10)),
            ..Feedback::default()
        }
    }

    fn reported(&mut self, now: f64, lag: f64) -> (u64, f64) {
        let history = &mut self.history;
        history.push_back((now, self.arrivals.len() as u64, self.charged));
        while history.get(1).is_some_and(|&(at, ..)| at <= now - lag) {
            history.pop_front();
        }
        (history[0].1, history[0].2)
    }

    fn charge(&mut self, now: f64, amount: f64) {
        self.charges.push_back((now, amount));
        self.charged += amount;
    }

    fn forget(&mut self, now: f64, rules: &Rules) {
        let horizon = now - rules.window;
        while self.arrivals.pop_front_if(|at| *at <= horizon).is_some() {}
        while let Some((_, amount)) = self.charges.pop_front_if(|(at, _)| *at <= horizon) {
            self.charged -= amount;
        }
    }

    fn breach(&self, now: f64, rules: &Rules) -> Option<(f64, Cause)> {
        let window = Some(Duration::from_secs_f64(rules.window));
        let (oldest, cause) = if self.running >= rules.concurrency {
            return Some((
                now + 1.0,
                Cause::Concurrency {
                    limit: Some(rules.concurrency),
                },
            ));
        } else if self.arrivals.len() as u64 >= rules.requests {
            (
                self.arrivals[0],
                Cause::Requests {
                    limit: Some(rules.requests),
                    window,
                },
            )
        } else if self.charged >= rules.execution {
            let limit = Some(Duration::from_secs_f64(rules.execution));
            (self.charges[0].0, Cause::ExecutionTime { limit, window })
        } else {
            return None;
        };
        Some((now + (oldest + rules.window - now).ceil(), cause))
    }
}
