//! Sends the reads of a measurement, and refuses any beyond a tenth of one budget.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Response, StatusCode, request};

use super::budget_header::Reading;
use crate::cli::check::probe::{self, User};
use crate::config::PoolConfig;
use crate::dataverse::{Remaining, USUAL_REQUESTS};
use crate::pool::Upstream;

/// The documented execution time of a window.
const USUAL_EXECUTION: Duration = Duration::from_secs(1200);

pub struct Reader<'a> {
    pub upstream: Upstream,
    /// The user whose budget is measured.
    pub subject: &'a User,
    began: Instant,
    sent: Cell<u64>,
    requests_left: Cell<u64>,
    time_left: Cell<Duration>,
    readings: RefCell<Vec<Reading>>,
}

impl<'a> Reader<'a> {
    pub fn new(pool: &Arc<PoolConfig>, subject: &'a User, users: usize) -> Self {
        let requests = [pool.requests, subject.remaining.requests];
        let requests = requests.into_iter().flatten().min();
        let tenth = requests.map_or(USUAL_REQUESTS, u64::from) / 10;
        let time = [pool.execution, subject.remaining.execution];
        let time = time.into_iter().flatten().min().unwrap_or(USUAL_EXECUTION);
        // The check of the credentials counts too.
        let spent = probe::READS * users as u64 + 1;
        Self {
            upstream: Upstream::new(pool.clone()),
            subject,
            began: Instant::now(),
            sent: Cell::new(0),
            requests_left: Cell::new(tenth.saturating_sub(spent)),
            // Less than a tenth, because the reads in flight are not charged yet.
            time_left: Cell::new(time / 12),
            readings: RefCell::default(),
        }
    }

    pub fn sent(&self) -> u64 {
        self.sent.get()
    }

    pub fn requests_left(&self) -> u64 {
        self.requests_left.get()
    }

    pub fn time_left(&self) -> Duration {
        self.time_left.get()
    }

    pub fn readings_so_far(&self) -> usize {
        self.readings.borrow().len()
    }

    /// One for each of the subject's requests, in the order of their answers.
    pub fn into_readings(self) -> Vec<Reading> {
        self.readings.into_inner()
    }

    /// Reads a resource as the subject.
    pub async fn get(&self, resource: &str) -> Option<(Response<Bytes>, Duration)> {
        let request = self.upstream.own_request(resource);
        self.send(self.subject, request, Bytes::new()).await
    }

    /// The answer and its latency. `None` if the allowance is spent, or the outcome says nothing
    /// about the request itself. A 429 or a lost answer ends the measurement.
    pub async fn send(
        &self,
        user: &User,
        request: request::Builder,
        body: Bytes,
    ) -> Option<(Response<Bytes>, Duration)> {
        if self.time_left().is_zero() {
            return None;
        }
        self.requests_left.set(self.requests_left().checked_sub(1)?);
        self.sent.update(|sent| sent + 1);
        let asked = self.upstream.ask(request, body, &user.authorization).await;
        let served = |it: &(Response<Bytes>, _)| it.0.status() != StatusCode::TOO_MANY_REQUESTS;
        let Some((answer, latency)) = asked.ok().filter(served) else {
            self.requests_left.set(0);
            return None;
        };
        self.time_left.update(|left| left.saturating_sub(latency));
        if user.id == self.subject.id {
            self.readings.borrow_mut().push(Reading {
                at: self.began.elapsed().as_secs_f64(),
                remaining: Remaining::read(answer.headers()).requests,
            });
        }
        (!answer.status().is_server_error()).then_some((answer, latency))
    }
}
