//! Callers. Their calls create rows, so that a lost or repeated write shows in the count.

use std::ops::Range;
use std::time::Duration;

use dvgate::simulator::LATENCY_HEADER;
use futures_util::future::join_all;
use reqwest::{Client, StatusCode};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

/// A caller that is still being throttled after this long gives up.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Shape {
    /// Each sends its next call when the last is answered.
    Workers(usize),
    /// Independent arrivals, so many a second.
    Poisson(f64),
    /// The only shape whose calls are not sent again after a 429.
    Waves { size: usize, every: f64 },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Interactive,
    Bulk,
    /// Another program, which calls the service directly as the first user.
    Rival,
}

#[derive(Clone, Copy)]
pub enum Call {
    /// A create that tells the simulator what it costs, in a header that keeps it from being merged.
    TimedCreate,
    Create,
    /// A create with a ticket, which is polled until it has ended.
    Ticket,
    Read,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub call: Call,
    pub shape: Shape,
    pub role: Role,
    /// The seconds that a call takes the service...
    pub work: f64,
    /// ...and, one time in ten, how many times longer.
    pub outlier: f64,
    /// Seconds into the run.
    pub from: f64,
}

impl Load {
    pub fn new(shape: Shape, work: f64) -> Self {
        Self {
            call: Call::TimedCreate,
            shape,
            role: Role::Interactive,
            work,
            outlier: 1.0,
            from: 0.0,
        }
    }
}

/// One call, its retries included. Times are seconds into the run.
pub struct Sample {
    pub role: Role,
    pub work: f64,
    pub began: f64,
    pub ended: f64,
    pub succeeded: bool,
    /// Answers other than success that the caller saw.
    pub errors: usize,
}

#[derive(Clone)]
pub struct Caller {
    pub client: Client,
    pub base: String,
    pub token: String,
    pub origin: Instant,
    /// A contact that exists.
    pub row: Uuid,
    pub load: Load,
}

impl Caller {
    /// Starts calls during `span`, and waits for all of them.
    pub async fn run(self, span: Range<f64>) -> Vec<Sample> {
        let (mut at, end) = (span.start.max(self.load.from), span.end);
        let mut random = fastrand::Rng::with_seed(at.to_bits());
        let mut tasks = Vec::new();
        while at < end {
            sleep_until(self.origin + Duration::from_secs_f64(at)).await;
            let (count, until, pause) = match self.load.shape {
                Shape::Workers(count) => (count, end, f64::INFINITY),
                Shape::Poisson(rate) => (1, at, -(1.0 - random.f64()).ln() / rate),
                Shape::Waves { size, every } => (size, at, every),
            };
            tasks.extend((0..count).map(|_| tokio::spawn(self.clone().work(until, random.fork()))));
            at += pause;
        }
        join_all(tasks)
            .await
            .into_iter()
            .flat_map(|samples| samples.expect("a caller panicked"))
            .collect()
    }

    fn now(&self) -> f64 {
        self.origin.elapsed().as_secs_f64()
    }

    /// Makes one call, and more until `until`.
    async fn work(self, until: f64, mut random: fastrand::Rng) -> Vec<Sample> {
        let mut samples = Vec::new();
        while samples.is_empty() || self.now() < until {
            let factor = if random.u8(..10) == 0 {
                self.load.outlier
            } else {
                1.0
            };
            samples.push(self.call(self.load.work * factor).await);
        }
        samples
    }

    async fn call(&self, work: f64) -> Sample {
        let began = self.now();
        let retries = !matches!(self.load.shape, Shape::Waves { .. });
        let mut errors = 0;
        let succeeded = loop {
            let Err(retry_after) = self.attempt(work).await else {
                break true;
            };
            errors += 1;
            match retry_after {
                Some(pause) if retries && self.now() - began < PATIENCE.as_secs_f64() => {
                    sleep(pause).await
                }
                _ => break false,
            }
        };
        Sample {
            role: self.load.role,
            work,
            began,
            ended: self.now(),
            succeeded,
            errors,
        }
    }

    /// A 429 fails with its `Retry-After`.
    async fn attempt(&self, work: f64) -> Result<(), Option<Duration>> {
        let root = format!("{}/api/data/v9.2", self.base);
        let create = || {
            let request = self.client.post(format!("{root}/accounts"));
            request.json(&serde_json::json!({ "name": "Contoso" }))
        };
        let request = match self.load.call {
            Call::TimedCreate => create().header(LATENCY_HEADER, format!("{:.0}ms", work * 1e3)),
            Call::Create => create(),
            Call::Ticket => create().header("dvgate-async", "true"),
            Call::Read => self.client.get(format!("{root}/contacts({})", self.row)),
        };
        let mut request = request.bearer_auth(&self.token);
        if self.load.role == Role::Bulk {
            request = request.header("dvgate-priority", "bulk");
        }
        let mut answer = request.send().await.map_err(|_| None)?;
        while answer.status() == StatusCode::ACCEPTED {
            let ticket = answer.headers().get("location").ok_or(None)?;
            let poll = self.client.get(ticket.to_str().map_err(|_| None)?);
            sleep(POLL).await;
            answer = poll.send().await.map_err(|_| None)?;
        }
        let status = answer.status();
        let retry_after = answer
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok()?.parse().ok());
        answer.bytes().await.map_err(|_| None)?;
        match status {
            StatusCode::TOO_MANY_REQUESTS => Err(retry_after.map(Duration::from_secs)),
            _ => status.is_success().then_some(()).ok_or(None),
        }
    }
}
