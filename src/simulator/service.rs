//! The life of a call: who makes it, whether the limits let it in, and what it is charged.

use std::time::Duration;

use tokio::sync::SemaphorePermit;
use uuid::Uuid;

use super::DEFAULT_TENANT;
use super::entra::User;
use super::faults::{Fault, deadlock};
use super::limits::{Limit, Refusal, Seat};
use super::message::{Ending, Error, Reply, Request};
use super::odata::{Batch, Session, Tables, Work};
use super::pause::pause;
use super::settings::Settings;
use super::soap::{SoapRequest, as_fault, is_soap};
use super::stats::Counts;
use super::world::World;

const MAX_URL: usize = 32_768;

pub async fn handle(world: &World, settings: &Settings, origin: &str, request: &Request) -> Ending {
    let bearer = request.header("authorization");
    let token = bearer.and_then(|value| value.strip_prefix("Bearer "));
    let user = token.and_then(|token| world.directory.lock().user(token, origin, world.now()));
    if settings.log > 0 {
        let name = user.as_ref().map(|user| &*user.name);
        let mut log = world.requests.lock();
        log.push(request, name, world.now(), settings.log);
    }
    let Some(user) = user else {
        world.counts.lock().unauthenticated += 1;
        return Ending::Whole(challenge(settings, origin));
    };

    let mut call = Call::new(world, settings, &user, request);
    match call.run(origin).await {
        Ending::Whole(reply) if is_soap(request) => Ending::Whole(call.stamp(as_fault(reply))),
        Ending::Whole(reply) => Ending::Whole(call.stamp(reply)),
        broken => broken,
    }
}

fn challenge(settings: &Settings, origin: &str) -> Reply {
    let tenant = settings.tenant_id.as_deref().unwrap_or(DEFAULT_TENANT);
    Reply::empty(401).with(
        "www-authenticate",
        format_args!(
            "Bearer authorization_uri={origin}/{tenant}/oauth2/authorize, resource_id={origin}/"
        ),
    )
}

fn impersonated(request: &Request) -> Option<&str> {
    let by_object_id = request.header("callerobjectid");
    by_object_id.or_else(|| request.header("mscrmcallerid"))
}

fn affinity(request: &Request) -> Option<u16> {
    let mut cookies = request.header("cookie")?.split(';');
    cookies.find_map(|cookie| cookie.trim().strip_prefix("ARRAffinity=")?.parse().ok())
}

struct Call<'a> {
    world: &'a World,
    settings: &'a Settings,
    user: &'a User,
    request: &'a Request,
    seat: Seat,
    /// The moment up to which execution time has been charged.
    charged_until: Duration,
    /// When the work so far is due to end. Sleeping towards it keeps timer error from adding up.
    due: Duration,
    /// Its slot of the database, if that has a limited number.
    slot: Option<SemaphorePermit<'a>>,
}

impl<'a> Call<'a> {
    fn new(world: &'a World, settings: &'a Settings, user: &'a User, request: &'a Request) -> Self {
        let payer = impersonated(request).filter(|_| settings.charge_impersonated);
        let payer = payer.unwrap_or(&user.name);
        let now = world.now();
        Self {
            world,
            settings,
            user,
            request,
            seat: world.limits.lock().seat(payer, affinity(request), settings),
            charged_until: now,
            due: now,
            slot: None,
        }
    }

    async fn run(&mut self, origin: &str) -> Ending {
        self.count(|counts| counts.requests += 1);
        if let Err(error) = self.user.may_call() {
            return Ending::Whole(error.into());
        }
        if origin.len() + self.request.target.len() > MAX_URL {
            return Ending::Whole(Error::new(414, "", "The request URL is too long.").into());
        }
        let Self { world, seat, .. } = *self;
        let admitted = world.limits.lock().admit(seat, self.settings, world.now());
        if let Err(refusal) = admitted {
            return Ending::Whole(self.refuse(refusal));
        }

        let fault = world
            .faults
            .lock()
            .draw(self.request, Some(&self.user.name));
        self.count(|counts| {
            counts.in_flight += 1;
            counts.peak_in_flight = counts.peak_in_flight.max(counts.in_flight);
            counts.faults += u64::from(fault.is_some());
        });
        let ending = Fault::around(fault, self.execute(origin, fault)).await;
        self.slot = None;
        self.charge();
        self.count(|counts| counts.in_flight -= 1);
        world.limits.lock().finish(seat);
        ending
    }

    async fn execute(&mut self, origin: &str, fault: Option<Fault>) -> Reply {
        if let Some(Fault::Throttle { limit, retry_after }) = fault {
            return self.throttle(Refusal { limit, retry_after });
        }
        self.due = self.world.now();
        self.take(self.settings.overhead).await;
        let is_probe = self.request.path().ends_with("/organizations");
        if !(is_probe && self.settings.cached_probe) {
            self.use_database(self.request.latency(self.settings)).await;
        }
        self.interpret(origin, fault)
            .await
            .unwrap_or_else(Reply::from)
    }

