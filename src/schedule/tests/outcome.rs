//! What a run in virtual time measured.

use std::ops::Range;

use super::scenario::Scenario;

#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub load: usize,
    pub born: f64,
    pub admitted: f64,
    pub answered: f64,
    pub work: f64,
    /// The calls that its request carried.
    pub batch: usize,
}

pub struct Outcome {
    pub scenario: Scenario,
    /// In the order of their answers, other programs' calls included.
    pub served: Vec<Served>,
    /// 429s that a gateway drew.
    pub throttles: usize,
    /// Errors that reached a caller.
    pub refused: usize,
    /// The most calls that ran at once, by user.
    pub peaks: Vec<u32>,
    /// When each probe was sent.
    pub probes: Vec<f64>,
    /// When each operation held a slot of the database.
    pub database_work: Vec<Range<f64>>,
}

impl Outcome {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            scenario: scenario.clone(),
            served: Vec::new(),
            throttles: 0,
            refused: 0,
            peaks: vec![0; scenario.users + scenario.outsiders],
            probes: Vec::new(),
            database_work: Vec::new(),
        }
    }

    /// The calls admitted from the start of window `from` to the end of the run.
    fn since(&self, from: f64) -> impl Iterator<Item = &Served> {
        let window = self.scenario.rules.window;
        let span = from * window..self.scenario.windows * window;
        self.served
            .iter()
            .filter(move |call| span.contains(&call.admitted))
    }

    fn budgets_since(&self, from: f64) -> f64 {
        (self.scenario.windows - from) * self.scenario.users as f64
    }

    /// The part of the request budget that was used, from window `from` on.
    pub fn request_use(&self, from: f64) -> f64 {
        self.since(from).count() as f64
            / (self.budgets_since(from) * self.scenario.rules.requests as f64)
    }

    pub fn execution_use(&self, from: f64) -> f64 {
        let rules = &self.scenario.rules;
        let work: f64 = self.since(from).map(|call| call.work).sum();
        work * rules.charge / (self.budgets_since(from) * rules.execution)
    }

    /// The mean number of the database's slots in use during a span of seconds.
    pub fn busy_slots(&self, span: Range<f64>) -> f64 {
        let within = |it: &Range<f64>| (it.end.min(span.end) - it.start.max(span.start)).max(0.0);
        self.database_work.iter().map(within).sum::<f64>() / (span.end - span.start)
    }

    pub fn count(&self, load: usize, from: f64) -> usize {
        self.since(from).filter(|call| call.load == load).count()
    }

    /// The longest time between two answers, as a part of the window.
    pub fn silence(&self) -> f64 {
        let gaps = self
            .served
            .windows(2)
            .map(|pair| pair[1].answered - pair[0].answered);
        gaps.fold(0.0, f64::max) / self.scenario.rules.window
    }

    /// A quantile of one load's latency, over the calls made between two windows' starts.
    pub fn latency(&self, load: usize, windows: Range<f64>, quantile: f64) -> f64 {
        let chosen = |call: &&Served| {
            call.load == load && windows.contains(&(call.born / self.scenario.rules.window))
        };
        let mut latencies: Vec<_> = self
            .served
            .iter()
            .filter(chosen)
            .map(|call| call.answered - call.born)
            .collect();
        latencies.sort_by(f64::total_cmp);
        latencies[((latencies.len() - 1) as f64 * quantile) as usize]
    }
}

#[track_caller]
pub fn at_least(figure: f64, floor: f64) {
    assert!(figure >= floor, "{figure} is below {floor}");
}

#[track_caller]
pub fn at_most(figure: f64, ceiling: f64) {
    assert!(figure <= ceiling, "{figure} is above {ceiling}");
}
