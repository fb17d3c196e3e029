//! The bulk window: how many bulk calls may be in flight, over all credentials together.
//!
//! It grows while a cheap read, the probe, takes no longer than usual, and shrinks when it does. What
//! is usual is learned under half the load or less: while the window first grows, and later in a
//! short *dip* now and then.

use std::time::Duration;

use super::delay::{NEGLIGIBLE, ProbeDelays};
use super::throughput::{Enrolment, Measurement, Throughput};
use crate::schedule::clock::{ALREADY, NEVER, Seconds};

const SMALLEST: f64 = 3.0;
/// A larger `x-ms-dop-hint` is not believed.
const LARGEST_START: f64 = 64.0;
/// The time between probes, and the same once the window has settled.
const PROBE_GAP: Seconds = 0.26;
const SETTLED_PROBE_GAP: Seconds = 0.5;
/// How long no probe is sent after one was refused, or failed.
const AFTER_REFUSAL: Seconds = 600.0;
const AFTER_FAILURE: Seconds = 1.0;
/// The logarithm of the factor by which one probe moves the window, at the least and at the most.
const SMALLEST_STEP: f64 = 0.012;
const LARGEST_STEP: f64 = std::f64::consts::LN_2;
/// Beyond this size a step is shorter, since a step too far makes a longer queue.
const SMALL: f64 = 16.0;
const LARGE_WINDOW_S_STEP: f64 = 0.47;
/// After this many probes in a row without a queue, each further one lengthens the step by this factor.
const CALM_PROBES: u32 = 4;
const STEP_GROWTH: f64 = 1.6;
/// The least cut for each tolerance by which a probe is too slow, and the most for a lone slow probe.
const CUT: f64 = 0.03;
const CHANCE_CUT: f64 = 0.12;
/// Growth in calls beside the step. It favours small windows, so those of replicas draw level.
const EVEN_GROWTH: f64 = 0.12;
/// The time between dips: at least this long, and this many times the last one's length.
const DIP_GAP: Seconds = 30.0;
const DIP_GAP_IN_DIPS: f64 = 10.0;
/// A regular dip divides the window by this; any other halves it.
const DIP_DEPTH: f64 = 4.0;
const PROBES_IN_A_DIP: usize = 4;
/// If reducing the load makes things this many times quicker, even that load may be too much.
const TOO_LARGE: f64 = 1.5;
/// A window that nothing waits on keeps this part of its size each second, down to what is in use.
const KEPT_UNUSED: f64 = 0.95;
/// After this long without a bulk call, everything is measured anew.
const FORGET_AFTER: Seconds = 60.0;
/// The window counts as the limit for this long after a call waited on it.
const BINDS_FOR: Seconds = 1.0;

/// What came of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    /// From sending it to the head of its answer.
    Answered(Duration),
    /// The user may not read it.
    Refused,
    Failed,
}

#[derive(Debug)]
pub struct BulkWindow {
    size: f64,
    step: f64,
    /// The size to start at.
    hint: f64,
    delays: ProbeDelays,
    throughput: Throughput,
    dip: Option<Dip>,
    next_dip: Seconds,
    /// The Unix time at which the scheduler's time began.
    unix_time: Seconds,
    /// Whether the last probe was slower than is tolerated.
    crowded: bool,
    /// How many in a row were not.
    calm: u32,
    /// The load under which the probe that is on its way left.
    probing: Option<f64>,
    probed_at: Seconds,
    no_probe_until: Seconds,
    waited_at: Seconds,
    load: Load,
}

#[derive(Debug)]
struct Dip {
    began: Seconds,
    /// One of those that come by the clock. Only they measure throughput too.
    regular: bool,
    /// Whether the calls in flight have come down to the reduced limit.
    drained: bool,
    /// What is still to be measured then.
    probes: usize,
    round: bool,
    /// The probe's delay under the full load, if nothing is known of the usual one.
    full_delay: Option<Seconds>,
}

/// The calls in flight under the window.
#[derive(Debug, Default)]
struct Load {
    calls: u32,
    /// The integral of `calls` over time, up to `changed`.
    area: f64,
    changed: Seconds,
    /// The most calls since `reviewed`.
    peak: u32,
    reviewed: Seconds,
}

