//! Finds the callers that load data although nobody has marked them `bulk`.

use foldhash::HashMap;

use super::window::BulkWindow;
use crate::schedule::clock::{ALREADY, Seconds};
use crate::schedule::lane::Lane;

/// A caller is a loader once it has had more than the window in flight for this long...
const SUSTAINED: Seconds = 3.0;
/// ...without a break of this length, as there is between one wave of calls and the next.
const BREAK: Seconds = 0.1;
/// Up to this many calls in flight are what a busy application has, however small the window is.
const ORDINARY: u32 = 12;
/// It stops being one after this long with no more than half the window in flight.
const CALM: Seconds = 3.0;

/// Has an entry for each caller without a priority, so the configuration bounds its size.
#[derive(Debug, Default)]
pub struct Loaders {
    callers: HashMap<Lane, Caller>,
    in_flight: u32,
}

#[derive(Debug)]
struct Caller {
    is_loader: bool,
    in_flight: u32,
    /// Those of `in_flight` that started outside the window, and how many of these it counts.
    outside: u32,
    adopted: u32,
    was_busy: bool,
    /// When its current stretch of many calls in flight began, and when it was last seen.
    busy_since: Seconds,
    busy_at: Seconds,
}

impl Loaders {
    pub fn contains(&self, lane: Lane) -> bool {
        self.callers.get(&lane).is_some_and(|it| it.is_loader)
    }

    /// Their calls that started under the window.
    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// Returns whether the call starts under the window.
    pub fn start(&mut self, now: Seconds, lane: Lane, window: &mut BulkWindow) -> bool {
        let caller = self.callers.entry(lane).or_insert(Caller {
            is_loader: false,
            in_flight: 0,
            outside: 0,
            adopted: 0,
            was_busy: false,
            busy_since: now,
            busy_at: ALREADY,
        });
        caller.observe(now, window.size());
        if caller.is_loader {
            caller.is_loader = now - caller.busy_at < CALM;
        } else if caller.busy_at == now && now - caller.busy_since >= SUSTAINED {
            caller.is_loader = true;
            window.adopt(now, caller.outside - caller.adopted);
            caller.adopted = caller.outside;
        }
        caller.in_flight += 1;
        caller.outside += u32::from(!caller.is_loader);
        caller.observe(now, window.size());
        self.in_flight += u32::from(caller.is_loader);
        caller.is_loader
    }

    /// `under_window` is what [`Self::start`] returned for the call.
    pub fn finish(
        &mut self,
        now: Seconds,
        lane: Lane,
        under_window: bool,
        window: &mut BulkWindow,
    ) {
        let Some(caller) = self.callers.get_mut(&lane) else {
            return;
        };
        caller.observe(now, window.size());
        caller.in_flight -= 1;
        caller.observe(now, window.size());
        if under_window {
            self.in_flight -= 1;
            return;
        }
        caller.outside -= 1;
        if caller.adopted > 0 {
            caller.adopted -= 1;
            window.leave(now);
        }
    }
}

impl Caller {
    /// Called before and after each change of `in_flight`.
    fn observe(&mut self, now: Seconds, window: u32) {
        let busy = match self.is_loader {
            true => 2 * self.in_flight >= window,
            false => self.in_flight > window.max(ORDINARY),
        };
        if busy {
            if !self.was_busy && now - self.busy_at > BREAK {
                self.busy_since = now;
            }
            self.busy_at = now;
        }
        self.was_busy = busy;
    }
}
