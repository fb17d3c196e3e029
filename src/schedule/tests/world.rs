//! Runs callers, schedulers and the service's model against each other in virtual time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::database::{Database, Probe};
use super::outcome::{Outcome, Served};
use super::scenario::{Route, Scenario, Shape};
use super::service::Counters;
use crate::schedule::{
    Admission, Affinity, Denial, Feedback, Grant, Mergeable, Place, ProbeResult, Request,
    Scheduler, Shape as CallShape, Share, TokenState,
};

const MAX_WAIT: f64 = 90.0;
/// Timers fire up to this late.
const TICK: f64 = 0.001;
/// More events than any scenario needs, to catch a livelock.
const MAX_EVENTS: u64 = 20_000_000;

#[derive(Clone, Copy)]
struct Call {
    /// `None` for a probe.
    load: Option<usize>,
    affinity: Affinity,
    born: f64,
    parts: u32,
    /// Of each part.
    work: f64,
}

/// A call on its way to the service or back.
struct Trip {
    call: Call,
    /// The calls that are merged with it.
    company: Vec<(Call, Place)>,
    user: usize,
    server: usize,
    /// With the gateway that gave it.
    grant: Option<(usize, Grant)>,
    admitted: f64,
    parts_left: u32,
}

enum Event {
    Generate(usize),
    Retry(usize),
    Arrive(Trip),
    /// The call is ready for its next part, or to be answered.
    Proceed(Trip),
    PartDone(Trip),
    Answer(Trip, Feedback),
    Wake(usize),
}

struct Gateway {
    scheduler: Scheduler<Call>,
    timer: Option<(u64, u64)>,
}

struct World<'a> {
    scenario: &'a Scenario,
    origin: Instant,
    now: f64,
    random: fastrand::Rng,
    /// By nanosecond, then by order of creation.
    events: BTreeMap<(u64, u64), Event>,
    created: u64,
    gateways: Vec<Gateway>,
    counters: Vec<Vec<Counters>>,
    database: Database<Trip>,
    outcome: Outcome,
}

impl Scenario {
    pub fn run(&self, seed: u64) -> Outcome {
        let origin = Instant::now();
        let gateway = |(index, &share): (usize, &Share)| {
            let mut scheduler = Scheduler::new(origin, self.settings);
            for user in 0..self.users {
                let id = scheduler.add(&format!("user {user}"), TokenState::Ready);
                scheduler.set_share(id, share);
                // A later gateway with all the limits to itself takes the place of the first.
                if index > 0 && share == Share::WHOLE {
                    scheduler.scout(id);
                }
            }
            Gateway {
                scheduler,
                timer: None,
            }
        };
        let servers = |_| {
            (0..self.rules.servers)
                .map(|_| Counters::default())
                .collect()
        };
        let mut world = World {
            scenario: self,
            origin,
            now: 0.0,
            random: fastrand::Rng::with_seed(seed),
            events: BTreeMap::new(),
            created: 0,
            gateways: self.gateways.iter().enumerate().map(gateway).collect(),
            counters: (0..self.users + self.outsiders).map(servers).collect(),
            database: Database::new(&self.database),
            outcome: Outcome::new(self),
        };
        for (index, load) in self.loads.iter().enumerate() {
            world.after(load.from * self.rules.window, Event::Generate(index));
        }
        while let Some(((nanos, _), event)) = world.events.pop_first() {
            world.now = nanos as f64 / 1e9;
            world.handle(event);
        }
        world.outcome
    }
}

