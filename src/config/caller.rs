//! `[[caller]]`: who may call, how they prove it, and what they are granted.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::address::BaseUrl;
use super::backlog::BacklogLimit;
use super::credential::GLOBAL_AUTHORITY;
use super::document::{DAY, Field, Mistake, Table};
use super::pool::PoolConfig;
use super::pool_kind::PoolKind;
use super::secret::Secret;
use super::tls::Trust;
use crate::dataverse::{Privilege, Privileges};
use crate::schedule::Priority;

const MIN_KEY_CHARS: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallerConfig {
    pub name: Arc<str>,
    pub identity: Identity,
    /// Without one, its calls are interactive, but give way to the database if they are a load.
    pub priority: Option<Priority>,
    pub pools: Vec<Arc<str>>,
    /// Counts calls.
    pub rate: Option<Allowance>,
    /// Counts batch parts and split items too.
    pub quota: Option<Allowance>,
    pub backlog: BacklogLimit,
    pub read_only: bool,
    /// It sees and steers every caller's jobs in its pools.
    pub operator: bool,
    /// The privileged headers that it may send.
    pub allow: Privileges,
    /// The Entra object id of the user that every call runs as.
    pub act_as: Option<Uuid>,
    pub public_url: Option<BaseUrl>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity {
    /// One key, or two during a rotation. No other caller has either.
    Keys(Vec<Secret>),
    Entra(EntraCaller),
}

/// An application that calls with its own Entra token.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EntraCaller {
    pub tenant_id: Arc<str>,
    pub client_id: Arc<str>,
    pub audience: Arc<str>,
    /// Publishes the tenant's keys, below `/{tenant_id}`.
    pub authority: BaseUrl,
    pub trust: Trust,
}

/// So many requests in so much time; `per / requests` is at least a nanosecond.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    pub requests: NonZeroU32,
    pub per: Duration,
}

const KEYS: &[&str] = &[
    "name",
    "key",
    "entra",
    "priority",
    "pools",
    "rate",
    "quota",
    "backlog",
    "read_only",
    "operator",
    "allow",
    "act_as",
    "public_url",
];

pub(super) fn read_all(
    top: &Table,
    pools: &[Arc<PoolConfig>],
) -> Result<Vec<Arc<CallerConfig>>, Mistake> {
    let mut callers: Vec<Arc<CallerConfig>> = Vec::new();
    let (mut names, mut keys, mut applications) = (HashSet::new(), HashSet::new(), HashSet::new());
    for table in top.tables("caller", KEYS)? {
        let caller = CallerConfig::read(&table, pools)?;
        table.require_new_name(&caller.name, names.replace(caller.name.clone()).iter())?;
        let (key, new) = match &caller.identity {
            Identity::Keys(own) => {
                let new = |key: &Secret| keys.insert(Sha256::digest(key.expose()));
                ("key", own.iter().all(new))
            }
            Identity::Entra(app) => {
                let app = [&app.tenant_id, &app.client_id, &app.audience];
                ("entra", applications.insert(app.map(Arc::clone)))
            }
        };
        if !new {
            let message = format!("another caller has the same `{key}`; give each its own");
            return Err(table.fault_at(key, message));
        }
        callers.push(caller.into());
    }
    if callers.is_empty() {
        return Err(top.fault(
            "there is no caller, and every call is authenticated; \
             add a [[caller]] with a `name` and a `key`",
        ));
    }
    Ok(callers)
}

impl CallerConfig {
    pub fn may_use(&self, pool: &str) -> bool {
        self.pools.iter().any(|name| **name == *pool)
    }