    async fn interpret(&mut self, origin: &str, fault: Option<Fault>) -> Result<Reply, Error> {
        let Self {
            request, settings, ..
        } = *self;
        if is_soap(request) {
            return self.interpret_soap(origin).await;
        }
        let acting_as = impersonated(request).map(Uuid::parse_str).transpose();
        let acting_as =
            acting_as.map_err(|_| Error::bad_request("The caller id is not a GUID."))?;
        let session = Session::new(origin, request, self.user, acting_as, settings)?;
        if !session.is_batch(request) {
            return Ok(self.work(|tables| session.execute(tables, request)).await);
        }

        let mut batch = Batch::parse(&session, request)?;
        let mut throttled = None;
        while let Some(unit) = batch.next_unit() {
            throttled = throttled.or_else(|| self.refusal_between_parts(batch.answered(), fault));
            let answer = match throttled {
                Some(refusal) => unit.refused(self.throttle(refusal)),
                None if matches!(fault, Some(Fault::DeadlockPart(n)) if n == batch.answered()) => {
                    unit.refused(deadlock())
                }
                None => self.work(|tables| unit.execute(&session, tables)).await,
            };
            batch.record(answer);
            if !settings.batches_keep_slot {
                self.slot = None;
            }
        }
        Ok(batch.reply(settings))
    }

    async fn interpret_soap(&mut self, origin: &str) -> Result<Reply, Error> {
        let soap = SoapRequest::parse(self.request)?;
        let (acting_as, parts) = (soap.acting_as(), u32::from(soap.is_multiple()));
        let mut outcomes = Vec::new();
        for message in soap.messages() {
            let request = message.request()?;
            let session = Session::new(origin, &request, self.user, acting_as, self.settings)?;
            let reply = self.work(|tables| {
                let (reply, work) = session.execute(tables, &request);
                (reply, Work { parts, ..work })
            });
            let outcome = message.response(reply.await);
            let stops = outcome.is_err() && !soap.continues_on_error();
            outcomes.push(outcome);
            if stops {
                break;
            }
        }
        Ok(soap.reply(outcomes))
    }

    fn refusal_between_parts(&mut self, done: usize, fault: Option<Fault>) -> Option<Refusal> {
        match fault {
            Some(Fault::ThrottleBatch { after, retry_after }) if done >= after => Some(Refusal {
                limit: Limit::Execution,
                retry_after,
            }),
            _ if self.settings.throttle_parts => {
                self.charge();
                let mut limits = self.world.limits.lock();
                limits.out_of_time(self.seat, self.settings, self.world.now())
            }
            _ => None,
        }
    }

    /// Runs one transaction, and then takes the time that it is meant to have taken.
    async fn work<T>(&mut self, transaction: impl FnOnce(&mut Tables) -> (T, Work)) -> T {
        let (result, work) = transaction(&mut self.world.tables.lock());
        if work.writes > 0 {
            self.count(|counts| counts.writes += work.writes);
        }
        let parts = self.settings.part_latency.saturating_mul(work.parts);
        let rows = self.settings.row_latency.saturating_mul(work.bulk_rows);
        let time = parts.saturating_add(rows).saturating_add(work.page_time);
        let time = match work.writes > 0 && work.parts == 0 && work.bulk_rows == 0 {
            true => time.saturating_add(self.settings.write_latency),
            false => time,
        };
        if !time.is_zero() {
            self.use_database(time).await;
        }
        result
    }

    /// Waits for a slot unless the call has one, and keeps it afterwards.
    async fn use_database(&mut self, time: Duration) {
        if let Some(database) = self.world.database.as_ref().filter(|_| self.slot.is_none()) {
            let queued = self.world.now();
            self.slot = database.acquire().await.ok();
            self.due = self.due.saturating_add(self.world.now() - queued);
        }
        let taken = self.take(time).await;
        self.world.counts.lock().database_seconds += taken.as_secs_f64();
    }

    /// Returns the time with its jitter.
    async fn take(&mut self, mut time: Duration) -> Duration {
        if self.settings.jitter > 0.0 {
            let deviation = self.settings.jitter * (2.0 * self.world.jitter.lock().f64() - 1.0);
            time =
                Duration::try_from_secs_f64(time.as_secs_f64() * (1.0 + deviation)).unwrap_or(time);
        }
        self.due = self.due.saturating_add(time);
        pause(self.due.saturating_sub(self.world.now())).await;
        time
    }

    fn charge(&mut self) {
        let now = self.world.now();
        let seconds = (now - self.charged_until).as_secs_f64() * self.settings.charge_ratio;
        self.charged_until = now;
        let charge = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        self.world.limits.lock().charge(self.seat, charge, now);
        self.count(|counts| counts.execution_seconds += seconds);
    }

    /// Refuses a call that was already admitted, and starts the lock-out.
    fn throttle(&self, refusal: Refusal) -> Reply {
        let Self {
            world,
            seat,
            settings,
            ..
        } = *self;
        world
            .limits
            .lock()
            .lock(seat, refusal, settings, world.now());
        self.refuse(refusal)
    }

    fn refuse(&self, refusal: Refusal) -> Reply {
        self.count(|counts| counts.throttled.add(refusal.limit));
        refusal.reply(self.settings)
    }

    fn count(&self, change: impl Fn(&mut Counts)) {
        self.world.counts.lock().count(&self.user.name, change);
    }

    /// Adds the headers that every answer of the real service has.
    fn stamp(&self, reply: Reply) -> Reply {
        let Self {
            world,
            seat,
            settings,
            ..
        } = *self;
        let request_id = Uuid::from_u128(fastrand::u128(..));
        let affinity = format!("ARRAffinity={}; path=/; HttpOnly", seat.server);
        let hint = settings
            .dop_hint
            .unwrap_or(4 * u32::from(settings.servers.get()));
        let reply = reply
            .with("odata-version", "4.0")
            // The real service repeats this header.
            .with("x-ms-service-request-id", request_id)
            .with("x-ms-service-request-id", request_id)
            .with("x-ms-dop-hint", hint)
            .with("set-cookie", affinity);
        if !settings.budget_headers {
            return reply;
        }
        let remaining = world.limits.lock().remaining(seat, settings, world.now());
        remaining.advertise(reply)
    }
}
