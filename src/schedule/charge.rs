//! What the remaining-time header says about how much latency the execution budget holds.

use super::clock::Seconds;
use super::header::Liveness;
use super::trend::Trend;

/// The service's documented budget, in windows: 1200 s in 300 s.
pub(super) const USUAL_BUDGET: f64 = 4.0;

/// A higher charge than this is other programs' spending, and says nothing about our calls.
const MAX_CHARGE: f64 = 4.0;

/// The charge from before a stall is kept in mind for this many windows.
const STALL_WINDOWS: f64 = 2.0;

/// Answers overtake each other, so one header may describe a slightly different moment than our own
/// figure beside it. Averages of both over a short time do match.
#[derive(Debug, Default)]
pub(super) struct ChargeMeter {
    header: Liveness,
    /// The largest remainder ever reported, which the service's budget is at least.
    fullest: Seconds,
    readings: Trend<16>,
    used: Trend<16>,
    remaining: Trend<16>,
    estimate: Option<Estimate>,
    /// The charge before the last stall, and until when it is a floor.
    before_stall: Option<(f64, Seconds)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// Seconds charged for each second of our latency.
    pub charge: f64,
    /// The latency that we may have in the window.
    pub allowance: Seconds,
    /// The part of the service's budget that is left.
    pub left: f64,
}

impl ChargeMeter {
    pub fn estimate(&self) -> Option<Estimate> {
        self.estimate
    }

    /// A stall lengthens our latencies whether the service charges for it or not, so until they have
    /// left the window calls may seem cheaper than they are.
    pub fn note_stall(&mut self, now: Seconds, window: Seconds) {
        let charge = self.estimate.map(|it| it.charge.min(1.0));
        let floor = |charge| (charge, now + STALL_WINDOWS * window);
        self.before_stall = self.before_stall.or(charge.map(floor));
    }

    /// `used` is our latency in the window, and `share` our part of the credential.
    pub fn read(
        &mut self,
        now: Seconds,
        window: Seconds,
        share: f64,
        used: Seconds,
        remaining: Seconds,
        weight: f64,
    ) {
        self.before_stall.take_if(|&mut (_, until)| until <= now);
        // The header stops at zero, and does not say by how much the budget is overdrawn.
        if remaining <= 0.0 {
            return self.read_bound(window, share, used, 0.0, remaining);
        }
        self.see(remaining);
        self.readings.add(now, window, weight);
        self.used.add(now, window, weight * used);
        self.remaining.add(now, window, weight * remaining);
        let average = |sum: Trend<16>| sum.rate(now, window) / self.readings.rate(now, window);
        let estimate = self.interpret(window, share, average(self.used), average(self.remaining));
        self.estimate = self.header.is_live().then_some(estimate);
    }

    /// Takes a reading when the service may have forgotten some of `used`. It can only lower the allowance.
    pub fn read_bound(
        &mut self,
        window: Seconds,
        share: f64,
        used: Seconds,
        running: Seconds,
        remaining: Seconds,
    ) {
        self.see(remaining);
        // The service may have charged `running` too. The less is left, the less we count on that.
        let used = used + running * remaining / self.budget(window);
        let bound = self.interpret(window, share, used, remaining);
        if self.header.is_live()
            && self
                .estimate
                .is_none_or(|it| bound.allowance < it.allowance)
        {
            self.estimate = Some(bound);
        }
    }

    fn budget(&self, window: Seconds) -> Seconds {
        self.fullest.max(USUAL_BUDGET * window)
    }

    fn see(&mut self, remaining: Seconds) {
        self.header.see(remaining);
        self.fullest = self.fullest.max(remaining);
    }

    /// Puts all that is missing from the budget down to us. If others spent some of it, the charge
    /// comes out too high, which leaves them their part of the rest. The documented budget is only a
    /// guess, so it may not imply a charge above the latency.
    fn interpret(
        &self,
        window: Seconds,
        share: f64,
        used: Seconds,
        remaining: Seconds,
    ) -> Estimate {
        let used = used.max(1e-6);
        let budget = self.budget(window);
        let seen = ((self.fullest - remaining) / used).min(MAX_CHARGE);
        let presumed = ((budget - remaining) / used).min(1.0 / share);
        let charge = seen.max(presumed).max(1e-6);
        let allowance = match self.before_stall {
            None => used + remaining / charge,
            Some((floor, _)) if remaining > 0.0 => used + remaining / charge.max(floor),
            // The stall may have overdrawn the budget by any amount.
            Some((floor, _)) => used.min(budget / charge.max(floor)),
        };
        Estimate {
            charge,
            allowance,
            left: remaining / budget,
        }
    }
}
