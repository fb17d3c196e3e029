//! What a transaction can wake others up for.

use super::stored_as_text::stored_as_text;

stored_as_text! {
    pub enum Topic {
        /// A job waits for an owner.
        Work = "work",
        /// A job that has an owner was cancelled.
        Cancelled = "cancelled",
        /// A serial pool's slot came free while a replica waited for it.
        Slot = "slot",
        /// A replica wants more of a limit, has given some up, or was throttled.
        Shares = "leases",
        /// A caller has used more of its quota.
        Quotas = "quotas",
    }
}
