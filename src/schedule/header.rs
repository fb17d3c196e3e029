//! Whether a remaining-budget header can be believed, and how far behind it is.

use std::ops::RangeInclusive;

use super::clock::Seconds;

/// Whatever has been measured, a header may lag by this part of the window.
pub(super) const LEAST_LAG: f64 = 0.02;

/// A header that has never changed is not measuring anything.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Liveness {
    first: Option<f64>,
    moved: bool,
}

impl Liveness {
    pub fn see(&mut self, value: f64) {
        self.moved |= *self.first.get_or_insert(value) != value;
    }

    pub fn is_live(&self) -> bool {
        self.moved
    }
}

/// The longest time for which the remaining-requests header has ignored our calls.
///
/// That shows only in a rise from an empty window, since calls that expire also keep it from falling.
#[derive(Debug, Default)]
pub(super) struct Lag {
    longest: Seconds,
    rise: Option<Rise>,
    read_at: Option<Seconds>,
}

#[derive(Debug)]
struct Rise {
    began: Seconds,
    first: f64,
    /// The lowest reading, and the most calls of ours that it can have counted.
    lowest: f64,
    counted: f64,
    followed_at: Seconds,
    ignored_since: Option<Seconds>,
}

impl Lag {
    /// Even spread over many web servers, this many calls move the lowest reading.
    const NOTICEABLE: f64 = 64.0;
    const MOST_SPREAD: f64 = 32.0;
    const LONGEST: Seconds = 10.0;

    pub fn longest(&self) -> Seconds {
        self.longest
    }

    /// How long it has been ignoring them now.
    pub fn so_far(&self, now: Seconds) -> Seconds {
        let ignoring = self.rise.as_ref().filter(|it| it.ignored_since.is_some());
        ignoring.map_or(0.0, |it| (now - it.followed_at).min(Self::LONGEST))
    }

    /// `ours` bounds how many of our calls the service is counting now.
    pub fn read(
        &mut self,
        now: Seconds,
        window: Seconds,
        remaining: f64,
        ours: RangeInclusive<f64>,
    ) {
        if self.read_at.replace(now).is_none_or(|at| now - at > window) {
            self.rise = Some(Rise {
                began: now,
                first: remaining,
                lowest: remaining,
                counted: *ours.end(),
                followed_at: now,
                ignored_since: None,
            });
        }
        // A header that rises shows earlier calls expiring.
        (self.rise)
            .take_if(|it| now - it.began > 0.9 * window || remaining > it.first + Self::NOTICEABLE);
        let Some(rise) = &mut self.rise else { return };
        // A fall that is small beside our calls is another program's doing.
        let uncounted = ours.start() - rise.counted;
        if remaining < rise.lowest - (uncounted / Self::MOST_SPREAD).max(2.0) {
            rise.followed_at = now;
            let ignored_for = rise.ignored_since.take().map_or(0.0, |since| now - since);
            self.longest = self.longest.max(ignored_for.min(Self::LONGEST));
            (rise.lowest, rise.counted) = (remaining, *ours.end());
        } else if uncounted > Self::NOTICEABLE {
            rise.ignored_since.get_or_insert(now);
        }
    }
}
