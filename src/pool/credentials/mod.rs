//! A pool's credentials, and the tasks that keep their tokens fresh.

pub mod credential;
pub mod refresher;
