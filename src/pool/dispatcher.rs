//! Runs the scheduler on the real clock, and hands out its grants as permits.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use super::send::merge::member::{Invitation, Member};
use crate::background::restarting;
use crate::schedule::{
    Admission, CredentialId, Denial, Feedback, Grant, Learned, Place, QueueKey, Request, Scheduler,
    Settings,
};

type Decision = Result<Offer, Denial>;
pub type Waiter = oneshot::Sender<Decision>;

/// A [`Pass`] that has yet to be picked up.
pub enum Offer {
    Slot(Grant),
    /// The first of the calls that share a slot.
    Lead(Grant, Invitation, mpsc::Receiver<(Place, Member)>),
    Join(Invitation),
}

/// What ends a call's wait.
pub enum Pass {
    Own(Permit),
    /// One of the calls that share a request also gets that request, to start it.
    Shared(Invitation, Option<Box<Merge>>),
}

/// A slot that several calls share, and those calls as they join.
pub struct Merge {
    pub(super) permit: Permit,
    pub(super) members: mpsc::Receiver<(Place, Member)>,
}

impl Offer {
    /// Invites the calls that are to share the grant.
    fn of(mut grant: Grant, scheduler: &mut Scheduler<Waiter>) -> Self {
        let company = scheduler.take_company(&mut grant);
        if company.is_empty() {
            return Self::Slot(grant);
        }
        let (members, receiver) = mpsc::channel(company.len() + 1);
        for (waiter, place) in company {
            let members = members.clone();
            let _ = waiter.send(Ok(Self::Join(Invitation { place, members })));
        }
        let place = grant.place();
        Self::Lead(grant, Invitation { place, members }, receiver)
    }

    /// Calls that were invited find the request gone, and ask again.
    fn decline(self, scheduler: &mut Scheduler<Waiter>, now: Instant) {
        if let Self::Slot(grant) | Self::Lead(grant, ..) = self {
            scheduler.give_back(now, grant);
        }
    }
}

#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    alarm_moved: Notify,
    probe_due: Notify,
    may_merge: AtomicBool,
}

struct State {
    scheduler: Scheduler<Waiter>,
    alarm: Option<Instant>,
    /// The slot for a probe that has yet to be picked up.
    probe: Option<Grant>,
    stopped: bool,
}

impl Dispatcher {
    pub fn start(settings: Settings) -> Self {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(now, settings);
        scheduler.set_unix_time(now, UNIX_EPOCH.elapsed().unwrap_or_default());
        let dispatcher = Self(Arc::new(Shared {
            state: Mutex::new(State {
                scheduler,
                alarm: None,
                probe: None,
                stopped: false,
            }),
            alarm_moved: Notify::new(),
            probe_due: Notify::new(),
            may_merge: false.into(),
        }));
        let this = dispatcher.clone();
        tokio::spawn(restarting("scheduler clock", move || {
            this.clone().keep_time()
        }));
        dispatcher
    }

    pub fn stop(&self) {
        self.0.state.lock().stopped = true;
        self.0.probe_due.notify_one();
        self.0.alarm_moved.notify_one();
    }

    /// Tells the scheduler of an event, and wakes the calls whose wait it ends.
    pub fn update<T>(&self, event: impl FnOnce(&mut Scheduler<Waiter>, Instant) -> T) -> T {
        let mut state = self.0.state.lock();
        // Read under the lock, so that the scheduler's time never runs backwards.
        let now = Instant::now();
        let output = event(&mut state.scheduler, now);
        while let Some((waiter, decision)) = state.scheduler.poll(now) {
            let decision = decision.map(|grant| Offer::of(grant, &mut state.scheduler));
            if let Err(Ok(offer)) = waiter.send(decision) {
                offer.decline(&mut state.scheduler, now);
            }
        }
        if state.scheduler.may_merge() != self.may_merge() {
            self.0.may_merge.fetch_not(Relaxed);
        }
        if let Some(grant) = state.scheduler.poll_probe(now) {
            state.probe = Some(grant);
            self.0.probe_due.notify_one();
        }
        if let Some(due) = state.scheduler.next_wakeup()
            && state.alarm.is_none_or(|alarm| due < alarm)
        {
            state.alarm = Some(due);
            self.0.alarm_moved.notify_one();
        }
        output
    }

