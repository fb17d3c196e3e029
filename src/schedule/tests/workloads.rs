//! Throughput, throttling and latency under whole workloads.

use super::outcome::{Outcome, at_least, at_most};
use super::scenario::Shape::{Poisson, Waves, Workers};
use super::scenario::{Load, Route, Scenario, Stall};
use super::service::Headers;
use crate::schedule::Share;

/// One run for each seed, none of which may fail a caller. Larger scenarios get fewer seeds.
fn runs(scenario: Scenario) -> impl Iterator<Item = Outcome> {
    let budget = scenario.users as u64 * scenario.rules.requests;
    let seeds = if budget <= 3000 { 3 } else { 1 };
    (0..seeds)
        .map(move |seed| scenario.run(seed))
        .inspect(|run| assert_eq!(run.refused, 0))
}

fn users(count: usize, scenario: Scenario) -> Scenario {
    scenario.with(|it| it.users = count)
}

fn quick_calls() -> Load {
    Load::new(Workers(100), 0.01)
}

fn heavy(scenario: Scenario) -> Scenario {
    let workers = 40 * scenario.users;
    scenario
        .with(|it| it.rules.charge = 0.5)
        .load(Load::new(Workers(workers), 0.4))
}

#[track_caller]
fn assert_sustains(scenario: Scenario) {
    for run in runs(scenario) {
        assert_eq!(run.throttles, 0);
        at_least(run.request_use(0.0), 0.95);
        at_most(run.silence(), 0.05);
    }
}

#[track_caller]
fn assert_fills_execution_budget(scenario: Scenario) {
    for run in runs(scenario) {
        at_most(run.throttles as f64, 5.0);
        at_least(run.execution_use(0.0), 0.9);
    }
}

/// People use `part` of the request budget, and `bulk` joins them after one window.
fn mixed(scenario: Scenario, part: f64, bulk: Load) -> impl Iterator<Item = Outcome> {
    let interactive = Load::new(Poisson(part * scenario.ceiling()), 0.03);
    runs(
        scenario
            .load(interactive)
            .load(bulk.bulk().during(1.0, 3.0)),
    )
    .inspect(|run| {
        assert_eq!(run.throttles, 0);
        at_most(
            run.latency(0, 1.0..3.0, 0.99),
            1.5 * run.latency(0, 0.0..1.0, 0.99),
        );
    })
}

#[test]
fn a_burst_fills_every_slot_and_no_more() {
    let burst = Load::new(
        Waves {
            size: 600,
            every: 1000.0,
        },
        0.2,
    );
    for run in runs(users(3, Scenario::real()).load(burst)) {
        assert_eq!((run.served.len(), run.throttles), (600, 0));
        assert_eq!(run.peaks, [52; 3]);
    }
}

#[test]
fn waves_within_the_budget_are_not_slowed() {
    for (scenario, every) in [
        (Scenario::scaled(), 2.0),
        (Scenario::real().with(|it| it.windows = 1.2), 3.0),
    ] {
        for run in runs(scenario.load(Load::new(Waves { size: 240, every }, 0.1))) {
            assert_eq!(run.throttles, 0);
            at_most(run.latency(0, 0.0..3.0, 1.0), 0.105);
        }
    }
}

#[test]
fn sustained_load_runs_at_the_ceiling() {
    assert_sustains(Scenario::scaled().load(quick_calls()));
    assert_sustains(Scenario::real().load(quick_calls()));
}

#[test]
fn sustained_load_of_other_shapes_runs_at_the_ceiling() {
    assert_sustains(users(1, Scenario::scaled()).load(quick_calls()));
    assert_sustains(users(20, Scenario::scaled()).load(quick_calls()));
    assert_sustains(users(2, Scenario::scaled()).load(quick_calls().bulk()));
    assert_sustains(users(2, Scenario::new(250, 17.0)).load(Load::new(Poisson(35.0), 0.05)));
    assert_sustains(users(2, Scenario::scaled()).load(Load::new(Workers(40), 0.005).uneven(40.0)));
}

