//! Reads a caller's request as a call for a pool.

pub mod address;
pub mod intake;
pub mod limits;
pub mod misspellings;
pub mod options;
pub mod prepare;
