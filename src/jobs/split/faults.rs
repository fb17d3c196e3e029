//! Notices when the bulk messages of a split all meet one fault, so that the rest need not be sent.

use crate::pack::bulk::CommonFault;

/// One user of a pool may lack a privilege that the others have.
const CALLS_TO_BE_SURE: u32 = 4;

#[derive(Default)]
pub struct Faults {
    /// The latest, and how many calls have met it since one succeeded.
    streak: Option<(CommonFault, u32)>,
    has_seen_success: bool,
}

impl Faults {
    pub fn note(&mut self, succeeded: bool, fault: Option<CommonFault>) {
        self.has_seen_success |= succeeded;
        if let Some(fault) = fault {
            let same = self
                .streak
                .take()
                .filter(|(last, _)| last.blame == fault.blame);
            self.streak = Some((fault, same.map_or(1, |(_, calls)| calls + 1)));
        } else if succeeded {
            self.streak = None;
        }
    }

    pub fn has_seen_success(&self) -> bool {
        self.has_seen_success
    }

    pub fn standing(&self) -> Option<&CommonFault> {
        let sure = self
            .streak
            .as_ref()
            .filter(|(_, calls)| *calls >= CALLS_TO_BE_SURE);
        sure.map(|(fault, _)| fault)
    }
}
