//! Tries one credential: a token, `WhoAmI`, and what decides which rows and columns the user sees.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use serde::Deserialize;
use uuid::Uuid;

use crate::config::{CredentialConfig, PoolConfig, PoolKind};
use crate::dataverse::{Fault, Remaining};
use crate::pool::{Rejection, Upstream, WhoAmI};
use crate::token::{Token, TokenSource};
use crate::wire::root_cause;

/// How many requests [`run`] sends to the environment.
pub const READS: u64 = 3;

pub struct Finding {
    pub cause: String,
    pub fix: String,
}

impl Finding {
    pub fn new(cause: impl ToString, fix: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            fix: fix.to_string(),
        }
    }
}

pub struct User {
    pub id: String,
    pub authorization: HeaderValue,
    pub business_unit: Option<String>,
    /// Its security roles and column security profiles, without those that come through a team.
    /// `None` if it may not read them.
    pub roles: Option<BTreeSet<String>>,
    pub profiles: Option<BTreeSet<String>>,
    pub remaining: Remaining,
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user {}", self.id.escape_debug())?;
        match &self.roles {
            Some(roles) => write!(f, ", roles {roles:?}")?,
            None => write!(f, ", roles not readable")?,
        }
        match &self.profiles {
            Some(profiles) if profiles.is_empty() => Ok(()),
            Some(profiles) => write!(f, ", column security profiles {profiles:?}"),
            None => write!(f, ", column security profiles not readable"),
        }
    }
}

/// An http pool has no user to ask about.
pub async fn run(
    pool: &Arc<PoolConfig>,
    credential: &CredentialConfig,
) -> Result<Option<User>, Finding> {
    let token = TokenSource::new(pool, credential).fetch().await;
    let token = token.map_err(|error| Finding::new(error.cause, error.fix))?;
    if pool.kind == PoolKind::Http {
        return Ok(None);
    }
    let upstream = Upstream::new(pool.clone());
    let answer = upstream.read(WhoAmI::RESOURCE, &token.authorization).await;
    let answer = answer.map_err(|error| {
        Finding::new(
            format!("no answer from the environment: {}", root_cause(&*error)),
            "check `url`, the network, HTTPS_PROXY and `ca_certificate`",
        )
    })?;
    match WhoAmI::of(&answer) {
        WhoAmI::Accepted(Some(user_id)) => Ok(Some(User {
            roles: related(&upstream, &token, &user_id, "systemuserroles_association").await,
            profiles: related(
                &upstream,
                &token,
                &user_id,
                "systemuserprofiles_association",
            )
            .await,
            business_unit: business_unit(answer.body()),
            authorization: token.authorization.clone(),
            id: user_id,
            remaining: Remaining::read(answer.headers()),
        })),
        found => Err(explain(found, &answer)),
    }
}

fn business_unit(who_am_i: &[u8]) -> Option<String> {
    let body: serde_json::Value = serde_json::from_slice(who_am_i).ok()?;
    body["BusinessUnitId"].as_str().map(str::to_lowercase)
}

/// The names of the rows that the user has through a relationship.
async fn related(
    upstream: &Upstream,
    token: &Token,
    user_id: &str,
    relationship: &str,
) -> Option<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Rows {
        value: Vec<Row>,
    }
    #[derive(Deserialize)]
    struct Row {
        name: String,
    }

    let user_id = Uuid::try_parse(user_id).ok()?;
    let query = format!("systemusers({user_id})/{relationship}?$select=name");
    let answer = upstream.read(&query, &token.authorization).await.ok()?;
    let rows: Rows = serde_json::from_slice(answer.body()).ok()?;
    Some(rows.value.into_iter().map(|row| row.name).collect())
}

fn explain(found: WhoAmI, answer: &http::Response<Bytes>) -> Finding {
    let (cause, fix) = match (found, answer.status().as_u16()) {
        (WhoAmI::Rejected(Rejection::User(why)), _) => (why.to_string(), why.fix()),
        (WhoAmI::Throttled(throttle), _) => (
            format!(
                "the user is throttled for {} s",
                throttle.retry_after.as_secs()
            ),
            "check again after that, and see that no other program uses this application",
        ),
        (_, 401) => (
            "the environment does not accept the token".into(),
            "check that `tenant_id` is the environment's tenant, and any `scope`",
        ),
        (_, 403) => (
            "the environment refuses this application".into(),
            "check its application user, its roles and the environment's IP firewall",
        ),
        (_, 500..) => ("the environment has a fault".into(), "check again later"),
        _ => (
            "the answer to WhoAmI is not Dataverse's".into(),
            "set `url` to the Environment URL that the admin center shows",
        ),
    };
    let code = Fault::read(answer.body()).code;
    let code = code
        .map(|code| format!(", {code:#010x}"))
        .unwrap_or_default();
    Finding::new(
        format!("{cause} (HTTP {}{code})", answer.status().as_u16()),
        fix,
    )
}