    fn read(table: &Table, pools: &[Arc<PoolConfig>]) -> Result<Self, Mistake> {
        let priorities = Priority::ALL.map(|it| (it.as_str(), it));
        Ok(Self {
            name: table.require("name", "\"mobile\"")?.name()?,
            identity: match (table.get("key"), table.get("entra")) {
                (Some(key), None) => Identity::Keys(keys(key)?),
                (None, Some(entra)) => Identity::Entra(EntraCaller::read(entra, pools)?),
                _ => return Err(table.fault("a caller takes exactly one of `key` and `entra`")),
            },
            priority: table
                .read("priority", |field| field.choice(&priorities))?,
            pools: match (table.read("pools", |field| granted_pools(field, pools))?, pools) {
    (Some(granted), _) => granted,
    (None, [only]) => vec![only.name.clone()],
    // Else a key that is meant for one environment would write to all.
    (None, _) => return Err(table.fault(format!(
        "there are several pools, so a caller must name those that it may use; add `pools` with some of {:?}",
        pools.iter().map(|pool| &pool.name).collect::<Vec<_>>()
    ))),
},
            rate: table.read("rate", Allowance::read)?,
            quota: table.read("quota", Allowance::read)?,
            backlog: table.read("backlog", BacklogLimit::read)?.unwrap_or_default(),
            read_only: table.flag("read_only")?,
            operator: table.flag("operator")?,
            allow: table.read("allow", privileges)?.unwrap_or_default(),
            act_as: table.read("act_as", |field| {
                // Dataverse takes the nil id to mean no impersonation at all.
                let user = Uuid::try_parse(field.text()?)
                    .ok()
                    .filter(|id| !id.is_nil());
                user.ok_or_else(|| field.must_be("the user's Entra object id, a GUID"))
            })?,
            public_url: table.read("public_url", Field::base_url)?,
        })
    }
}

fn keys(field: &Field) -> Result<Vec<Secret>, Mistake> {
    let key = |item: &Field| match item.secret()? {
        key if key.expose().chars().count() >= MIN_KEY_CHARS => Ok(key),
        _ => Err(item.must_be(format!(
            "{MIN_KEY_CHARS} characters or more; make one with `openssl rand -hex 32`"
        ))),
    };
    let mut keys = field
        .items()
        .iter()
        .map(key)
        .collect::<Result<Vec<_>, _>>()?;
    keys.dedup();
    match keys.len() {
        1 | 2 => Ok(keys),
        _ => Err(field.must_be("one key, or a list of two while you rotate it")),
    }
}

fn granted_pools(field: &Field, pools: &[Arc<PoolConfig>]) -> Result<Vec<Arc<str>>, Mistake> {
    let known = || pools.iter().map(|pool| &pool.name);
    let granted = |item: &Field| match item.name()? {
        name if known().any(|known| *known == name) => Ok(name),
        name => Err(item.fault(format!(
            "there is no pool {name:?}; `pools` takes: {:?}",
            known().collect::<Vec<_>>()
        ))),
    };
    field.items().iter().map(granted).collect()
}

impl EntraCaller {
    fn read(field: &Field, pools: &[Arc<PoolConfig>]) -> Result<Self, Mistake> {
        let table = field.table(&["tenant_id", "client_id", "audience", "authority"])?;
        let tenant_id = table.require("tenant_id", "\"<directory id>\"")?.id()?;
        let audience = table.require("audience", "\"api://dvgate\"")?;
        let named = table.read("authority", |field| field.require_private()?.base_url())?;

        // The issuer of some other API is not trusted to say who a caller is.
        let same_tenant = |pool: &&Arc<PoolConfig>| {
            let tenant = pool.sign_in.tenant.as_ref();
            tenant.is_some_and(|tenant| tenant.eq_ignore_ascii_case(&tenant_id))
        };
        let pool = match &named {
            Some(named) => pools.iter().find(|pool| pool.sign_in.authority == *named),
            None => (pools.iter().find(same_tenant))
                .or_else(|| pools.iter().find(|pool| pool.kind == PoolKind::Dataverse)),
        };
        Ok(Self {
            client_id: table.require("client_id", "\"<application id>\"")?.id()?,
            audience: audience.id().or_else(|_| audience.text().map(Into::into))?,
            authority: named
                .or(pool.map(|pool| pool.sign_in.authority.clone()))
                .unwrap_or_else(|| BaseUrl::fixed(GLOBAL_AUTHORITY)),
            trust: pool.map(|pool| pool.trust.clone()).unwrap_or_default(),
            tenant_id,
        })
    }
}

impl Allowance {
    fn read(field: &Field) -> Result<Self, Mistake> {
        let table = field.table(&["requests", "per"])?;
        let requests = table.require("requests", "100")?.count(u32::MAX)?;
        let per = table.require("per", "\"1s\"")?.duration(DAY * 366)?;
        NonZeroU32::new(requests)
            .filter(|_| !(per / requests).is_zero())
            .map(|requests| Self { requests, per })
            .ok_or_else(|| field.must_be("at most a billion requests a second"))
    }
}

fn privileges(field: &Field) -> Result<Privileges, Mistake> {
    let names = Privilege::ALL.map(|it| (it.as_str(), it));
    let granted = field.items();
    granted.iter().map(|item| item.choice(&names)).collect()
}
