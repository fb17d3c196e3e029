//! dvgate: a gateway in front of Microsoft Dataverse.

pub mod admin;
pub mod app;
pub mod background;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod dataverse;
pub mod front;
pub mod grants;
pub mod jobs;
pub mod os;
pub mod outage;
pub mod pack;
pub mod pool;
pub mod protocol;
pub mod records;
pub mod schedule;
pub mod simulator;
pub mod store;
pub mod token;
pub mod wire;
