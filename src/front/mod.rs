//! The callers' listener: who is calling, what they may do, and where the call goes.

pub mod auth;