    /// [`Scheduler::may_merge`], without the lock.
    pub fn may_merge(&self) -> bool {
        self.0.may_merge.load(Relaxed)
    }

    /// Waits for a slot. Dropping the future gives up the place in line.
    pub async fn acquire(&self, request: Request<'_>) -> Result<Pass, Denial> {
        let mut receiver = None;
        let admission = self.update(|scheduler, now| {
            scheduler.submit(now, request, || {
                let (waiter, decision) = oneshot::channel();
                receiver = Some(decision);
                waiter
            })
        });
        let offer = match admission {
            Admission::Granted(grant) => Offer::Slot(grant),
            Admission::Refused(denial) => return Err(denial),
            Admission::Queued(key) => {
                let mut waiting = Waiting {
                    dispatcher: self,
                    key,
                    decision: receiver.expect("a queued call has made its waiter"),
                };
                let decision = (&mut waiting.decision).await;
                decision.expect("the scheduler answers every waiter that is not cancelled")?
            }
        };
        Ok(match offer {
            Offer::Slot(grant) => Pass::Own(self.permit(grant)),
            Offer::Lead(grant, invitation, members) => {
                let permit = self.permit(grant);
                Pass::Shared(invitation, Some(Merge { permit, members }.into()))
            }
            Offer::Join(invitation) => Pass::Shared(invitation, None),
        })
    }

    /// Waits until the scheduler wants a probe sent, or the dispatcher is stopped.
    pub async fn next_probe(&self) -> Option<Permit> {
        loop {
            let grant = match &mut *self.0.state.lock() {
                State { stopped: true, .. } => return None,
                State { probe, .. } => probe.take(),
            };
            match grant {
                Some(grant) => return Some(self.permit(grant)),
                None => self.0.probe_due.notified().await,
            }
        }
    }

    fn permit(&self, grant: Grant) -> Permit {
        Permit {
            dispatcher: self.clone(),
            credential: grant.credential(),
            place: grant.place(),
            grant: Some(grant),
            spent: false,
        }
    }

    async fn keep_time(self) {
        loop {
            let alarm = match &*self.0.state.lock() {
                State { stopped: true, .. } => return,
                State { alarm, .. } => *alarm,
            };
            let moved = self.0.alarm_moved.notified();
            let Some(due) = alarm else {
                moved.await;
                continue;
            };
            if tokio::time::timeout_at(due.into(), moved).await.is_err() {
                self.0.state.lock().alarm = None;
                self.update(|_, _| ());
            }
        }
    }
}

struct Waiting<'a> {
    dispatcher: &'a Dispatcher,
    key: QueueKey,
    decision: oneshot::Receiver<Decision>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.decision.is_terminated() {
            return;
        }
        self.dispatcher.update(|scheduler, now| {
            scheduler.cancel(self.key);
            if let Ok(Ok(offer)) = self.decision.try_recv() {
                offer.decline(scheduler, now);
            }
        });
    }
}

/// One slot of one credential, until it is dropped.
pub struct Permit {
    pub credential: CredentialId,
    pub place: Place,
    dispatcher: Dispatcher,
    grant: Option<Grant>,
    spent: bool,
}

impl Permit {
    /// From here on the call counts against the credential's budgets, however it ends.
    pub fn spend(&mut self) {
        self.spent = true;
    }

    pub fn answered(&mut self, feedback: Feedback) -> Option<Learned> {
        let grant = self.grant.as_mut()?;
        self.dispatcher
            .update(|scheduler, now| scheduler.answered(now, grant, feedback))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(grant) = self.grant.take() else {
            return;
        };
        self.dispatcher.update(|scheduler, now| {
            if self.spent {
                scheduler.release(now, grant);
            } else {
                scheduler.give_back(now, grant);
            }
        });
    }
}
