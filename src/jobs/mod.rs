//! Durable work: tickets, splits and the running of their items.
