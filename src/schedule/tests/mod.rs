//! The scheduler through its public interface, in virtual time.

mod budgets;
mod crowding;
mod database;
mod decisions;
mod invariants;
mod merging;
mod outcome;
mod scenario;
mod service;
mod workloads;
mod world;
