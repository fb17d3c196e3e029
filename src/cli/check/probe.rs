//! Tries one credential: a token, `WhoAmI`, and the user's roles.

use std::collections::BTreeSet;
use std::fmt;
use std::time::SystemTime;

use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use uuid::Uuid;

use crate::config::{CredentialConfig, PoolConfig, PoolKind};
use crate::dataverse::{Exclusion, Fault, Refusal, Remaining};
use crate::token::{Token, TokenSource, http_client, read_answer, root_cause};

pub struct Problem {
    pub cause: String,
    pub fix: String,
}

impl Problem {
    pub fn new(cause: impl ToString, fix: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            fix: fix.to_string(),
        }
    }
}

pub struct User {
    pub id: String,
    /// Those assigned to it directly. `None` if it may not read them.
    pub roles: Option<BTreeSet<String>>,
    pub remaining: Remaining,
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user {}", self.id.escape_debug())?;
        match &self.roles {
            Some(roles) => write!(f, ", roles {roles:?}"),
            None => write!(f, ", roles not readable"),
        }
    }
}

/// An http pool has no user to ask about.
pub async fn run(
    pool: &PoolConfig,
    credential: &CredentialConfig,
) -> Result<Option<User>, Problem> {
    #[derive(Deserialize)]
    struct WhoAmI {
        #[serde(rename = "UserId")]
        user_id: String,
    }

    let token = TokenSource::new(pool, credential).fetch().await;
    let token = token.map_err(|error| Problem::new(error.cause, error.fix))?;
    if pool.kind == PoolKind::Http {
        return Ok(None);
    }
    let answer = get(pool, &token, "WhoAmI").await.map_err(|error| {
        Problem::new(
            format!("no answer from the environment: {}", root_cause(&error)),
            "check `url`, the network, HTTPS_PROXY and `ca_certificate`",
        )
    })?;
    match serde_json::from_slice::<WhoAmI>(&answer.body) {
        Ok(WhoAmI { user_id }) if answer.status.is_success() => Ok(Some(User {
            roles: roles(pool, &token, &user_id).await,
            id: user_id,
            remaining: Remaining::read(&answer.headers),
        })),
        _ => Err(answer.explain()),
    }
}

async fn roles(pool: &PoolConfig, token: &Token, user_id: &str) -> Option<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Roles {
        value: Vec<Role>,
    }
    #[derive(Deserialize)]
    struct Role {
        name: String,
    }

    let user_id = Uuid::try_parse(user_id).ok()?;
    let query = format!("systemusers({user_id})/systemuserroles_association?$select=name");
    let answer = get(pool, token, &query).await.ok()?;
    let roles: Roles = serde_json::from_slice(&answer.body).ok()?;
    Some(roles.value.into_iter().map(|role| role.name).collect())
}

struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

async fn get(pool: &PoolConfig, token: &Token, resource: &str) -> reqwest::Result<Answer> {
    let answer = http_client(&pool.trust, pool.url.url())?
        .get(format!("{}/api/data/v9.2/{resource}", pool.url))
        .header(header::AUTHORIZATION, token.authorization.clone())
        .header(header::ACCEPT, "application/json")
        .header("OData-Version", "4.0")
        .headers(pool.headers.clone())
        .send()
        .await?;
    Ok(Answer {
        status: answer.status(),
        headers: answer.headers().clone(),
        body: read_answer(answer).await?,
    })
}

impl Answer {
    fn explain(&self) -> Problem {
        let now = SystemTime::now();
        let refusal = Refusal::classify("/", self.status, &self.headers, &self.body, now);
        let (cause, fix) = match (refusal, self.status.as_u16()) {
            (Some(Refusal::NotAUser(why)), _) => (why.to_string(), admit(why)),
            (Some(Refusal::Throttled(throttle)), _) => (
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
        let code = Fault::read(&self.body).code;
        let code = code
            .map(|code| format!(", {code:#010x}"))
            .unwrap_or_default();
        Problem::new(
            format!("{cause} (HTTP {}{code})", self.status.as_u16()),
            fix,
        )
    }
}

fn admit(why: Exclusion) -> &'static str {
    match why {
        Exclusion::NotAMember => {
            "add it in the Power Platform admin center, under the environment's \
             Settings > Users + permissions > Application users"
        }
        Exclusion::NoRoles => "assign it the pool's security roles, under Application users",
        Exclusion::Disabled => "activate it and give it a business unit, under Application users",
        Exclusion::AdminOnly => "turn administration mode off in the Power Platform admin center",
    }
}