#[test]
fn a_jittery_network_draws_no_throttle() {
    let jittery =
        users(2, Scenario::scaled()).with(|it| (it.jitter, it.rules.charge) = (0.04, 0.5));
    assert_sustains(jittery.load(quick_calls()));
}

#[test]
fn headers_that_are_absent_or_constant_cost_nothing() {
    for headers in [Headers::Absent, Headers::Constant] {
        assert_sustains(
            users(1, Scenario::scaled())
                .with(|it| it.rules.headers = headers)
                .load(quick_calls()),
        );
    }
}

#[test]
fn a_header_that_always_shows_a_full_budget_slows_nothing_under_a_higher_cap() {
    let scenario = Scenario::new(1_000_000, 300.0).with(|it| {
        (it.users, it.windows, it.jitter) = (1, 0.01, 0.0);
        (it.rules.headers, it.rules.charge) = (Headers::AlwaysFull, 0.01);
    });
    for run in runs(scenario.load(Load::new(Workers(50), 0.005))) {
        at_least(run.count(0, 0.0) as f64, 0.9 * 50.0 * 3.0 / 0.005);
    }
}

#[test]
fn a_tiny_budget_is_spent_whole() {
    for load in [quick_calls(), quick_calls().bulk()] {
        for run in runs(Scenario::new(5, 2.0).load(load)) {
            let spent = run.count(0, 0.0) + run.probes.iter().filter(|&&at| at < 6.0).count();
            assert_eq!((spent, run.throttles), (3 * 5 * 5, 0));
        }
    }
}

#[test]
fn heavy_calls_fill_the_execution_budget() {
    assert_fills_execution_budget(heavy(Scenario::scaled()));
    assert_fills_execution_budget(heavy(Scenario::real()).with(|it| it.loads[0].work = 2.0));
}

#[test]
fn heavy_calls_of_other_shapes_fill_the_execution_budget() {
    assert_fills_execution_budget(heavy(users(1, Scenario::scaled())));
    assert_fills_execution_budget(heavy(users(20, Scenario::scaled())));
    let changes: [fn(&mut Scenario); 7] = [
        |it| it.cold_start = 0.15,
        |it| it.rules.charge = 1.0,
        |it| it.rules.charge = 0.2,
        |it| it.rules.charge_up_front = true,
        |it| it.loads[0] = it.loads[0].bulk(),
        |it| (it.loads[0].work, it.loads[0].outlier) = (0.1, 15.0),
        |it| (it.loads[0].work, it.rules.charge) = (0.05, 3.0),
    ];
    for change in changes {
        assert_fills_execution_budget(heavy(users(2, Scenario::scaled())).with(change));
    }
}

#[test]
fn without_headers_the_execution_budget_is_learned_from_the_first_throttle() {
    for run in runs(
        heavy(Scenario::scaled())
            .with(|it| (it.rules.headers, it.windows) = (Headers::Absent, 5.0)),
    ) {
        at_most(run.throttles as f64, 150.0);
        // The first windows hold the overshoot that drew the throttle.
        at_least(run.execution_use(2.0), 0.85);
    }
}

#[test]
fn interactive_stay_fast_under_bulk_load() {
    let shapes = [
        (Scenario::scaled(), 0.25, 0.97),
        (Scenario::real(), 0.25, 0.97),
        (users(1, Scenario::scaled()), 0.25, 0.97),
        (users(20, Scenario::scaled()), 0.25, 0.93),
        (users(2, Scenario::scaled()), 0.05, 0.97),
        (users(2, Scenario::scaled()), 0.5, 0.97),
    ];
    for (scenario, part, floor) in shapes {
        for run in mixed(scenario, part, Load::new(Workers(300), 0.03)) {
            at_least(run.request_use(1.0), floor);
        }
    }
}

