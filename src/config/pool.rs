//! `[[pool]]`: an upstream, its limits and its credentials.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::address::BaseUrl;
use super::credential::{self, CredentialConfig, SignIn};
use super::document::{DAY, Field, Mistake, Table};
use super::pool_kind::PoolKind;
use super::tls::Trust;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PoolConfig {
    pub name: Arc<str>,
    pub kind: PoolKind,
    pub url: BaseUrl,
    /// `/erp`, without a final slash, so the empty string for the root.
    pub prefix: Arc<str>,
    /// Calls in flight: for each credential of a Dataverse pool, for the whole of an http pool.
    pub concurrency: u32,
    /// A cap for each credential and window. Without one, Dataverse tells, and an http pool has none.
    pub requests: Option<u32>,
    /// Execution time for each credential and window. If not set, the service tells.
    pub execution: Option<Duration>,
    pub window: Duration,
    pub max_wait: Duration,
    pub max_queue: usize,
    pub timeout: Duration,
    /// Applies only if the pool [is serial](Self::is_serial).
    pub settle: Duration,
    /// `async` in the file: every call gets a ticket.
    pub always_async: bool,
    /// Whether small calls may share a request when the budget is short. Never on an http pool.
    pub merge: bool,
    /// Nothing goes upstream.
    pub paused: bool,
    /// Set on every upstream call. The values are marked sensitive.
    pub headers: HeaderMap,
    pub trust: Trust,
    /// What tokens are asked for; empty to name no scope.
    pub scope: Arc<str>,
    /// Only an http pool can be without.
    pub credentials: Vec<Arc<CredentialConfig>>,
    pub(super) sign_in: SignIn,
}

const KEYS: &[&str] = &[
    "name",
    "kind",
    "url",
    "prefix",
    "tenant_id",
    "authority",
    "token_url",
    "scope",
    "concurrency",
    "requests",
    "execution",
    "window",
    "max_wait",
    "max_queue",
    "timeout",
    "settle",
    "async",
    "merge",
    "paused",
    "headers",
    "ca_certificate",
    "credential",
];

pub(super) fn read_all(top: &Table) -> Result<Vec<Arc<PoolConfig>>, Mistake> {
    let mut pools: Vec<Arc<PoolConfig>> = Vec::new();
    for table in top.tables("pool", KEYS)? {
        let pool = PoolConfig::read(&table)?;
        table.require_new_name(&pool.name, pools.iter().map(|pool| &pool.name))?;
        if let Some(twin) = pools.iter().find(|twin| twin.prefix == pool.prefix) {
            let message = format!(
                "pool {:?} already serves this prefix; give each pool its own `prefix`",
                twin.name
            );
            return Err(table.fault_at("prefix", message));
        }
        pool.check_keys_apply(&table)?;
        pools.push(pool.into());
    }
    if pools.is_empty() {
        return Err(top.fault("there is no pool; add a [[pool]] with a `name` and a `url`"));
    }
    Ok(pools)
}

impl PoolConfig {
    /// Whether the upstream must never see two calls at once.
    pub fn is_serial(&self) -> bool {
        self.kind == PoolKind::Http && self.concurrency == 1
    }

    fn read(table: &Table) -> Result<Self, Mistake> {
        let name = table.require("name", "\"crm\"")?.name()?;
        let kinds = [("dataverse", PoolKind::Dataverse), ("http", PoolKind::Http)];
        let kind = table
            .read("kind", |field| field.choice(&kinds))?
            .unwrap_or(PoolKind::Dataverse);
        let dataverse = kind == PoolKind::Dataverse;

        let address = table.require("url", "\"https://contoso.crm.dynamics.com\"")?;
        let mut url = address.base_url()?;
        if dataverse {
            url = environment(&url);
        }
        let sign_in = SignIn::read(table, &url)?;
        let credentials = credential::read_all(table, kind, sign_in.token_url.as_ref())?;
        if !credentials.is_empty() {
            address.require_private()?;
        }

        let count = |key, max| table.read(key, |field| field.count(max));
        let duration = |key, max| table.read(key, |field| field.duration(max));
        let (concurrency, timeout) = match kind {
            PoolKind::Dataverse => (52, Duration::from_mins(10)),
            PoolKind::Http => (1, Duration::from_mins(1)),
        };
        Ok(Self {
            name,
            kind,
            prefix: table.read("prefix", prefix)?.unwrap_or_default(),
            concurrency: count("concurrency", 1_000_000)?.unwrap_or(concurrency),
            requests: count("requests", u32::MAX)?,
            execution: duration("execution", DAY * 366)?,
            window: duration("window", DAY * 31)?.unwrap_or(Duration::from_mins(5)),
            max_wait: table
                .read("max_wait", |field| field.pause(DAY))?
                .unwrap_or(Duration::from_secs(90)),
            max_queue: count("max_queue", 10_000_000)?.unwrap_or(10_000) as usize,
            timeout: duration("timeout", DAY)?.unwrap_or(timeout),
            settle: table
                .read("settle", |field| field.pause(DAY))?
                .unwrap_or(Duration::from_secs(10)),
            always_async: table.flag("async")?,
            merge: dataverse && (table.get("merge").is_none() || table.flag("merge")?),
            paused: table.flag("paused")?,
            headers: table.read("headers", headers)?.unwrap_or_default(),
            trust: table
                .read("ca_certificate", Trust::read)?
                .unwrap_or_default(),
            scope: table
                .read("scope", scope)?
                .unwrap_or_else(|| format!("{url}/.default").into()),
            url,
            credentials,
            sign_in,
        })
    }

