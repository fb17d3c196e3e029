//! What a run in virtual time is made of.

use std::time::Duration;

use super::database::DatabaseRules;
use super::service::{Headers, Rules};
use crate::schedule::{Discipline, Limits, Priority, Settings, Share};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub users: usize,
    /// Further users, whom only other programs have.
    pub outsiders: usize,
    pub rules: Rules,
    pub database: DatabaseRules,
    pub settings: Settings,
    /// One scheduler for each, all in front of the same users.
    pub gateways: Vec<Share>,
    pub loads: Vec<Load>,
    /// Calls start during this many windows.
    pub windows: f64,
    /// The most that the way to the service, or back, can take.
    pub jitter: f64,
    /// More of it at the start, which fades within a second.
    pub cold_start: f64,
    pub stall: Option<Stall>,
}

/// The gateway's machine stands still. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub at: f64,
    pub length: f64,
    /// The service runs on the same machine, and charges its calls for the stall.
    pub service_too: bool,
}

impl Scenario {
    /// Five users with 600 requests and 24 s of execution in 6 s.
    pub fn scaled() -> Self {
        Self::new(600, 6.0)
    }

    /// Five users with the service's real limits.
    pub fn real() -> Self {
        Self::new(6000, 300.0)
    }

    pub fn new(requests: u64, window: f64) -> Self {
        Self {
            users: 5,
            outsiders: 0,
            rules: Rules {
                concurrency: 52,
                requests,
                execution: 4.0 * window,
                window,
                charge: 1.0,
                charge_up_front: false,
                headers: Headers::True,
                servers: 1,
                header_lag: 0.0,
            },
            database: DatabaseRules::default(),
            settings: Settings {
                bulk_window: true,
                longest_batch: Some(Duration::from_secs(1)),
                ..settings(52, Some(requests), window)
            },
            gateways: vec![Share::WHOLE],
            loads: Vec::new(),
            windows: 3.0,
            jitter: 0.002,
            cold_start: 0.0,
            stall: None,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn load(mut self, load: Load) -> Self {
        self.loads.push(load);
        self
    }

    /// The most calls a second that the request budgets allow.
    pub fn ceiling(&self) -> f64 {
        self.users as f64 * self.rules.requests as f64 / self.rules.window
    }
}

pub fn settings(concurrency: u32, requests: Option<u64>, window: f64) -> Settings {
    Settings {
        limits: Limits {
            concurrency,
            requests,
            usual_requests: None,
            window: Duration::from_secs_f64(window),
            execution: None,
        },
        max_in_flight: None,
        max_queue: 10_000,
        discipline: Discipline::EvenShares,
        bulk_window: false,
        longest_batch: None,
    }
}

/// One caller's traffic.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub shape: Shape,
    pub route: Route,
    pub priority: Priority,
    pub unmarked: bool,
    pub mergeable: bool,
    /// The operations of a call, which queue for the database one after another.
    pub parts: u32,
    /// How long an operation takes the database...
    pub work: f64,
    /// ...and, one time in ten, how many times longer.
    pub outlier: f64,
    /// The part by which calls differ from `work`, either way.
    pub spread: f64,
    /// In windows. At `until`, the calls that still wait are dropped.
    pub from: f64,
    pub until: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Each sends its next call when the last is answered.
    Workers(usize),
    /// Independent arrivals, so many a second.
    Poisson(f64),
    Waves {
        size: usize,
        every: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Gateway(usize),
    /// Another program that calls the service as this user.
    Direct(usize),
}

impl Load {
    pub fn new(shape: Shape, work: f64) -> Self {
        Self {
            shape,
            route: Route::Gateway(0),
            priority: Priority::Interactive,
            unmarked: false,
            mergeable: false,
            parts: 1,
            work,
            outlier: 1.0,
            spread: 0.0,
            from: 0.0,
            until: f64::INFINITY,
        }
    }

    pub fn bulk(self) -> Self {
        Self {
            priority: Priority::Bulk,
            ..self
        }
    }

    pub fn unmarked(self) -> Self {
        Self {
            unmarked: true,
            ..self
        }
    }

    pub fn mergeable(self) -> Self {
        Self {
            mergeable: true,
            ..self
        }
    }

    pub fn during(self, from: f64, until: f64) -> Self {
        Self {
            from,
            until,
            ..self
        }
    }

    pub fn via(self, route: Route) -> Self {
        Self { route, ..self }
    }

    pub fn uneven(self, outlier: f64) -> Self {
        Self { outlier, ..self }
    }
}
