//! Whether a call that may have run can be sent again.

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Repeat {
    /// A read, or a write that its caller has declared idempotent.
    Safe,
    Never,
}
