//! Stops the window where more calls in flight bring no more throughput.
//!
//! This steers when the probe is refused, or answered from a cache. Throughput is the calls in
//! flight divided by the time that an operation takes, so it has stopped rising when that time grows
//! with the load. Dearer work also takes longer, but does so without a rise in the load.

use crate::schedule::clock::Seconds;

/// The limit until the first round has ended.
const FIRST_LIMIT: f64 = 16.0;
/// If the first round takes longer than this, the limit doubles twice in each further such time.
const SLOW_ROUND: Seconds = 1.0;
/// A round lasts at least this long, and has at least this many calls.
const SHORTEST_ROUND: Seconds = 0.15;
const SHORTEST_SETTLED_ROUND: Seconds = 1.0;
const FEWEST_CALLS: u32 = 3;
/// The logarithm of how much slower an operation may get.
const TOLERATED: f64 = 0.15;
/// Standard errors that a difference must exceed.
const CONFIDENCE: f64 = 1.5;
/// The least and the most that a round without crowding multiplies the limit by.
const SLOWEST_GROWTH: f64 = 1.04;
const FASTEST_GROWTH: f64 = 4.0;
/// The logarithm of the most growth for each second that the round took.
const GROWTH_A_SECOND: f64 = 1.5;

#[derive(Debug)]
pub struct Throughput {
    limit: f64,
    growth: f64,
    round: Round,
    /// What an operation takes without crowding, and the highest load known to cause none.
    reference: Option<Measurement>,
    latest: Option<Measurement>,
}

/// Calls that started one after another. Choosing them by their end would favour the quick ones.
#[derive(Debug, Default)]
struct Round {
    number: u64,
    began: Option<Seconds>,
    complete: bool,
    started: u32,
    ended: u32,
    /// Calls that started after its last one, and have ended.
    overtaken_by: u32,
    load: f64,
    time: f64,
    time_squared: f64,
}

/// A call's relation to the round that was current when it started.
#[derive(Clone, Copy, Debug)]
pub struct Enrolment {
    round: u64,
    member: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    /// The mean number of calls in flight.
    load: f64,
    /// The mean logarithm of an operation's time, which a few outliers do not move.
    time: f64,
    variance: f64,
    calls: f64,
    length: Seconds,
}

impl Throughput {
    pub fn new() -> Self {
        Self {
            limit: FIRST_LIMIT,
            growth: FASTEST_GROWTH,
            round: Round::default(),
            reference: None,
            latest: None,
        }
    }

    pub fn forget(&mut self) {
        self.start_round();
        *self = Self {
            round: std::mem::take(&mut self.round),
            ..Self::new()
        };
    }

    pub fn limit(&self, now: Seconds) -> f64 {
        match (self.reference, self.round.began) {
            (None, Some(began)) => {
                self.limit * 4_f64.powf((now - began) / SLOW_ROUND - 1.0).max(1.0)
            }
            _ => self.limit,
        }
    }

    pub fn allow(&mut self, load: f64) {
        self.limit = self.limit.max(load);
    }

    /// Abandons the round under way.
    pub fn start_round(&mut self) {
        self.round = Round {
            number: self.round.number + 1,
            ..Round::default()
        };
    }

    pub fn enrol(&mut self, now: Seconds, in_flight: u32) -> Enrolment {
        let shortest = match self.growth < FASTEST_GROWTH {
            true => SHORTEST_SETTLED_ROUND,
            false => SHORTEST_ROUND,
        };
        let round = &mut self.round;
        let age = now - *round.began.get_or_insert(now);
        round.complete |= age >= shortest && round.started >= FEWEST_CALLS.max(in_flight / 2);
        round.started += u32::from(!round.complete);
        Enrolment {
            round: round.number,
            member: !round.complete,
        }
    }

    /// For a call that says nothing about the database, such as a throttled one.
    pub fn withdraw(&mut self, enrolment: Enrolment) {
        if enrolment.round == self.round.number && enrolment.member {
            self.round.started -= 1;
        }
    }

    /// Notes the time that each of a call's operations took, and returns the round if that ends it.
    pub fn record(
        &mut self,
        now: Seconds,
        enrolment: Enrolment,
        load: f64,
        time: Seconds,
    ) -> Option<Measurement> {
        let round = &mut self.round;
        if enrolment.round != round.number {
            return None;
        }
        if enrolment.member {
            let time = time.max(1e-6).ln();
            round.ended += 1;
            round.load += load;
            round.time += time;
            round.time_squared += time * time;
        } else {
            round.overtaken_by += 1;
        }
        // A few very slow calls must not keep the round open.
        let all_in = round.ended == round.started || round.overtaken_by > 2 * round.started;
        if !(round.complete && all_in) {
            return None;
        }
        let measurement = round.measurement(now);
        self.start_round();
        measurement
    }

    /// Takes a round that ran under a reduced load as the reference. Returns how many times quicker
    /// it was than the one before.
    pub fn calibrate(&mut self, round: Measurement) -> f64 {
        match &mut self.reference {
            Some(known) if (known.time - round.time).abs() < known.noise(round) => {
                known.absorb(round)
            }
            reference => *reference = Some(round),
        }
        let gain = |before: Measurement| before.time - round.time - before.noise(round);
        self.latest.take().map_or(1.0, |before| gain(before).exp())
    }

    pub fn steer(&mut self, round: Measurement) {
        self.latest = Some(round);
        let reference = self.reference.get_or_insert(round);
        // Crowding slows an operation by no more than the load has grown. The rest is dearer work.
        let noise = round.noise(*reference);
        let explicable = (round.load / reference.load).ln().max(0.0) + noise;
        reference.time = reference.time.max(round.time - explicable);
        let rise = round.time - reference.time;

        let opening = self.growth == FASTEST_GROWTH;
        if rise > TOLERATED + if opening { 1.25 * noise } else { noise } {
            self.limit = round.load * (TOLERATED - rise).exp().clamp(0.3, 0.9);
            self.growth = SLOWEST_GROWTH;
            return;
        }
        if rise < -TOLERATED - noise {
            *reference = round;
        } else if opening && rise < noise {
            reference.absorb(round);
        }
        reference.load = reference
            .load
            .max(round.load * (-rise.max(0.0) - noise).exp());
        // Quick rounds come often enough to take short steps.
        let growth = self.growth.min((GROWTH_A_SECOND * round.length).exp());
        self.allow(growth * round.load + 1.0);
        if rise < TOLERATED {
            self.growth = self.growth.powi(2).min(FASTEST_GROWTH);
        } else if !opening {
            self.growth = SLOWEST_GROWTH;
        }
    }
}

impl Round {
    fn measurement(&self, now: Seconds) -> Option<Measurement> {
        let calls = f64::from(self.ended);
        let time = self.time / calls;
        (self.ended > 1).then(|| Measurement {
            load: self.load / calls,
            time,
            variance: (self.time_squared - calls * time * time).max(0.0) / (calls - 1.0),
            calls,
            length: now - self.began.unwrap_or(now),
        })
    }
}

impl Measurement {
    /// How far the two times can differ by chance.
    fn noise(self, other: Self) -> f64 {
        let variance = (self.variance * self.calls + other.variance * other.calls)
            / (self.calls + other.calls);
        CONFIDENCE * (variance / self.calls + variance / other.calls).sqrt()
    }

    fn absorb(&mut self, other: Self) {
        let weight = other.calls / (self.calls + other.calls);
        self.time += weight * (other.time - self.time);
        self.variance += weight * (other.variance - self.variance);
        self.calls = (self.calls + other.calls).min(256.0);
    }
}
