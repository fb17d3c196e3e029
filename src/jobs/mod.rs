//! Durable work: tickets, splits and the running of their items.

pub mod split;
pub mod template;
