//! The bulk window in front of a database of finite size.

use std::ops::Range;

use super::database::{DatabaseRules, Probe};
use super::outcome::{Outcome, at_least, at_most};
use super::scenario::Shape::{Poisson, Waves, Workers};
use super::scenario::{Load, Route, Scenario};
use crate::schedule::{Priority, Share};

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
fn a_large_budget_is_found_before_the_usual_one_slows_the_load() {
    let unknown_budget = environment(24).with(|it| {
        it.rules.requests = 60_000;
        it.loads[0] = Load::new(Poisson(20.0), 0.02);
        let limits = &mut it.settings.limits;
        (limits.requests, limits.usual_requests) = (None, Some(6000));
    });
    let run = unknown_budget.load(callers()).run(0);
    at_least(run.database_use(START..END), 0.85);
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

#[test]
fn databases_of_any_size_are_filled_and_not_crowded() {
    // One slot of a tiny database is a large part of it, both to take and to leave.
    let sizes = [
        (4, 1.9, 0.7),
        (8, 1.5, 0.7),
        (50, 1.5, 0.85),
        (200, 1.5, 0.85),
    ];
    for (slots, slowdown, used) in sizes {
        for run in runs(environment(slots)) {
            at_most(run.slowdown(START..END), slowdown);
            at_least(run.database_use(START + 15.0..END), used);
        }
    }
}

#[test]
fn without_a_telling_probe_throughput_keeps_the_queue_short() {
    for probe in [Probe::Cached, Probe::Refused] {
        for run in runs(environment(24).with(|it| it.database.probe = probe)) {
            at_most(run.slowdown(START..END), 2.5);
            at_least(run.database_use(START + 15.0..END), 0.85);
        }
    }
}

#[test]
fn bulk_work_goes_on_while_the_database_is_slow_and_recovers_with_it() {
    let slow_for_a_minute =
        |it: &mut Scenario| (it.database.slow, it.windows) = (40.0..100.0, 160.0 / WINDOW);
    for run in runs(environment(24).with(slow_for_a_minute)) {
        at_least(run.database_use(40.0..100.0), 0.25);
        at_least(run.database_use(115.0..160.0), 0.85);
        at_most(run.slowdown(105.0..160.0), 1.5);
    }
}

#[test]
fn bulk_work_takes_what_another_load_leaves() {
    let beside = |rate| {
        let other = Load::new(Poisson(rate), 0.2).via(Route::Direct(5));
        let shared = environment(24).load(during(other, 30.0..END));
        runs(shared.with(|it| it.outsiders = 1))
    };
    for run in beside(60.0) {
        at_most(run.slowdown(40.0..END), 1.5);
        at_least(run.database_use(40.0..END), 0.8);
    }
    // This one crowds the database by itself.
    for run in beside(110.0) {
        at_least(run.count(2, 40.0 / WINDOW) as f64, 40.0);
    }
}

#[test]
fn replicas_share_the_database_without_talking() {
    let third = Share {
        slots: 17,
        requests: 1.0 / 3.0,
        execution: 1.0 / 3.0,
        ceiling: None,
    };
    for load in [split(), callers()] {
        let replicas = environment(24).with(|it| it.gateways = vec![third; 3]);
        let run = (0..3)
            .fold(replicas, |it, n| it.load(load.via(Route::Gateway(n))))
            .run(0);
        at_most(run.slowdown(START..END), 1.5);
        at_least(run.database_use(START..END), 0.85);
        let counts = [1, 2, 3].map(|load| run.count(load, 30.0 / WINDOW) as f64);
        for count in counts {
            at_least(count, 0.15 * counts.iter().sum::<f64>());
        }
    }
}
