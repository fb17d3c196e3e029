//! The gateway as its users meet it: real sockets, a module per behaviour.

mod database;
mod store;
