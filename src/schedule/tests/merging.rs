//! Programs that send one call a record, in front of two users at the service's real rates.

use super::outcome::{Outcome, at_least, at_most};
use super::scenario::{Load, Route, Scenario, Shape};
use crate::schedule::Share;

const CREATE: f64 = 0.030;
const READ: f64 = 0.015;

/// Each user has 20 requests and 4 s of execution a second. A request costs 50 ms besides its work.
fn two_users(window: f64) -> Scenario {
    Scenario::new(20 * window as u64, window).with(|it| {
        it.users = 2;
        it.rules.charge = 0.8;
        it.database.overhead = 0.05;
        it.windows = if window < 60.0 { 5.0 } else { 1.3 };
    })
}

fn program(workers: usize, work: f64) -> Load {
    Load::new(Shape::Workers(workers), work)
        .unmarked()
        .mergeable()
}

/// One load's calls from window `from` on, as a multiple of the request budget.
fn times_the_budget(outcome: &Outcome, load: usize, from: f64) -> f64 {
    let scenario = &outcome.scenario;
    let seconds = (scenario.windows - from) * scenario.rules.window;
    outcome.count(load, from) as f64 / seconds / scenario.ceiling()
}

fn merged(outcome: &Outcome, load: usize) -> usize {
    let calls = outcome.served.iter().filter(|it| it.load == load);
    calls.filter(|it| it.batch > 1).count()
}

fn without_errors(scenario: Scenario) -> Outcome {
    let outcome = scenario.run(1);
    assert_eq!((outcome.throttles, outcome.refused), (0, 0));
    outcome
}

#[test]
fn a_hundred_workers_get_several_times_the_request_budget_without_long_waits() {
    for window in [6.0, 300.0] {
        for (work, times) in [(CREATE, 6.0), (READ, 8.0)] {
            for load in [program(100, work), program(100, work).bulk()] {
                let outcome = without_errors(two_users(window).load(load));
                at_least(times_the_budget(&outcome, 0, 0.1), times);
                at_most(outcome.latency(0, 0.0..5.0, 0.99), 1.5);
            }
        }
    }
}

#[test]
fn a_thousand_get_as_much_and_twenty_what_their_number_allows() {
    // With every request used and no wait at all, twenty would get 3.3 and 4.3 times.
    for (workers, work, times) in [
        (1000, CREATE, 6.0),
        (1000, READ, 8.0),
        (20, CREATE, 2.6),
        (20, READ, 3.4),
    ] {
        for window in [6.0, 300.0] {
            let outcome = without_errors(two_users(window).load(program(workers, work)));
            at_least(times_the_budget(&outcome, 0, 0.1), times);
        }
    }
}

#[test]
fn two_replicas_get_as_much_as_one() {
    let half = Share {
        slots: 26,
        requests: 0.5,
        execution: 0.5,
        ceiling: None,
    };
    let scenario = two_users(300.0)
        .with(|it| it.gateways = vec![half; 2])
        .load(program(50, CREATE))
        .load(program(50, CREATE).via(Route::Gateway(1)));
    let outcome = without_errors(scenario);
    at_least(
        times_the_budget(&outcome, 0, 0.0) + times_the_budget(&outcome, 1, 0.0),
        6.0,
    );
    at_most(outcome.latency(0, 0.0..2.0, 0.99), 1.5);
}

#[test]
fn a_caller_that_fits_is_neither_merged_nor_slowed_by_one_that_is() {
    for window in [6.0, 300.0] {
        let burst = Shape::Waves {
            size: f64::min(0.1 * 40.0 * window, 50.0) as usize,
            every: window,
        };
        for shape in [Shape::Poisson(10.0), burst] {
            let fitting = Load::new(shape, READ)
                .unmarked()
                .mergeable()
                .during(0.5, 9.0);
            let outcome =
                without_errors(two_users(window).load(program(100, CREATE)).load(fitting));
            assert_eq!(merged(&outcome, 1), 0);
            at_most(outcome.latency(1, 0.0..5.0, 0.99), 1.5 * (0.05 + READ));
            at_least(times_the_budget(&outcome, 0, 0.1), 5.5);
        }
    }
}

#[test]
fn a_rate_or_a_burst_that_fits_the_budget_is_never_merged() {
    for shape in [
        Shape::Poisson(36.0),
        Shape::Waves {
            size: 1790,
            every: 60.0,
        },
    ] {
        let outcome = without_errors(two_users(300.0).load(Load::new(shape, READ).mergeable()));
        assert_eq!(merged(&outcome, 0), 0);
    }
}

#[test]
fn merged_callers_get_as_many_calls_as_each_other() {
    let outcome = without_errors(
        two_users(30.0)
            .load(program(1000, CREATE))
            .load(program(200, CREATE)),
    );
    let [many, few] = [0, 1].map(|load| times_the_budget(&outcome, load, 1.0));
    at_least(few / many, 0.85);
    at_least(few + many, 6.0);
}

#[test]
fn callers_that_exceed_the_budget_only_together_are_merged_too() {
    let scenario = (0..20).fold(two_users(30.0), |it, _| it.load(program(5, READ)));
    let outcome = without_errors(scenario);
    at_least(
        (0..20)
            .map(|load| times_the_budget(&outcome, load, 2.0))
            .sum(),
        2.0,
    );
}

#[test]
fn calls_that_cannot_be_merged_keep_their_turn() {
    let flood = Load::new(Shape::Workers(100), READ);
    let outcome = without_errors(two_users(30.0).load(program(100, READ)).load(flood));
    at_least(times_the_budget(&outcome, 0, 1.0), 2.0);
    at_least(times_the_budget(&outcome, 1, 1.0), 0.45);
}

#[test]
fn slow_calls_go_alone_and_use_the_whole_request_budget() {
    let outcome = without_errors(
        two_users(30.0)
            .with(|it| it.rules.charge = 0.1)
            .load(program(100, 0.7)),
    );
    assert_eq!(merged(&outcome, 0), 0);
    at_least(times_the_budget(&outcome, 0, 1.0), 0.9);
}

#[test]
fn merged_calls_do_not_crowd_a_small_database() {
    let people = Load::new(Shape::Poisson(5.0), 0.02);
    let scenario = two_users(300.0).with(|it| {
        (it.database.slots, it.rules.charge, it.windows) = (6, 0.1, 0.3);
    });
    let outcome = without_errors(scenario.load(program(1000, CREATE)).load(people));
    at_most(outcome.latency(1, 0.15..0.3, 0.95), 1.5 * 0.072);
    at_least(outcome.busy_slots(45.0..90.0), 0.75 * 6.0);
}