/// A call in flight under the window.
#[derive(Debug)]
pub struct BulkCall {
    at: Seconds,
    area: f64,
    pub operations: usize,
    enrolment: Enrolment,
}

impl BulkWindow {
    pub fn new() -> Self {
        Self {
            size: SMALLEST,
            step: LARGEST_STEP,
            hint: SMALLEST,
            delays: ProbeDelays::default(),
            throughput: Throughput::new(),
            dip: None,
            next_dip: NEVER,
            unix_time: 0.0,
            crowded: false,
            calm: 0,
            probing: None,
            probed_at: ALREADY,
            no_probe_until: ALREADY,
            waited_at: ALREADY,
            load: Load::default(),
        }
    }

    pub fn size(&self) -> u32 {
        self.size as u32
    }

    pub fn in_flight(&self) -> u32 {
        self.load.calls
    }

    /// The calls that may be in flight now.
    pub fn limit(&self) -> u32 {
        // The first probe has to find the database as it is without us.
        let unmeasured = self.delays.is_empty() && self.no_probe_until == ALREADY;
        match self.dip {
            Some(Dip { regular: true, .. }) => (self.size / DIP_DEPTH).max(SMALLEST) as u32,
            Some(_) => self.light_load() as u32,
            None if unmeasured => SMALLEST as u32,
            None => self.size(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.load.calls >= self.limit()
    }

    pub fn binds(&self, now: Seconds) -> bool {
        now < self.waited_at + BINDS_FOR
    }

    pub fn set_unix_time(&mut self, now: Seconds, unix_time: Seconds) {
        self.unix_time = unix_time - now;
    }

    pub fn set_hint(&mut self, hint: u32) {
        let hint = f64::from(hint).clamp(SMALLEST, LARGEST_START);
        if hint != self.hint && self.step == LARGEST_STEP {
            self.size = self.size.max(hint);
            self.throughput.allow(hint);
        }
        self.hint = hint;
    }

    /// Notes that a call waits for nothing but the window.
    pub fn note_waiting(&mut self, now: Seconds) {
        self.waited_at = now;
        // A dip that fell due while nothing waited would be out of step with other replicas.
        if self.next_dip == NEVER || self.dip.is_none() && now > self.next_dip + DIP_GAP / 3.0 {
            self.next_dip = self.dip_time(now + DIP_GAP / 3.0, 0.0);
        }
        if self.dip.is_none() && now >= self.next_dip {
            self.begin_dip(now, PROBES_IN_A_DIP, true);
        }
    }

    pub fn start(&mut self, now: Seconds, operations: usize) -> BulkCall {
        self.review(now);
        self.load.set(now, self.load.calls + 1);
        BulkCall {
            at: now,
            area: self.load.area,
            operations,
            enrolment: self.throughput.enrol(now, self.load.calls),
        }
    }

    /// `served` tells whether the call's time says anything about the database.
    pub fn finish(&mut self, now: Seconds, call: BulkCall, served: bool) {
        self.leave(now);
        let latency = now - call.at;
        if !served || latency <= 0.0 {
            return self.throughput.withdraw(call.enrolment);
        }
        let load = (self.load.area - call.area) / latency;
        // A time that is negligible as a whole cannot show a queue.
        let time = latency.max(2.0 * NEGLIGIBLE) / call.operations.max(1) as f64;
        if let Some(round) = self.throughput.record(now, call.enrolment, load, time) {
            self.take_round(now, round);
        }
    }

    /// Counts calls that are in flight already. Unless the window is known to be the limit, it makes
    /// room for them, and finds out from there whether they are too many.
    pub fn adopt(&mut self, now: Seconds, calls: u32) {
        self.review(now);
        self.load.set(now, self.load.calls + calls);
        if self.binds(now) || now < self.no_probe_until {
            return;
        }
        self.size = self.size.max(self.load.calls.into());
        self.throughput.allow(TOO_LARGE * self.size);
        if self.delays.is_empty() {
            self.begin_dip(now, 1, false);
        }
    }

    /// Stops counting a call.
    pub fn leave(&mut self, now: Seconds) {
        self.load.set(now, self.load.calls - 1);
        self.note_drain();
    }

    fn note_drain(&mut self) {
        let drained = self.load.calls <= self.limit();
        if let Some(dip) = self.dip.as_mut().filter(|dip| drained && !dip.drained) {
            dip.drained = true;
            self.throughput.start_round();
        }
    }

    /// When a probe is due, if a call waits on the window then.
    pub fn next_probe(&self) -> Seconds {
        let gap = match &self.dip {
            _ if self.probing.is_some() => NEVER,
            Some(dip) if self.delays.is_empty() && dip.full_delay.is_none() => PROBE_GAP,
            Some(dip) if !dip.drained || dip.probes == 0 => NEVER,
            None if self.delays.is_empty() && self.load.calls > self.limit() => NEVER,
            None if self.step == SMALLEST_STEP && !self.crowded => SETTLED_PROBE_GAP,
            Some(_) | None => PROBE_GAP,
        };
        match gap {
            NEVER => NEVER,
            gap => (self.probed_at + gap).max(self.no_probe_until),
        }
    }

    pub fn start_probe(&mut self, now: Seconds) {
        (self.probing, self.probed_at) = (Some(self.load.calls.into()), now);
    }

    pub fn finish_probe(&mut self, now: Seconds, result: ProbeResult) {
        let Some(load) = self.probing.take() else {
            return;
        };
        let pause = match result {
            ProbeResult::Answered(delay) => return self.take_delay(now, load, delay.as_secs_f64()),
            ProbeResult::Refused => AFTER_REFUSAL,
            ProbeResult::Failed => AFTER_FAILURE,
        };
        self.no_probe_until = now + pause;
        if self.dip.take().is_some() && self.delays.is_empty() {
            self.start_over();
        }
        self.follow_throughput(now);
    }

    fn take_delay(&mut self, now: Seconds, load: f64, delay: Seconds) {
        self.no_probe_until = ALREADY;
        let (unmeasured, light) = (self.delays.is_empty(), self.light_load());
        self.delays.add(load, delay);
        let Some(dip) = &mut self.dip else {
            return self.steer(now, load, self.delays.rise(delay));
        };
        let gain = dip.full_delay.map_or(1.0, |full| full / delay);
        if unmeasured && delay <= 2.0 * NEGLIGIBLE {
            // So short a delay leaves no room for a queue.
            self.delays.take_as_quiet(now, load, false);
            self.end_dip(now);
        } else if load > light {
            dip.full_delay = unmeasured.then_some(delay);
        } else if gain > TOO_LARGE {
            self.start_over();
        } else {
            dip.probes = dip.probes.saturating_sub(1);
            let done = dip.probes == 0 && !dip.round;
            self.delays.take_as_quiet(now, light, false);
            if done {
                self.end_dip(now);
            }
        }
    }

    /// The step lengthens while probes agree that there is room, and shortens when one does not. So
    /// the window crosses a wide range quickly, and moves little once it is near the right size.
    fn steer(&mut self, now: Seconds, load: f64, rise: f64) {
        let was_crowded = std::mem::replace(&mut self.crowded, rise > 1.0);
        let unsure = self.delays.missing() > 0;
        if self.crowded {
            // One slow probe can be chance, so it undoes little more than the last step.
            let most = if was_crowded {
                LARGEST_STEP
            } else {
                self.step.max(CHANCE_CUT)
            };
            let cut = ((self.step / 2.0).max(CUT) * (rise - 1.0)).min(most);
            self.size = self
                .size
                .min(load.max(self.size) * (-cut).exp())
                .max(SMALLEST);
            self.step = (self.step / rise.powi(2).min(16.0)).max(SMALLEST_STEP);
            self.calm = 0;
        } else {
            let room = (2.0 * (1.0 - rise)).min(1.0);
            let step = if self.size < SMALL {
                self.step
            } else {
                self.step.min(LARGE_WINDOW_S_STEP)
            };
            let grown = self.size * (step * room).exp() + EVEN_GROWTH;
            self.size = grown.min(self.throughput.limit(now)).max(self.size);
            self.calm += 1;
            if self.calm >= CALM_PROBES || unsure && rise < 0.5 {
                self.step = (STEP_GROWTH * self.step).min(LARGEST_STEP);
            }
        }
        // Until the usual delay is known, a probe that shows no queue vouches for all earlier ones.
        let vouched = if unsure && rise < 0.5 { load } else { 0.0 };
        let light = self.light_load().max(vouched);
        self.delays
            .take_as_quiet(now, light, self.size < SMALLEST + 1.0);
        if unsure && was_crowded && self.crowded {
            self.begin_dip(now, self.delays.missing().clamp(1, PROBES_IN_A_DIP), false);
        }
    }

    fn take_round(&mut self, now: Seconds, round: Measurement) {
        match &mut self.dip {
            None => {
                self.throughput.steer(round);
                self.follow_throughput(now);
            }
            Some(dip) if dip.drained && dip.round => {
                dip.round = false;
                if self.throughput.calibrate(round) > TOO_LARGE {
                    self.start_over();
                } else if dip.probes == 0 {
                    self.end_dip(now);
                }
            }
            Some(_) => {}
        }
    }

    /// Throughput always caps the window, and raises it too while there are no probes.
    fn follow_throughput(&mut self, now: Seconds) {
        let limit = self.throughput.limit(now).max(SMALLEST);
        if limit < self.size || now < self.no_probe_until && self.binds(now) {
            self.size = limit;
        }
    }

    fn light_load(&self) -> f64 {
        (self.size / 2.0).max(SMALLEST)
    }

    /// Dips fall on round times of the wall clock. So replicas dip together, and see the database
    /// without each other's queue.
    fn dip_time(&self, after: Seconds, gap: Seconds) -> Seconds {
        let period = DIP_GAP * (gap / DIP_GAP).max(1.0).log2().ceil().exp2();
        ((after + self.unix_time) / period).ceil() * period - self.unix_time
    }

    fn begin_dip(&mut self, now: Seconds, probes: usize, regular: bool) {
        self.dip = Some(Dip {
            began: now,
            probes: if now < self.no_probe_until { 0 } else { probes },
            regular,
            round: regular,
            drained: false,
            full_delay: None,
        });
        self.note_drain();
    }

    fn end_dip(&mut self, now: Seconds) {
        if let Some(dip) = self.dip.take() {
            if dip.regular {
                self.delays.trust_newest(now, PROBES_IN_A_DIP);
                self.next_dip = self.dip_time(now, DIP_GAP_IN_DIPS * (now - dip.began));
            }
            self.throughput.start_round();
        }
    }

    /// Forgets what was measured, and grows again from the smallest size.
    fn start_over(&mut self) {
        self.throughput.forget();
        self.throughput.allow(self.hint);
        (self.size, self.step, self.crowded) = (self.hint, LARGEST_STEP, false);
        (self.dip, self.next_dip) = (None, NEVER);
        self.delays = ProbeDelays::default();
    }

    /// Shrinks a window that nothing waits on. No probe is sent then, so a window that stayed large
    /// would not notice the database filling up.
    fn review(&mut self, now: Seconds) {
        let Load {
            calls,
            peak,
            changed,
            reviewed,
            ..
        } = self.load;
        if now - reviewed < BINDS_FOR {
            return;
        }
        (self.load.peak, self.load.reviewed) = (calls, now);
        if calls == 0 && now - changed > FORGET_AFTER {
            self.start_over();
        } else if !self.binds(now) {
            let needed = f64::from(peak.saturating_sub(1)).max(self.hint);
            let kept = self.size * KEPT_UNUSED.powf(now - reviewed);
            self.size = self.size.min(kept.max(needed));
        }
    }
}

impl Load {
    fn set(&mut self, now: Seconds, calls: u32) {
        self.area += f64::from(self.calls) * (now - self.changed);
        (self.calls, self.changed, self.peak) = (calls, now, self.peak.max(calls));
    }
}
