//! The three service protection limits, per user and web server. Time is an argument.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use super::{
    message::{Error, Reply, whole_seconds},
    settings::{Lockout, Settings},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Concurrency,
    Requests,
    Execution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub limit: Limit,
    pub retry_after: Duration,
}

impl Refusal {
    pub fn reply(self, settings: &Settings) -> Reply {
        let window = settings.window.as_secs_f64();
        let (code, message) = match self.limit {
            Limit::Concurrency => (
                "0x80072326",
                format!(
                    "Number of concurrent requests exceeded the limit of {}.",
                    settings.concurrency
                ),
            ),
            Limit::Requests => (
                "0x80072322",
                format!(
                    "Number of requests exceeded the limit of {} over time window of {window} seconds.",
                    settings.requests
                ),
            ),
            Limit::Execution => (
                "0x80072321",
                format!(
                    "Combined execution time of incoming requests exceeded limit of {} milliseconds \
                     over time window of {window} seconds. Decrease number of concurrent requests or \
                     reduce the duration of requests and try again later.",
                    grouped(settings.execution.as_millis())
                ),
            ),
        };
        Reply::from(Error::new(429, code, message))
            .with("retry-after", whole_seconds(self.retry_after))
    }
}

/// What one web server has left for one user.
pub struct Remaining {
    requests: u64,
    execution: Duration,
}

impl Remaining {
    pub fn advertise(&self, reply: Reply) -> Reply {
        let seconds = grouped(self.execution.as_secs().into());
        let hundredths = self.execution.subsec_millis() / 10;
        reply
            .with("x-ms-ratelimit-burst-remaining-xrm-requests", self.requests)
            .with(
                "x-ms-ratelimit-time-remaining-xrm-requests",
                format_args!("{seconds}.{hundredths:02}"),
            )
    }
}

fn grouped(number: u128) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Whose counters a call uses.
#[derive(Clone, Copy)]
pub struct Seat {
    user: usize,
    pub server: u16,
    /// The server whose counters it uses, which is the first if they all count together.
    counters: u16,
}

pub struct Limits {
    users: HashMap<String, usize>,
    meters: HashMap<(usize, u16), Meter>,
    rng: fastrand::Rng,
}

