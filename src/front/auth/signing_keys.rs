//! A tenant's published signing keys, found by OpenID discovery and followed as they rotate.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jsonwebtoken::DecodingKey;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use url::Url;

use super::Unauthenticated;
use crate::config::{EntraCaller, Trust, is_loopback};
use crate::wire::{http_client, read_answer, root_cause};

/// Older keys still serve while newer ones are fetched, and for as long as that fails.
const FRESH_FOR: Duration = Duration::from_hours(1);
/// Anyone can send a token with an unknown key id, so the fetches that they cause are rationed.
const FETCHES: Quota = Quota::per_minute(NonZeroU32::new(12).expect("not zero"))
    .allow_burst(NonZeroU32::new(3).expect("not zero"));

type Fetch = Shared<BoxFuture<'static, ()>>;

pub struct Tenant {
    discovery: Url,
    trust: Trust,
    published: ArcSwapOption<Published>,
    fetching: Mutex<Option<Fetch>>,
    ration: DefaultDirectRateLimiter,
}

pub struct Published {
    pub issuers: Vec<String>,
    pub keys: HashMap<String, DecodingKey>,
    fetched: Instant,
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error("{}", root_cause(.0))]
    Http(#[from] reqwest::Error),
    #[error("unexpected answer: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the keys are not served over https")]
    NotPrivate,
    #[error("no RSA key is published")]
    NoKey,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: Url,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Key>,
}

/// All optional, so that a key of another kind does not spoil the set.
#[derive(Deserialize)]
struct Key {
    kid: Option<String>,
    n: Option<String>,
    e: Option<String>,
}

impl Tenant {
    pub fn new(caller: &EntraCaller) -> Arc<Self> {
        Arc::new(Self {
            discovery: discovery_url(caller),
            trust: caller.trust.clone(),
            published: ArcSwapOption::empty(),
            fetching: Mutex::default(),
            ration: RateLimiter::direct(FETCHES),
        })
    }

    pub fn serves(&self, caller: &EntraCaller) -> bool {
        self.discovery == discovery_url(caller) && self.trust == caller.trust
    }

    /// What the tenant publishes; fetched anew, if the ration allows, when `key_id` is not in it.
    pub async fn published(
        self: &Arc<Self>,
        key_id: &str,
    ) -> Result<Arc<Published>, Unauthenticated> {
        if let Some(known) = self.published.load_full()
            && known.keys.contains_key(key_id)
        {
            if known.fetched.elapsed() > FRESH_FOR {
                self.refresh();
            }
            return Ok(known);
        }
        if let Some(fetch) = self.refresh() {
            fetch.await;
        }
        self.published
            .load_full()
            .ok_or(Unauthenticated::KeysUnavailable)
    }

    /// Joins the fetch under way, or starts one. It is a task, so it outlives a caller who hangs up.
    fn refresh(self: &Arc<Self>) -> Option<Fetch> {
        let mut fetching = self.fetching.lock();
        if fetching.is_none() && self.ration.check().is_ok() {
            let tenant = self.clone();
            let task = tokio::spawn(async move {
                match tenant.fetch().await {
                    Ok(published) => tenant.published.store(Some(published.into())),
                    Err(error) => {
                        let url = tenant.discovery.as_str();
                        tracing::warn!(url, %error, "cannot fetch the tenant's signing keys");
                    }
                }
                *tenant.fetching.lock() = None;
            });
            *fetching = Some(task.map(drop).boxed().shared());
        }
        fetching.clone()
    }

    async fn fetch(&self) -> Result<Published, FetchError> {
        let Discovery { issuer, jwks_uri } = self.get(&self.discovery).await?;
        let local = is_loopback(&self.discovery) && is_loopback(&jwks_uri);
        if jwks_uri.scheme() != "https" && !local {
            return Err(FetchError::NotPrivate);
        }
        let usable = |key: Key| {
            let rsa = DecodingKey::from_rsa_components(&key.n?, &key.e?).ok()?;
            Some((key.kid?, rsa))
        };
        let set: KeySet = self.get(&jwks_uri).await?;
        let keys: HashMap<_, _> = set.keys.into_iter().filter_map(usable).collect();
        if keys.is_empty() {
            return Err(FetchError::NoKey);
        }
        Ok(Published {
            issuers: issuers(issuer),
            keys,
            fetched: Instant::now(),
        })
    }

    async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, FetchError> {
        let answer = http_client(&self.trust, url)?
            .get(url.clone())
            .send()
            .await?;
        Ok(serde_json::from_slice(
            &read_answer(answer.error_for_status()?).await?,
        )?)
    }
}

fn discovery_url(caller: &EntraCaller) -> Url {
    let path = format!(
        "/{}/v2.0/.well-known/openid-configuration",
        caller.tenant_id
    );
    caller.authority.join(&path)
}

/// The v2 issuer, and the same tenant as v1 tokens spell it. Managed identities mostly get those.
fn issuers(v2: String) -> Vec<String> {
    let mut issuers = Vec::new();
    if let Some((authority, tenant)) = v2.strip_suffix("/v2.0").and_then(|i| i.rsplit_once('/')) {
        let hosts = [
            authority,
            "https://sts.windows.net",
            "https://sts.chinacloudapi.cn",
        ];
        issuers.extend(hosts.map(|host| format!("{host}/{tenant}/")));
    }
    issuers.push(v2);
    issuers
}
