//! What benchmarks of whole programs share.

pub mod gateway;
pub mod nginx;
pub mod process;
pub mod table;
