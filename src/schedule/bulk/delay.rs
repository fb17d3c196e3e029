//! How much longer the probe takes now than it does while we leave the database alone.

use std::collections::VecDeque;

use crate::schedule::clock::Seconds;

/// A rise of this much is never taken for a queue...
pub const NEGLIGIBLE: Seconds = 0.004;
/// ...nor is one of this part of the usual delay, or of this many times its usual deviation.
const TOLERATED: f64 = 0.08;
const TOLERATED_DEVIATIONS: f64 = 2.6;
/// This part more is tolerated while there are too few samples to show the jitter.
const TOLERATED_AT_FIRST: f64 = 0.3;
/// How many samples are kept of each kind. The oldest go, so no lucky one counts for ever.
const KEPT: usize = 16;
/// With this many quiet samples, the usual delay counts as known.
const ENOUGH: usize = 10;
/// Once all are there, it rises by at most this part each second, since a rise may be the queue of another
/// replica, which would then take ours for usual in turn...
const AGEING: f64 = 0.001;
/// ...and by this part while we can give way no further.
const AGEING_AT_SMALLEST: f64 = 0.01;

#[derive(Debug, Default)]
pub struct ProbeDelays {
    /// Taken under a load that has since proved light.
    quiet: VecDeque<Seconds>,
    /// The others, each with the bulk calls that were in flight.
    recent: VecDeque<(f64, Seconds)>,
    /// How many samples have ever counted as quiet.
    counted: usize,
    usual: Option<Usual>,
}

#[derive(Clone, Copy, Debug)]
struct Usual {
    /// A median and not a minimum, so that jitter does not look like a queue.
    delay: Seconds,
    tolerance: Seconds,
    known: bool,
    at: Seconds,
}

impl ProbeDelays {
    pub fn is_empty(&self) -> bool {
        self.usual.is_none()
    }

    /// How many more quiet samples it takes to know the usual delay.
    pub fn missing(&self) -> usize {
        ENOUGH.saturating_sub(self.counted)
    }

    pub fn add(&mut self, load: f64, delay: Seconds) {
        push(&mut self.recent, (load, delay));
    }

    /// Counts the samples that were taken under a load of at most `light` as quiet ones.
    pub fn take_as_quiet(&mut self, now: Seconds, light: f64, at_smallest: bool) {
        self.recent.retain(|&(load, delay)| {
            if load <= light {
                push(&mut self.quiet, delay);
                self.counted += 1;
            }
            load > light
        });
        let Some(delay) = median(self.quiet.iter().copied()) else {
            return;
        };
        let mut deviations: Vec<_> = self.quiet.iter().map(|it| (it - delay).abs()).collect();
        deviations.sort_by(f64::total_cmp);
        deviations.truncate(deviations.len() - deviations.len() / 6);
        let deviation = deviations.iter().sum::<f64>() / deviations.len() as f64;
        let doubt = TOLERATED_AT_FIRST * self.missing() as f64 / ENOUGH as f64;
        let tolerance = ((TOLERATED + doubt) * delay).max(TOLERATED_DEVIATIONS * deviation);
        let mut usual = Usual {
            delay,
            tolerance: tolerance.max(NEGLIGIBLE),
            known: self.counted >= KEPT,
            at: now,
        };
        if let Some(old) = self.usual.filter(|old| old.known) {
            let rate = if at_smallest {
                AGEING_AT_SMALLEST
            } else {
                AGEING
            };
            let ageing = rate * (now - old.at);
            let room = ageing * old.delay.max(10.0 * NEGLIGIBLE);
            usual.delay = usual.delay.min(old.delay + room);
            usual.tolerance = usual.tolerance.min(old.tolerance + room / 2.0);
        }
        self.usual = Some(usual);
    }

    /// Drops the quiet samples that are far above the newest few. They held another replica's queue.
    pub fn trust_newest(&mut self, now: Seconds, count: usize) {
        let newest = || self.quiet.iter().rev().take(count).copied();
        let (low, high) = (
            newest().fold(f64::MAX, f64::min),
            newest().fold(0.0, f64::max),
        );
        let limit = high + (high - low).max(NEGLIGIBLE);
        self.quiet.retain(|&delay| delay <= limit);
        self.take_as_quiet(now, 0.0, false);
    }

    /// How far `delay` is above the usual one, where 1 is as far as is tolerated.
    pub fn rise(&self, delay: Seconds) -> f64 {
        self.usual
            .map_or(0.0, |usual| (delay - usual.delay) / usual.tolerance)
    }
}

fn push<T>(samples: &mut VecDeque<T>, sample: T) {
    if samples.len() == KEPT {
        samples.pop_front();
    }
    samples.push_back(sample);
}

fn median(samples: impl Iterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<_> = samples.collect();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len().checked_sub(1)?;
    Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}
