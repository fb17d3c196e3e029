//! The scheduler through its public interface, in virtual time.

mod decisions;
mod invariants;
mod outcome;
mod scenario;
mod service;
mod workloads;
mod world;
