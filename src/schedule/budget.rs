//! When a windowed budget lets the next call go: burst, then pace, and keep room for interactive calls.

use super::clock::{ALREADY, Seconds};
use super::log::Log;
use super::priority::Priority::{self, Interactive};
use super::trend::Trend;

/// The part of a budget that may be spent without pacing, by priority. Bulk work leaves more, for
/// interactive calls that come after its burst.
const FREE: [f64; 2] = [0.85, 0.7];
/// A budget of so few calls is not worth spreading out.
const FREE_CALLS: f64 = 20.0;
/// Bulk work's free part shrinks to nothing as interactive use grows to this part of the budget.
const INTERACTIVE_ACTIVE: f64 = 0.1;
/// People are never expected to take more than this part, which leaves bulk work the rest.
const INTERACTIVE_AT_MOST: f64 = 0.9;
/// Bulk work leaves this part alone even when there are no interactive calls.
const STANDING_RESERVE: f64 = 0.005;
/// The reserve for chance peaks in interactive demand, in standard deviations.
const PEAK_RESERVE: f64 = 0.6;
/// This part of the interactive rate is taken off the pace of bulk work. All of it would leave unused
/// whatever people do not take; as it is, bulk work catches up until it meets the reserve.
const SET_ASIDE: f64 = 0.7;
/// A paced call may go this part of the window late without delaying the next one.
const LATENESS: f64 = 0.005;
/// A wait is worked out again after this part of the window at the latest.
const REVIEW: f64 = 0.01;

/// A budget as it stands now, in its own unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub limit: f64,
    /// What a call is expected to cost, by priority.
    pub cost: [f64; 2],
    /// What must be left for a call to start.
    pub minimum: f64,
    /// What the unanswered calls are expected to cost, by priority.
    pub pending: [f64; 2],
    /// How long after its start a call is charged.
    pub delay: Seconds,
    pub rivals: Rivals,
}

/// Other programs that spend the same budget.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rivals {
    /// What they may take out of `limit` within a window.
    pub expected: f64,
    /// How fast they are taking it, per second.
    pub rate: f64,
}

/// The rules by which a call is let in.
#[derive(Clone, Copy, Debug)]
pub(super) enum Urgency {
    Ordinary(Priority),
    /// The call is about to be refused, which is worse than breaking the pace.
    Overdue(Priority),
}

impl Urgency {
    pub fn priority(self) -> Priority {
        let (Self::Ordinary(priority) | Self::Overdue(priority)) = self;
        priority
    }
}

#[derive(Debug, Default)]
pub(super) struct Budget {
    pub log: Log,
    interactive: Trend<6>,
    /// When the last call of each priority went, or was due if it was paced.
    last: [Beat; 2],
    next: [Beat; 2],
    /// The first gap after a burst is cut short by this part, which differs between credentials so
    /// that their paced calls interleave.
    stagger: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Beat {
    at: Seconds,
    paced: bool,
}

impl Budget {
    pub fn new(stagger: f64) -> Self {
        Self {
            stagger,
            ..Self::default()
        }
    }

    pub fn used(&self, terms: &Terms) -> f64 {
        self.log.held() + terms.pending.iter().sum::<f64>()
    }

    /// What interactive calls are expected to spend per second.
    pub fn interactive_rate(&self, now: Seconds) -> f64 {
        let window = self.log.window();
        self.interactive
            .rate(now, window)
            .max(self.log.held_by(Interactive) / window)
    }

    /// Notes that a call starts, having been let in by the last [`Self::opening`].
    pub fn start(&mut self, now: Seconds, priority: Priority, cost: f64) {
        let window = self.log.window();
        let next = self.next[priority];
        self.last[priority] = Beat {
            at: next.at.max(now - LATENESS * window).min(now),
            ..next
        };
        if priority == Interactive {
            self.expect_interactive(now, cost);
        }
    }

    /// Makes bulk work leave room for more spending like this.
    pub fn expect_interactive(&mut self, now: Seconds, cost: f64) {
        self.interactive.add(now, self.log.window(), cost);
    }