    /// A key without effect means that its author expects something that will not happen.
    fn check_keys_apply(&self, table: &Table) -> Result<(), Mistake> {
        let refuse = |keys: &[&str], why: &str| match keys.iter().find_map(|key| table.get(key)) {
            Some(field) => Err(field.fault(format!("`{}` {why}", field.key))),
            None => Ok(()),
        };
        if self.headers.contains_key(header::AUTHORIZATION) && !self.credentials.is_empty() {
            refuse(
                &["headers"],
                "sets Authorization, as the credentials do; remove one",
            )?;
        }
        if self.kind == PoolKind::Http {
            refuse(&["merge"], "applies only to a Dataverse pool; remove it")?;
        }
        match (self.kind, self.credentials.is_empty()) {
            (PoolKind::Dataverse, true) => Err(table.fault(
                "a Dataverse pool needs a [[pool.credential]]; add one, \
                 or set kind = \"http\" if this is another API",
            )),
            (PoolKind::Dataverse, false) => refuse(
                &["settle"],
                "applies only to a pool of kind \"http\"; remove it",
            ),
            (PoolKind::Http, true) => refuse(
                &["tenant_id", "authority", "token_url", "scope"],
                "has no effect without a [[pool.credential]]; add one, or remove this",
            ),
            (PoolKind::Http, false) => Ok(()),
        }
    }
}

/// The admin center offers the Web API's endpoint to copy, but callers send that path themselves.
fn environment(url: &BaseUrl) -> BaseUrl {
    let path = url.path();
    let api = format!("{}/", path.to_ascii_lowercase()).find("/api/");
    BaseUrl::on(url.url(), &path[..api.unwrap_or(path.len())])
}

fn scope(field: &Field) -> Result<Arc<str>, Mistake> {
    let scope = field.string().map(Into::into);
    scope.ok_or_else(|| field.must_be("text in quotes"))
}

fn prefix(field: &Field) -> Result<Arc<str>, Mistake> {
    let text = field.text()?;
    let prefix = text.trim_end_matches('/');
    let plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c))
    };
    if !text.starts_with('/') || !prefix.split('/').skip(1).all(plain) {
        return Err(field.must_be("a path such as \"/erp\", of ASCII letters, digits and - _ . ~"));
    }
    if prefix
        .split('/')
        .nth(1)
        .is_some_and(|first| first.eq_ignore_ascii_case("_dvgate"))
    {
        return Err(field.must_be("outside /_dvgate, where the gateway serves its jobs"));
    }
    Ok(prefix.into())
}

fn headers(field: &Field) -> Result<HeaderMap, Mistake> {
    const FRAMING: [HeaderName; 5] = [
        header::CONNECTION,
        header::CONTENT_LENGTH,
        header::HOST,
        header::TRANSFER_ENCODING,
        header::UPGRADE,
    ];
    let entries = field
        .entries()
        .ok_or_else(|| field.must_be("a table, such as { X-Api-Key = { env = \"KEY\" } }"))?;
    let mut headers = HeaderMap::new();
    for entry in entries {
        // A malformed name may be a whole header line, secret and all, so it is not quoted.
        let name = HeaderName::try_from(entry.key)
            .map_err(|_| entry.fault("a header's name holds only letters, digits and dashes"))?;
        if FRAMING.contains(&name) {
            return Err(entry.fault(format!("the gateway sets `{name}` itself; remove it")));
        }
        let mut value = HeaderValue::try_from(entry.secret()?.expose())
            .map_err(|_| entry.must_be("text that fits in a header"))?;
        value.set_sensitive(true);
        if !matches!(headers.try_insert(&name, value), Ok(None)) {
            return Err(entry.fault(format!("header `{name}` is given twice; keep one")));
        }
    }
    Ok(headers)
}