impl Limits {
    pub fn new(seed: u64) -> Self {
        Self {
            users: HashMap::new(),
            meters: HashMap::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn seat(&mut self, user: &str, affinity: Option<u16>, settings: &Settings) -> Seat {
        let servers = ..settings.servers.get();
        let pinned = affinity.filter(|server| servers.contains(server));
        let server = pinned.unwrap_or_else(|| self.rng.u16(servers));
        let counters = if settings.shared_limits { 0 } else { server };
        Seat {
            server,
            ..self.seat_on(user, counters)
        }
    }

    fn seat_on(&mut self, name: &str, server: u16) -> Seat {
        let user = self.users.get(name).copied().unwrap_or_else(|| {
            let next = self.users.len();
            self.users.insert(name.to_owned(), next);
            next
        });
        Seat {
            user,
            server,
            counters: server,
        }
    }

    fn meter(&mut self, seat: Seat) -> &mut Meter {
        self.meters.entry((seat.user, seat.counters)).or_default()
    }

    /// An admitted call holds its slot until [`Self::finish`].
    pub fn admit(&mut self, seat: Seat, settings: &Settings, now: Duration) -> Result<(), Refusal> {
        let meter = self.meter(seat).slide(settings, now);
        let standing = meter.lock_out(settings, now);
        let exceeded = meter.exceeded(settings, now);
        let refusal = standing.or(exceeded);
        if refusal.is_none() || settings.count_refused {
            meter.requests.add(1, now);
        }
        match refusal {
            None => {
                meter.in_flight += 1;
                Ok(())
            }
            Some(refusal) => {
                if standing.is_none() {
                    self.lock(seat, refusal, settings, now);
                }
                Err(refusal)
            }
        }
    }

    pub fn lock(&mut self, seat: Seat, refusal: Refusal, settings: &Settings, now: Duration) {
        let servers = match settings.lockout {
            Lockout::None => return,
            Lockout::Server => seat.counters..seat.counters + 1,
            Lockout::Everywhere => 0..settings.servers.get(),
        };
        let until = now.saturating_add(refusal.retry_after);
        for counters in servers {
            let locked = &mut self.meter(Seat { counters, ..seat }).locked;
            if locked.is_none_or(|(_, earlier)| earlier < until) {
                *locked = Some((refusal.limit, until));
            }
        }
    }

    pub fn charge(&mut self, seat: Seat, execution: Duration, now: Duration) {
        self.meter(seat).execution.add(micros(execution), now);
    }

    pub fn finish(&mut self, seat: Seat) {
        self.meter(seat).in_flight -= 1;
    }

    pub fn out_of_time(
        &mut self,
        seat: Seat,
        settings: &Settings,
        now: Duration,
    ) -> Option<Refusal> {
        let meter = self.meter(seat).slide(settings, now);
        let wait = meter.execution_wait(settings, now)?;
        Some(refusal(Limit::Execution, wait, settings))
    }

    pub fn remaining(&mut self, seat: Seat, settings: &Settings, now: Duration) -> Remaining {
        let meter = self.meter(seat).slide(settings, now);
        let then = now.saturating_sub(settings.header_lag);
        let used = Duration::from_micros(meter.execution.sum_at(then));
        Remaining {
            requests: settings
                .requests
                .saturating_sub(meter.requests.sum_at(then)),
            execution: settings.execution.saturating_sub(used),
        }
    }

    pub fn spend(&mut self, user: &str, requests: u64, execution: Duration, now: Duration) {
        let seat = self.seat_on(user, 0);
        self.meter(seat).requests.add(requests, now);
        self.charge(seat, execution, now);
    }
}

#[derive(Default)]
struct Meter {
    in_flight: u64,
    requests: Window,
    /// In microseconds.
    execution: Window,
    locked: Option<(Limit, Duration)>,
}

impl Meter {
    fn slide(&mut self, settings: &Settings, now: Duration) -> &mut Self {
        if let Some(start) = now.checked_sub(settings.window) {
            self.requests.forget_until(start, settings.header_lag);
            self.execution.forget_until(start, settings.header_lag);
        }
        self
    }

    fn lock_out(&mut self, settings: &Settings, now: Duration) -> Option<Refusal> {
        let (limit, until) = self.locked.as_mut().filter(|(_, until)| *until > now)?;
        *until = until.saturating_add(settings.penalty);
        Some(Refusal {
            limit: *limit,
            retry_after: *until - now,
        })
    }

    fn exceeded(&self, settings: &Settings, now: Duration) -> Option<Refusal> {
        let (limit, wait) = if self.in_flight >= settings.concurrency {
            (Limit::Concurrency, settings.window)
        } else if let Some(wait) = self.requests.wait(settings.requests, settings.window, now) {
            (Limit::Requests, wait)
        } else {
            (Limit::Execution, self.execution_wait(settings, now)?)
        };
        Some(refusal(limit, wait, settings))
    }

    fn execution_wait(&self, settings: &Settings, now: Duration) -> Option<Duration> {
        let budget = micros(settings.execution);
        self.execution.wait(budget, settings.window, now)
    }
}

/// The lock-out lasts as long as the header says, so the wait is rounded up here.
fn refusal(limit: Limit, wait: Duration, settings: &Settings) -> Refusal {
    let rounded = Duration::from_secs(whole_seconds(wait).try_into().unwrap_or(u64::MAX));
    Refusal {
        limit,
        retry_after: settings.retry_after.unwrap_or(rounded),
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// A strict sliding sum.
#[derive(Default)]
struct Window {
    entries: VecDeque<(Duration, u64)>,
    sum: u64,
    /// Entries that have left the window, but which a lagging header still counts.
    lingering: VecDeque<(Duration, u64)>,
}

impl Window {
    /// Up to this many entries are exact. Past it, as under a benchmark's huge budget, those of
    /// one millisecond merge, which bounds the memory.
    const EXACT: usize = 1 << 16;

    fn add(&mut self, amount: u64, now: Duration) {
        let amount = amount.min(u64::MAX - self.sum);
        self.sum += amount;
        let crowded = self.entries.len() >= Self::EXACT;
        match self.entries.back_mut() {
            Some((at, last)) if crowded && at.as_millis() == now.as_millis() => {
                (*at, *last) = (now, *last + amount);
            }
            _ => self.entries.push_back((now, amount)),
        }
    }

    fn forget_until(&mut self, start: Duration, lag: Duration) {
        while let Some(entry) = self.entries.pop_front_if(|(at, _)| *at <= start) {
            self.sum -= entry.1;
            self.lingering.push_back(entry);
        }
        while (self
            .lingering
            .pop_front_if(|(at, _)| at.saturating_add(lag) <= start))
        .is_some()
        {}
    }

    /// The sum as it was at `moment`, which is as long ago as the header lags.
    fn sum_at(&self, moment: Duration) -> u64 {
        let newer = self.entries.iter().rev().take_while(|(at, _)| *at > moment);
        let sum = self.sum - newer.map(|(_, amount)| amount).sum::<u64>();
        let lingering = self.lingering.iter().take_while(|(at, _)| *at <= moment);
        lingering.fold(sum, |sum, (_, amount)| sum.saturating_add(*amount))
    }

    /// How long until the sum is below `budget`, if it is not now.
    fn wait(&self, budget: u64, length: Duration, now: Duration) -> Option<Duration> {
        if self.sum < budget {
            return None;
        }
        let mut sum = self.sum;
        let freeing = self.entries.iter().find(|(_, amount)| {
            sum -= amount;
            sum < budget
        });
        Some(freeing.map_or(length, |(at, _)| {
            at.saturating_add(length).saturating_sub(now)
        }))
    }
}
