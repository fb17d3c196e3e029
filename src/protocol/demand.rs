//! What a call asks for that its caller must have been granted.

use crate::dataverse::soap::Envelope;
use crate::dataverse::{BatchSummary, Privileges};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Demand {
    pub writes: bool,
    pub privileges: Privileges,
}

impl Demand {
    pub fn with_parts(mut self, batch: BatchSummary) -> Self {
        self.writes |= batch.writes;
        self.privileges.extend(batch.privileges.iter());
        self
    }

    pub fn with_envelope(mut self, envelope: &Envelope) -> Self {
        self.writes |= envelope.writes;
        self.privileges.extend(envelope.privileges.iter());
        self
    }
}
