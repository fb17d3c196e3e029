//! The tables of jobs, their items and their bodies.

pub mod accept;
pub mod chunks;
pub mod claim;
pub mod expiry;
pub mod items;
pub mod needs;
pub mod order;
pub mod overview;
pub mod row;
pub mod search;
pub mod steer;
pub mod steps;
pub mod ticket_key;
pub mod unreported;
pub mod usage;
pub mod writer;
