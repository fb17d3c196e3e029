//! Calls that share one request. The scheduler chooses them, and a packer sends them as a `$batch`.

pub mod describe;
pub mod gather;
pub mod member;
pub mod record_locks;
