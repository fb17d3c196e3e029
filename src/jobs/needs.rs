//! What a job needs of the configuration. It is checked before every send, because a job can wait
//! for days, and one that lacks something is held and not failed, because the edit may be a typo.

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::{CallerConfig, Config, PoolConfig};
use crate::dataverse::Privilege;
use crate::grants;
use crate::grants::Denied;
use crate::protocol::{Demand, Protocol};
use crate::store::Job;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// The environment that it was accepted for.
    pub url: String,
    #[serde(flatten)]
    pub demand: Demand,
    /// The caller's `act_as` at the time.
    pub acts_as: Option<Uuid>,
}

/// Why a job may not send anything now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hold {
    #[error("its pool is not in the configuration")]
    NoPool,
    #[error("its caller is not in the configuration")]
    NoCaller,
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(
        "its caller's `act_as` has changed; restore that, or release the job to run as the present user"
    )]
    OtherUser,
    #[error(
        "its pool's `url` has changed; restore that, or release the job to go to the present one"
    )]
    OtherUrl,
}

impl Needs {
    pub fn new(pool: &PoolConfig, caller: &CallerConfig, demand: Demand) -> Self {
        Self {
            url: pool.url.as_str().to_owned(),
            demand,
            acts_as: Protocol::of(pool).fixed_user(caller),
        }
    }

    /// `None` for a job of an earlier version, until it is adopted.
    pub fn of(job: &Job) -> Option<Self> {
        serde_json::from_str(job.needs.as_ref()?).ok()
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("needs are plain data")
    }

    pub fn check(&self, config: &Config, job: &Job) -> Result<(), Hold> {
        let (pool, caller) = parties(config, job)?;
        grants::check(caller, &pool.name, self.demand)?;
        if self.acts_as != Protocol::of(pool).fixed_user(caller) {
            return Err(Hold::OtherUser);
        }
        self.check_url(pool)
    }

    pub fn check_url(&self, pool: &PoolConfig) -> Result<(), Hold> {
        (self.url == pool.url.as_str())
            .then_some(())
            .ok_or(Hold::OtherUrl)
    }

    /// Makes the headers name the user that the job is to run as, whatever they did when it was stored.
    pub fn impose_user(&self, protocol: Protocol, headers: &mut HeaderMap) {
        if protocol.has_users() && !self.demand.privileges.contains(Privilege::Impersonation) {
            Protocol::act_as(self.acts_as, headers);
        }
    }
}

pub fn parties<'c>(
    config: &'c Config,
    job: &Job,
) -> Result<(&'c PoolConfig, &'c CallerConfig), Hold> {
    let pool = config.pools.iter().find(|it| *it.name == job.pool);
    let caller = config.callers.iter().find(|it| *it.name == job.caller);
    Ok((pool.ok_or(Hold::NoPool)?, caller.ok_or(Hold::NoCaller)?))
}