#[test]
fn interactive_stay_fast_when_bulk_load_takes_the_execution_time() {
    let scenario = Scenario::scaled().with(|it| it.rules.charge = 0.5);
    for run in mixed(scenario, 0.25, Load::new(Workers(300), 0.4)) {
        at_least(run.execution_use(1.0), 0.9);
    }
}

#[test]
fn interactive_stay_fast_when_bulk_load_takes_the_slots() {
    let scenario = Scenario::scaled().with(|it| it.rules.charge = 0.01);
    for run in mixed(scenario, 0.25, Load::new(Workers(400), 1.2)) {
        // The bulk window opens during the load's first seconds.
        at_least(run.count(1, 2.0) as f64, 0.85 * 260.0 * 6.0 / 1.2);
    }
}

#[test]
fn interactive_who_come_after_a_bulk_burst_find_room() {
    let interactive = Load::new(Poisson(125.0), 0.03).during(0.5, 3.0);
    for run in runs(
        Scenario::scaled()
            .load(interactive)
            .load(quick_calls().bulk()),
    ) {
        assert_eq!(run.throttles, 0);
        at_most(run.latency(0, 0.5..3.0, 0.99), 0.05);
    }
}

#[test]
fn bulk_work_advances_while_interactive_saturate_the_pool() {
    let bulk = Load::new(Workers(5), 0.01).bulk();
    for run in runs(users(1, Scenario::scaled()).load(quick_calls()).load(bulk)) {
        at_least(run.count(1, 1.0) as f64, 0.04 * run.count(0, 1.0) as f64);
    }
}

#[test]
fn callers_share_a_saturated_pool_evenly() {
    let crowd = |workers| Load::new(Workers(workers), 0.01);
    for run in runs(
        users(1, Scenario::scaled())
            .load(crowd(500))
            .load(crowd(60)),
    ) {
        at_least(run.count(1, 1.0) as f64, 0.95 * run.count(0, 1.0) as f64);
    }
}

#[test]
fn a_request_limit_far_below_the_configured_one_is_learned() {
    for scenario in [Scenario::scaled(), Scenario::real()] {
        for run in runs(
            scenario
                .with(|it| it.rules.requests /= 10)
                .load(quick_calls()),
        ) {
            at_most(run.throttles as f64, 5.0);
            at_least(run.request_use(0.0), 0.95);
        }
    }
}

#[test]
fn without_headers_a_lower_request_limit_throttles_only_once() {
    let scenario =
        Scenario::scaled().with(|it| (it.rules.requests, it.rules.headers) = (60, Headers::Absent));
    for run in runs(scenario.load(Load::new(Workers(1), 0.001))) {
        assert_eq!(run.throttles, 5);
        at_least(run.request_use(0.0), 0.95);
    }
}

#[test]
fn a_lower_concurrency_throttles_only_the_first_wave() {
    let scenario = Scenario::scaled().with(|it| it.rules.concurrency = 40);
    for run in runs(scenario.load(Load::new(Workers(300), 0.03))) {
        assert_eq!(run.throttles, 5 * (52 - 40));
        at_least(run.request_use(0.0), 0.95);
    }
}

#[test]
fn another_program_s_spending_is_left_room() {
    let other = |rate| Load::new(Poisson(rate), 0.01).via(Route::Direct(0));
    for rival in [other(30.0), other(60.0), other(400.0).during(0.8, 0.95)] {
        let scenario = users(3, Scenario::scaled()).with(|it| it.windows = 4.0);
        for run in runs(scenario.load(quick_calls().during(1.0, 4.0)).load(rival)) {
            assert_eq!(run.throttles, 0);
            at_least(run.request_use(1.0), 0.95);
        }
    }
}