    /// When one more call fits under `limit`.
    pub fn room_under(&self, now: Seconds, terms: &Terms, limit: f64) -> Seconds {
        let frees = |amount| self.log.frees(amount).unwrap_or(now + self.log.window());
        let when_charged = frees(self.used(terms) + terms.minimum - limit) - terms.delay;
        let on_arrival = frees(self.log.held() + terms.minimum - limit);
        when_charged.max(on_arrival)
    }

    /// The moment before which the call cannot go. If it is in the future, ask again then.
    pub fn opening(&mut self, now: Seconds, terms: &Terms, urgency: Urgency) -> Seconds {
        let priority = urgency.priority();
        self.next[priority] = Beat {
            at: now,
            paced: false,
        };
        if terms.limit.is_infinite() {
            return ALREADY;
        }
        let outlook = self.outlook(now, terms, priority);
        let room = self.room_under(now, terms, outlook.limit);
        let excused = matches!(urgency, Urgency::Overdue(_)) && outlook.may_hurry;
        let is_free = || {
            outlook.counted < outlook.free
                || outlook.counted - self.log.freed_by(now + terms.delay) < outlook.free
        };
        if room <= now && !excused && !is_free() {
            let last = self.last[priority];
            let part = if last.paced { 1.0 } else { 1.0 - self.stagger };
            let at = last.at + part * self.gap(now, terms, priority, &outlook);
            self.next[priority] = Beat { at, paced: true };
        }
        let review = now + REVIEW * self.log.window();
        let next_expiry = self.log.expiries().next().map_or(review, |(at, _)| at);
        room.max(self.next[priority].at.min(next_expiry))
            .min(review)
    }

    fn outlook(&self, now: Seconds, terms: &Terms, priority: Priority) -> Outlook {
        let Terms {
            limit,
            cost,
            minimum,
            rivals,
            ..
        } = *terms;
        let free = ((FREE[priority] * limit).max(FREE_CALLS * minimum) - rivals.expected).max(0.0);
        if priority == Interactive {
            let counted = self.log.held_by(Interactive) + terms.pending[Interactive];
            return Outlook {
                limit,
                free,
                may_hurry: true,
                counted,
                set_aside: rivals.rate,
            };
        }
        let window = self.log.window();
        let interactive = (self.interactive_rate(now) * window).min(INTERACTIVE_AT_MOST * limit);
        let peak = PEAK_RESERVE * (interactive * cost[Interactive]).sqrt();
        let reserve = (STANDING_RESERVE * limit).max(peak).min(limit / 10.0);
        // Less than one call is no use to anyone, and would cost a tiny budget a whole one.
        let reserve = if reserve < minimum { 0.0 } else { reserve };
        let quiet = 1.0 - interactive / (INTERACTIVE_ACTIVE * limit);
        Outlook {
            limit: limit - reserve,
            free: free * quiet.max(0.0),
            counted: self.used(terms),
            may_hurry: quiet > 0.0,
            set_aside: SET_ASIDE * interactive / window + rivals.rate,
        }
    }

    /// The fastest steady rate that never passes `limit`: the least, over every horizon, of what
    /// remains plus what the window frees by then, divided by the time.
    pub fn lasting_rate(&self, now: Seconds, terms: &Terms, limit: f64) -> f64 {
        let mut available = limit - self.used(terms);
        let mut rate = limit / self.log.window();
        for (expiry, amount) in self.log.expiries() {
            let horizon = expiry - terms.delay - now;
            if horizon > 0.0 && available < rate * horizon {
                rate = available / horizon;
            }
            available += amount;
        }
        rate
    }

    /// The time between paced calls.
    fn gap(&self, now: Seconds, terms: &Terms, priority: Priority, outlook: &Outlook) -> Seconds {
        let rate = self.lasting_rate(now, terms, outlook.limit);
        let gap = terms.cost[priority] / (rate - outlook.set_aside).max(f64::MIN_POSITIVE);
        gap.min(self.log.window())
    }
}

/// A budget as one priority sees it.
struct Outlook {
    limit: f64,
    /// Calls go unpaced while `counted` is below `free`.
    free: f64,
    counted: f64,
    /// Spending per second that is left to others.
    set_aside: f64,
    /// Whether an overdue call may break the pace.
    may_hurry: bool,
}
