//! How much latency the execution budget holds, found from the replicas' use together.
//!
//! The service's header tells a replica only what is left, which leaves the budget with whoever
//! spent it first. A share of the ceiling makes that replica give way.

use super::claim::{Ceiling, Millis, ShareClaim};

/// Room above the most that was used, so that a larger budget is found.
const HEADROOM: f64 = 1.1;
/// A ceiling stands for this many windows after the service's limit last held a replica back.
const WINDOWS: Millis = 2;

impl Ceiling {
    /// The ceiling that stands beside `others`. `at_limit` is about any limit but the ceiling itself.
    pub fn after(own: &ShareClaim, others: &[&ShareClaim], at_limit: bool) -> Option<Self> {
        let (now, memory) = (own.at, WINDOWS * own.window);
        let claims = || others.iter().copied().chain([own]);
        let known = || {
            claims()
                .filter_map(|it| it.ceiling)
                .filter(|it| now < it.until)
        };
        let renewed = at_limit.then_some(now + memory);
        let until = known().map(|it| it.until).chain(renewed).max()?;
        let total = (claims().map(|it| it.latency(now)).sum(), now);
        let recent = known()
            .map(|it| it.peak)
            .filter(|&(_, at)| now < at + memory);
        let peak = recent.fold(total, |a, b| if b.0 > a.0 { b } else { a });
        (peak.0 > 0.0).then_some(Self { peak, until })
    }

    pub fn seconds(self) -> f64 {
        HEADROOM * self.peak.0
    }
}
