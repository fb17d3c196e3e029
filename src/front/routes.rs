//! The callers and routes of one configuration.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderMap, Uri};

use super::auth::{Authenticator, Unauthenticated};
use super::callers::caller::Caller;
use crate::config::{Config, PoolConfig};
use crate::pool::{Pool, Pools};
use crate::protocol::Protocol;
use crate::wire::{BadTarget, Target};

pub struct Routes {
    pub config: Arc<Config>,
    pub authenticator: Authenticator,
    callers: BTreeMap<Arc<str>, Caller>,
    /// The longest prefix first.
    routes: Vec<Route>,
}

pub struct Route {
    pub config: Arc<PoolConfig>,
    pub pool: Arc<Pool>,
}

impl Routes {
    /// Callers keep what they have used of their rates and quotas under `previous`.
    pub fn new(config: Arc<Config>, pools: &Pools, previous: Option<&Self>) -> Self {
        let callers = config.callers.iter().map(|caller| {
            let before = previous.and_then(|routes| routes.callers.get(&caller.name));
            (caller.name.clone(), Caller::new(caller.clone(), before))
        });
        let route = |pool: Arc<Pool>| Route {
            config: pool.config(),
            pool,
        };
        let mut routes: Vec<_> = pools.all().into_iter().map(route).collect();
        routes.sort_by_key(|route| Reverse(route.config.prefix.len()));
        Self {
            authenticator: Authenticator::new(
                &config,
                previous.map(|routes| &routes.authenticator),
            ),
            callers: callers.collect(),
            routes,
            config,
        }
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<&Caller, Unauthenticated> {
        let known = self.authenticator.authenticate(headers).await?;
        self.callers
            .get(&known.name)
            .ok_or(Unauthenticated::Invalid)
    }

    pub fn caller(&self, name: &str) -> Option<&Caller> {
        self.callers.get(name)
    }

    pub fn route(&self, path: &str) -> Option<&Route> {
        self.routes.iter().find(|route| {
            let rest = path.strip_prefix(&*route.config.prefix);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }
}

impl Route {
    pub fn protocol(&self, uri: &Uri) -> Protocol {
        let path = without_extra_slashes(uri.path());
        let below_prefix = path.strip_prefix(&*self.config.prefix).unwrap_or(path);
        Protocol::of(&self.config).at(below_prefix)
    }

    /// What follows the prefix. The scheme and host of an absolute URL play no part.
    pub fn target(&self, uri: &Uri) -> Result<Target, BadTarget> {
        let whole = uri.path_and_query().ok_or(BadTarget::Malformed)?;
        match without_extra_slashes(whole.as_str()).strip_prefix(&*self.config.prefix) {
            Some(rest) if !self.config.prefix.is_empty() => Target::parse(rest),
            _ => Target::new(whole.clone()),
        }
    }
}

/// A base URL that ends in a slash gives paths that start with two.
pub fn without_extra_slashes(path: &str) -> &str {
    let slashes = path.len() - path.trim_start_matches('/').len();
    &path[slashes.saturating_sub(1)..]
}
