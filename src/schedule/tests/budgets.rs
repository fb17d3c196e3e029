//! Finding the true request budget when none is configured.

use super::outcome::{at_least, at_most};
use super::scenario::Shape::{Poisson, Workers};
use super::scenario::{Load, Route, Scenario};
use super::service::Headers;

/// One user under full load for two windows, with a budget of 6,000 on each of `servers`.
fn environment(servers: usize, header_lag: f64) -> Scenario {
    let scenario = Scenario::real().with(|it| {
        (it.users, it.windows) = (1, 2.0);
        (it.rules.servers, it.rules.header_lag) = (servers, header_lag);
        it.rules.charge = 0.3;
        let limits = &mut it.settings.limits;
        (limits.requests, limits.usual_requests) = (None, Some(6000));
    });
    scenario.load(Load::new(Workers(50), 0.03))
}

/// How many of the service's budgets were used, in a run that must draw no 429.
#[track_caller]
fn budgets_used(scenario: Scenario, from: f64) -> f64 {
    let run = scenario.run(0);
    assert_eq!((run.throttles, run.refused), (0, 0));
    run.request_use(from)
}

#[test]
fn a_few_budgets_are_found_however_the_header_lags() {
    for servers in [1, 2, 3] {
        for lag in [0.0, 2.0, 5.0] {
            at_least(
                budgets_used(environment(servers, lag), 0.0),
                0.9 * servers as f64,
            );
        }
    }
}

#[test]
fn many_budgets_are_found() {
    at_least(budgets_used(environment(8, 5.0), 0.0), 0.85 * 8.0);
    at_least(budgets_used(environment(16, 2.0), 0.0), 0.7 * 16.0);
}

#[test]
fn one_larger_budget_is_found() {
    for lag in [0.0, 5.0] {
        let larger = environment(1, lag).with(|it| it.rules.requests = 8000);
        at_least(budgets_used(larger, 0.0), 0.95);
    }
}

#[test]
fn a_configured_limit_stays_a_cap() {
    for cap in [3000, 6000, 9000] {
        let capped = environment(3, 2.0).with(|it| it.settings.limits.requests = Some(cap));
        let part_of_cap = budgets_used(capped, 0.0) * 6000.0 / cap as f64;
        at_least(part_of_cap, 0.95);
        at_most(part_of_cap, 1.0);
    }
}

#[test]
fn a_header_that_does_not_count_our_calls_changes_nothing() {
    for headers in [Headers::Sluggish, Headers::Constant, Headers::Absent] {
        let misleading = environment(1, 0.0).with(|it| it.rules.headers = headers);
        at_least(budgets_used(misleading, 0.0), 0.95);
    }
}

#[test]
fn a_lagging_header_does_not_hide_another_program() {
    let rival = Load::new(Poisson(5.0), 0.05).via(Route::Direct(0));
    let scenario = environment(1, 2.0).with(|it| (it.loads[0].from, it.windows) = (1.0, 3.0));
    at_least(budgets_used(scenario.load(rival), 1.0), 0.95);
}
