//! The bulk window in front of a database of finite size.

use std::ops::Range;

use super::database::{DatabaseRules, Probe};
use super::outcome::{Outcome, at_least, at_most};
use super::scenario::Shape::{Poisson, Waves, Workers};
use super::scenario::{Load, Route, Scenario};
use crate::schedule::Priority;

const WINDOW: f64 = 300.0;
/// People have the database to themselves until this second.
const START: f64 = 10.0;
const END: f64 = 80.0;
/// More slots than the five users can fill.
const AMPLE: usize = 10_000;

/// People call a database of `slots`, and the budgets are too large to matter.
fn environment(slots: usize) -> Scenario {
    let scenario = Scenario::new(600_000, WINDOW).with(|it| {
        it.rules.charge = 0.05;
        it.windows = END / WINDOW;
        it.database = DatabaseRules {
            slots,
            overhead: 0.04,
            jitter: 0.1,
            ..DatabaseRules::default()
        };
    });
    scenario.load(Load::new(Poisson(10.0), 0.02))
}

fn during(load: Load, seconds: Range<f64>) -> Load {
    load.during(seconds.start / WINDOW, seconds.end / WINDOW)
}

fn split() -> Load {
    let batches = Load {
        parts: 20,
        ..Load::new(Workers(260), 0.04).bulk()
    };
    during(batches, START..f64::INFINITY)
}

/// Their calls cost 20 to 260 ms.
fn callers() -> Load {
    let calls = Load {
        spread: 0.857,
        ..Load::new(Workers(250), 0.14).bulk()
    };
    during(calls, START..f64::INFINITY)
}

/// The scenario with a split, and with many callers.
fn runs(scenario: Scenario) -> impl Iterator<Item = Outcome> {
    let run = move |load| scenario.clone().load(load).run(0);
    [split(), callers()].into_iter().map(run).inspect(|run| {
        assert_eq!((run.throttles, run.refused), (0, 0));
    })
}

impl Outcome {
    /// People's p95 during some seconds, as a multiple of what it was before the load.
    fn slowdown(&self, seconds: Range<f64>) -> f64 {
        let p95 = |it: Range<f64>| self.latency(0, it.start / WINDOW..it.end / WINDOW, 0.95);
        p95(seconds) / p95(0.0..START)
    }

    fn database_use(&self, seconds: Range<f64>) -> f64 {
        self.busy_slots(seconds) / self.scenario.database.slots as f64
    }

    /// The work done, as a part of what is done without a bulk window.
    fn throughput(&self, seconds: Range<f64>) -> f64 {
        let unbridled = (self.scenario.clone()).with(|it| it.settings.bulk_window = false);
        self.busy_slots(seconds.clone()) / unbridled.run(0).busy_slots(seconds)
    }
}

#[test]
fn people_stay_fast_while_bulk_work_fills_the_database() {
    for jitter in [0.1, 0.3] {
        for run in runs(environment(24).with(|it| it.database.jitter = jitter)) {
            at_most(run.slowdown(START..END), 1.5);
            at_least(run.database_use(START..END), 0.85);
        }
    }
}

#[test]
fn without_the_window_they_would_not() {
    for run in runs(environment(24).with(|it| it.settings.bulk_window = false)) {
        at_least(run.slowdown(START..END), 5.0);
    }
}

#[test]
fn a_large_database_is_filled_quickly() {
    for run in runs(environment(150)) {
        at_least(run.database_use(START..START + 15.0), 0.7);
        at_least(run.database_use(START + 15.0..END), 0.85);
        at_most(run.slowdown(START..END), 1.5);
    }
}

#[test]
fn a_database_that_is_not_the_limit_costs_little() {
    for probe in [Probe::Queued(0.01), Probe::Cached, Probe::Refused] {
        for run in runs(environment(AMPLE).with(|it| it.database.probe = probe)) {
            at_least(run.throughput(START..END), 0.9);
        }
    }
}

#[test]
fn people_who_bypass_the_gateway_are_protected_too() {
    let bypassing = |it: &mut Scenario| it.loads[0].route = Route::Direct(0);
    for run in runs(environment(24).with(bypassing)) {
        at_most(run.slowdown(START..END), 1.5);
    }
}

#[test]
fn a_loader_that_nobody_marked_is_held_back_after_a_few_seconds() {
    let loader = Load {
        priority: Priority::Interactive,
        ..callers()
    };
    let run = environment(24).load(loader.unmarked()).run(0);
    at_most(run.slowdown(START + 10.0..END), 1.5);
    at_least(run.database_use(START..END), 0.85);

    let marked_interactive = environment(24).load(loader).run(0);
    assert!(marked_interactive.probes.is_empty());
    at_least(marked_interactive.database_use(START..END), 0.99);
}

#[test]
fn short_bursts_are_not_held_back() {
    let waves = Waves {
        size: 200,
        every: 2.0,
    };
    let run = environment(AMPLE)
        .load(Load::new(waves, 0.5).unmarked())
        .run(0);
    assert!(run.probes.is_empty());
    at_most(run.latency(1, 0.0..1.0, 1.0), 0.6);
}

#[test]
fn probes_are_few_and_go_only_while_bulk_work_waits() {
    let run = environment(24).load(during(split(), START..50.0)).run(0);
    assert!(run.probes.iter().all(|at| (START..52.0).contains(at)));
    assert!(run.probes.windows(2).all(|it| it[1] - it[0] >= 0.25));
    let settled = run.probes.iter().filter(|at| (30.0..50.0).contains(*at));
    at_most(settled.count() as f64 / 20.0, 3.3);
}