impl World<'_> {
    fn after(&mut self, delay: f64, event: Event) -> (u64, u64) {
        self.created += 1;
        assert!(self.created < MAX_EVENTS, "livelock at {} s", self.now);
        let mut due = self.now + delay;
        if let Some(stall) = self.scenario.stall
            && (stall.service_too || matches!(event, Event::Answer(..) | Event::Wake(_)))
            && (stall.at..stall.at + stall.length).contains(&due)
        {
            due = stall.at + stall.length;
        }
        let key = ((due * 1e9).round() as u64, self.created);
        self.events.insert(key, event);
        key
    }

    fn travel(&mut self, event: Event) {
        let cold = self.scenario.cold_start * (1.0 - self.now).max(0.0);
        let delay = (self.scenario.jitter + cold) * (0.1 + 0.9 * self.random.f64());
        self.after(delay, event);
    }

    fn instant(&self, at: f64) -> Instant {
        self.origin + Duration::from_secs_f64(at)
    }

    fn handle(&mut self, event: Event) {
        let rules = &self.scenario.rules;
        match event {
            Event::Generate(load) => self.generate(load),
            Event::Retry(load) => self.go_on(load),
            Event::Arrive(mut trip) => {
                let counters = &mut self.counters[trip.user][trip.server];
                match counters.admit(self.now, rules, trip.call.work * f64::from(trip.parts_left)) {
                    Ok(()) => {
                        self.outcome.peaks[trip.user] =
                            self.outcome.peaks[trip.user].max(counters.running);
                        trip.admitted = self.now;
                        let overhead = self.jittered(self.scenario.database.overhead);
                        self.after(overhead, Event::Proceed(trip));
                    }
                    Err(throttle) => self.travel(Event::Answer(
                        trip,
                        Feedback {
                            throttle: Some(throttle),
                            ..Feedback::default()
                        },
                    )),
                }
            }
            Event::Proceed(trip) => self.proceed(trip),
            Event::PartDone(trip) => {
                if let Some(next) = self.database.leave() {
                    self.run_part(next);
                }
                self.proceed(trip);
            }
            Event::Answer(trip, feedback) => self.answer(trip, feedback),
            Event::Wake(gateway) => self.drive(gateway),
        }
    }

    fn jittered(&mut self, time: f64) -> f64 {
        match self.scenario.database.jitter {
            0.0 => time,
            jitter => time * (1.0 + jitter * (2.0 * self.random.f64() - 1.0)),
        }
    }

    fn proceed(&mut self, trip: Trip) {
        if trip.parts_left > 0 {
            if let Some(trip) = self.database.enter(trip) {
                self.run_part(trip);
            }
            return;
        }
        let counters = &mut self.counters[trip.user][trip.server];
        let feedback = Feedback {
            parallelism_hint: Some(self.scenario.database.hint),
            ..counters.finish(self.now, &self.scenario.rules, self.now - trip.admitted)
        };
        self.travel(Event::Answer(trip, feedback));
    }

    fn run_part(&mut self, mut trip: Trip) {
        let slow = self.scenario.database.slow.contains(&self.now);
        let time = self.jittered(trip.call.work) * if slow { 3.0 } else { 1.0 };
        self.outcome.database_work.push(self.now..self.now + time);
        trip.parts_left -= 1;
        self.after(time, Event::PartDone(trip));
    }

    fn is_running(&self, load: usize) -> bool {
        self.now
            < self.scenario.loads[load].until.min(self.scenario.windows)
                * self.scenario.rules.window
    }

    fn generate(&mut self, load: usize) {
        if !self.is_running(load) {
            return;
        }
        let (calls, pause) = match self.scenario.loads[load].shape {
            Shape::Workers(count) => (count, None),
            Shape::Poisson(rate) => (1, Some(-(1.0 - self.random.f64()).ln() / rate)),
            Shape::Waves { size, every } => (size, Some(every)),
        };
        (0..calls).for_each(|_| self.begin(load));
        if let Some(pause) = pause {
            self.after(pause, Event::Generate(load));
        }
    }

    fn begin(&mut self, index: usize) {
        let load = self.scenario.loads[index];
        let work = load.work
            * if self.random.u8(..10) == 0 {
                load.outlier
            } else {
                1.0
            };
        let work = match load.spread {
            0.0 => work,
            spread => work * (1.0 + spread * (2.0 * self.random.f64() - 1.0)),
        };
        let affinity = Affinity::of(self.random.u64(..).to_le_bytes());
        let call = Call {
            load: Some(index),
            affinity,
            born: self.now,
            parts: load.parts,
            work,
        };
        match load.route {
            Route::Gateway(gateway) => self.submit(gateway, call, None),
            Route::Direct(user) => self.send(call, Vec::new(), user, None),
        }
    }

    fn submit(&mut self, gateway: usize, call: Call, place: Option<Place>) {
        let index = call.load.expect("probes are not submitted");
        let load = self.scenario.loads[index];
        let is_described = load.mergeable && self.gateways[gateway].scheduler.may_merge();
        let request = Request {
            affinity: call.affinity,
            caller: &index.to_string(),
            priority: load.priority,
            unmarked: load.unmarked,
            operations: call.parts as usize,
            deadline: Some(self.instant(call.born + MAX_WAIT)),
            place,
            replay: place.is_some(),
            mergeable: is_described.then_some(Mergeable {
                group: 0,
                shape: CallShape(index as u64),
                bytes: 100,
            }),
        };
        let now = self.instant(self.now);
        match self.gateways[gateway]
            .scheduler
            .submit(now, request, || call)
        {
            Admission::Granted(grant) => self.forward(gateway, call, grant),
            Admission::Queued(_) => {}
            Admission::Refused(refusal) => self.refuse(call, refusal),
        }
        self.drive(gateway);
    }

    fn probe(&mut self, gateway: usize, grant: Grant) {
        self.outcome.probes.push(self.now);
        let (parts, work) = match self.scenario.database.probe {
            Probe::Queued(work) => (1, work),
            Probe::Cached | Probe::Refused => (0, 0.0),
        };
        let call = Call {
            load: None,
            affinity: Affinity::of([]),
            born: self.now,
            parts,
            work,
        };
        self.forward(gateway, call, grant);
    }

    fn forward(&mut self, gateway: usize, call: Call, mut grant: Grant) {
        let company = self.gateways[gateway].scheduler.take_company(&mut grant);
        self.send(
            call,
            company,
            grant.credential().index(),
            Some((gateway, grant)),
        );
    }

    fn send(
        &mut self,
        call: Call,
        company: Vec<(Call, Place)>,
        user: usize,
        grant: Option<(usize, Grant)>,
    ) {
        let server = self.random.usize(..self.scenario.rules.servers);
        self.travel(Event::Arrive(Trip {
            call,
            user,
            server,
            grant,
            admitted: f64::NAN,
            parts_left: call.parts + company.len() as u32,
            company,
        }));
    }

    fn answer(&mut self, trip: Trip, feedback: Feedback) {
        let Trip { call, admitted, .. } = trip;
        let throttled = feedback.throttle.is_some();
        let batch = trip.company.len() + 1;
        let calls = || [call].into_iter().chain(trip.company.iter().map(|it| it.0));
        if let Some(load) = call.load.filter(|_| !throttled) {
            self.outcome.served.extend(calls().map(|call| Served {
                load,
                born: call.born,
                admitted,
                answered: self.now,
                work: call.work * f64::from(call.parts),
                batch,
            }));
        }
        let Some((gateway, mut grant)) = trip.grant else {
            return;
        };
        let (now, place) = (self.instant(self.now), grant.place());
        let scheduler = &mut self.gateways[gateway].scheduler;
        scheduler.answered(now, &mut grant, feedback);
        scheduler.release(now, grant);
        self.outcome.throttles += usize::from(throttled);
        let Some(load) = call.load else {
            let result = match self.scenario.database.probe {
                _ if throttled => ProbeResult::Failed,
                Probe::Refused => ProbeResult::Refused,
                _ => ProbeResult::Answered(Duration::from_secs_f64(self.now - call.born)),
            };
            scheduler.probed(now, result);
            return self.drive(gateway);
        };
        if throttled {
            for (call, place) in [(call, place)].into_iter().chain(trip.company) {
                self.submit(gateway, call, Some(place));
            }
            return;
        }
        if self.scenario.loads[load].mergeable {
            let latency = Duration::from_secs_f64(self.now - admitted);
            scheduler.learn_costs(&vec![(CallShape(load as u64), 100); batch], latency);
        }
        self.drive(gateway);
        (0..batch).for_each(|_| self.go_on(load));
    }

    fn refuse(&mut self, call: Call, refusal: Denial) {
        self.outcome.refused += 1;
        if let Some(load) = call.load {
            self.after(refusal.retry_after.as_secs_f64(), Event::Retry(load));
        }
    }

    fn go_on(&mut self, load: usize) {
        if matches!(self.scenario.loads[load].shape, Shape::Workers(_)) && self.is_running(load) {
            self.begin(load);
        }
    }

    fn drive(&mut self, gateway: usize) {
        let now = self.instant(self.now);
        while let Some((call, verdict)) = self.gateways[gateway].scheduler.poll(now) {
            let until = call.load.map(|load| self.scenario.loads[load].until);
            let hung_up = until.is_some_and(|until| self.now >= until * self.scenario.rules.window);
            match verdict {
                Ok(grant) if hung_up => self.gateways[gateway].scheduler.give_back(now, grant),
                Ok(grant) => self.forward(gateway, call, grant),
                Err(refusal) => self.refuse(call, refusal),
            }
        }
        if let Some(grant) = self.gateways[gateway].scheduler.poll_probe(now) {
            self.probe(gateway, grant);
        }
        if let Some(timer) = self.gateways[gateway].timer.take() {
            self.events.remove(&timer);
        }
        if let Some(wakeup) = self.gateways[gateway].scheduler.next_wakeup() {
            assert!(wakeup > now, "the driver would spin");
            let delay = (wakeup - now).as_secs_f64() + TICK * self.random.f64();
            self.gateways[gateway].timer = Some(self.after(delay, Event::Wake(gateway)));
        }
    }
}
