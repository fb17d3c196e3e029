//! Each pool's last minutes, so that a page that has just opened has its charts.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::pool::{PoolStatus, Totals};
use crate::schedule::Constraint;

pub const STEP: Duration = Duration::from_secs(1);
const KEPT: usize = 300;

/// One step. Times are means in milliseconds, and absent if nothing ended in the step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Point {
    pub answers_per_second: f32,
    /// Above 1 while calls are merged. Absent if no request was answered.
    pub calls_per_request: Option<f32>,
    pub upstream_ms: Option<f32>,
    /// Interactive, then bulk, as is `waiting`.
    pub wait_ms: [Option<f32>; 2],
    pub waiting: [usize; 2],
    pub in_flight: u32,
    pub throttles: u64,
    /// The calls that the queue turned away.
    pub refusals: u64,
    #[serde(skip)]
    pub environment_throttled: bool,
    #[serde(skip)]
    pub binding: Option<Constraint>,
}

#[derive(Default)]
pub struct History(HashMap<Arc<str>, Series>);

impl History {
    /// Forgets the pools that are gone.
    pub fn record(&mut self, pools: &[PoolStatus], now: Instant) {
        let mut earlier = std::mem::take(&mut self.0);
        for pool in pools {
            let (name, totals) = (&pool.config.name, Sample::of(pool, now));
            let series = match earlier.remove(name) {
                None => Series::starting_at(totals),
                Some(mut series) => {
                    let gauges = Point {
                        waiting: pool.waiting,
                        in_flight: pool.in_flight(),
                        binding: pool.binding,
                        ..Point::default()
                    };
                    series.push(totals, gauges);
                    series
                }
            };
            self.0.insert(name.clone(), series);
        }
    }

    /// Oldest first.
    pub fn of(&self, pool: &str) -> Vec<Point> {
        let series = self.0.get(pool);
        series.map_or_else(Vec::new, |series| series.points.clone().into())
    }
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    answers: Totals,
    spared_requests: u64,
    refusals: u64,
    waits: [Totals; 2],
    throttles: u64,
    environment_throttles: u64,
}

impl Sample {
    fn of(pool: &PoolStatus, at: Instant) -> Self {
        let credentials = || pool.credentials.iter();
        Self {
            at,
            answers: pool.answers,
            spared_requests: pool.spared_requests,
            refusals: pool.refusals,
            waits: pool.waits,
            throttles: credentials().map(|it| it.throttles).sum(),
            environment_throttles: credentials().map(|it| it.environment_throttles).sum(),
        }
    }
}

struct Series {
    last: Sample,
    points: VecDeque<Point>,
}

impl Series {
    fn starting_at(last: Sample) -> Self {
        let points = VecDeque::with_capacity(KEPT);
        Self { last, points }
    }

    /// A total can fall, when a reload removes a credential or replaces the pool.
    fn push(&mut self, now: Sample, gauges: Point) {
        let last = std::mem::replace(&mut self.last, now);
        let answers = now.answers.count.saturating_sub(last.answers.count);
        let calls = answers + now.spared_requests.saturating_sub(last.spared_requests);
        if self.points.len() == KEPT {
            self.points.pop_front();
        }
        self.points.push_back(Point {
            answers_per_second: per_second(calls, now.at - last.at),
            calls_per_request: (answers > 0).then(|| tenths(calls as f32 / answers as f32)),
            upstream_ms: mean_ms(last.answers, now.answers),
            wait_ms: std::array::from_fn(|class| mean_ms(last.waits[class], now.waits[class])),
            throttles: now.throttles.saturating_sub(last.throttles),
            refusals: now.refusals.saturating_sub(last.refusals),
            environment_throttled: now.environment_throttles > last.environment_throttles,
            ..gauges
        });
    }
}

pub fn per_second(count: u64, time: Duration) -> f32 {
    tenths(count as f32 / time.max(STEP).as_secs_f32())
}

fn mean_ms(from: Totals, to: Totals) -> Option<f32> {
    let count = to.count.saturating_sub(from.count);
    let time = to.time.saturating_sub(from.time);
    (count > 0).then(|| tenths(time.as_secs_f32() * 1e3 / count as f32))
}

fn tenths(figure: f32) -> f32 {
    (figure * 10.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(at: Instant, answers: u64, milliseconds: u64) -> Sample {
        Sample {
            at,
            answers: Totals {
                count: answers,
                time: Duration::from_millis(milliseconds),
            },
            spared_requests: answers / 2,
            refusals: 0,
            waits: Default::default(),
            throttles: answers / 10,
            environment_throttles: 0,
        }
    }

    #[test]
    fn a_point_holds_its_own_step_even_if_that_ran_late_or_a_total_fell() {
        let start = Instant::now();
        let mut series = Series::starting_at(totals(start, 100, 5000));
        series.push(totals(start + STEP * 2, 140, 6000), Point::default());
        series.push(totals(start + STEP * 3, 0, 0), Point::default());
        let late = Point {
            answers_per_second: 30.0,
            calls_per_request: Some(1.5),
            upstream_ms: Some(25.0),
            throttles: 4,
            ..Point::default()
        };
        assert_eq!(series.points, [late, Point::default()]);
    }

    #[test]
    fn only_the_newest_points_are_kept() {
        let start = Instant::now();
        let mut series = Series::starting_at(totals(start, 0, 0));
        for in_flight in 1..=1000 {
            let gauges = Point {
                in_flight,
                ..Point::default()
            };
            series.push(totals(start + STEP * in_flight, 0, 0), gauges);
        }
        let kept = series.points.iter().map(|point| point.in_flight);
        assert!(kept.eq(701..=1000));
    }
}