#[test]
fn execution_time_that_others_spent_does_not_slow_light_calls() {
    let ours = Load::new(
        Waves {
            size: 20,
            every: 10.0,
        },
        0.02,
    );
    let theirs = Load::new(Poisson(2.0), 1.0)
        .during(0.2, 3.0)
        .via(Route::Direct(0));
    for run in runs(users(1, Scenario::real()).load(ours).load(theirs)) {
        at_most(run.latency(0, 0.0..3.0, 1.0), 0.025);
    }
}

#[test]
fn a_restart_in_mid_window_draws_no_throttle() {
    for at in [0.02, 0.5, 1.3] {
        let before = quick_calls().during(0.0, at);
        let after = quick_calls().during(at + 0.01, 3.0).via(Route::Gateway(1));
        for run in runs(
            Scenario::scaled()
                .with(|it| it.gateways.push(Share::WHOLE))
                .load(before)
                .load(after),
        ) {
            assert_eq!(run.throttles, 0);
            at_least(run.request_use(0.0), 0.95);
        }
    }
}

#[test]
fn replicas_together_fill_the_budgets() {
    let third = Share {
        slots: 17,
        requests: 1.0 / 3.0,
        execution: 1.0 / 3.0,
        ceiling: None,
    };
    let replicas = |load: Load| {
        users(2, Scenario::scaled()).with(|it| {
            it.rules.charge = 0.5;
            it.gateways = vec![third; 3];
            it.loads = (0..3)
                .map(|gateway| load.via(Route::Gateway(gateway)))
                .collect();
        })
    };
    assert_sustains(replicas(quick_calls()));
    assert_fills_execution_budget(replicas(Load::new(Workers(30), 0.4)));
}

#[test]
fn several_web_servers_fail_no_caller() {
    let three_servers = || users(2, Scenario::scaled()).with(|it| it.rules.servers = 3);
    assert_sustains(three_servers().load(quick_calls()));
    for run in runs(heavy(three_servers())) {
        at_least(run.execution_use(0.0), 2.0);
    }
}

#[test]
fn uneven_calls_that_are_charged_on_arrival_draw_no_throttle() {
    let uneven = heavy(users(2, Scenario::scaled())).with(|it| {
        (it.loads[0].work, it.loads[0].outlier) = (0.1, 15.0);
        it.rules.charge_up_front = true;
    });
    for run in runs(uneven) {
        assert_eq!(run.throttles, 0);
        at_least(run.execution_use(0.0), 0.86);
    }
}

#[test]
fn after_a_restart_without_headers_the_execution_budget_is_learned_anew() {
    let load = Load::new(Workers(200), 0.4);
    for at in [0.5, 1.3] {
        let restarted = Scenario::scaled().with(|it| {
            it.gateways.push(Share::WHOLE);
            (it.rules.charge, it.rules.headers, it.windows) = (0.5, Headers::Absent, 6.0);
        });
        let after = load.during(at + 0.1, 9.0).via(Route::Gateway(1));
        for run in runs(restarted.load(load.during(0.0, at)).load(after)) {
            at_least(run.execution_use(0.0), 0.9);
            at_least(run.execution_use(3.0), 0.8);
        }
    }
}

#[test]
fn a_stall_of_the_machine_draws_no_throttle() {
    let short = [(0.2, 0.15), (4.15, 0.1)];
    let long = [(0.3, 1.0), (2.0, 0.3), (4.1, 1.0), (6.0, 2.0), (7.5, 5.0)];
    for (at, length) in short.into_iter().chain(long) {
        for service_too in [false, true] {
            let stalling = Scenario::new(6000, 4.0).with(|it| {
                (it.users, it.windows, it.jitter) = (1, 5.0, 0.0);
                it.stall = Some(Stall {
                    at,
                    length,
                    service_too,
                });
            });
            for run in runs(stalling.load(Load::new(Workers(90), 0.1))) {
                assert_eq!(run.throttles, 0, "at {at} for {length}");
            }
        }
    }
}
