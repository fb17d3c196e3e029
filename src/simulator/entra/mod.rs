//! Entra's endpoints: discovery, keys and client-credentials tokens, and App Service's for
//! managed identities.

mod credentials;
mod directory;
mod keys;
mod rejection;

use std::time::Duration;

use http::Method;
use jsonwebtoken::get_current_timestamp;
use serde_json::{Value, json};

use self::credentials::Proof;
use self::rejection::Rejection;
use super::faults::TokenFault;
use super::message::{Error, Reply, Request, form_field, whole_seconds};
use super::pause::pause;
use super::settings::Settings;
use super::world::World;

pub use self::{
    directory::{Application, Directory, Federation, Standing, User, stable_id},
    keys::SigningKeys,
};

/// The value for the variable `IDENTITY_HEADER`, which the managed identity endpoint demands.
pub const IDENTITY_HEADER: &str = "simulated-identity-header";

/// The client id of the managed identity that a request gets when it names none.
pub const SYSTEM_IDENTITY: &str = "system-assigned";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// One tenant's endpoints of one version.
pub struct Authority<'a> {
    base: String,
    tenant: &'a str,
    version: Version,
}

impl<'a> Authority<'a> {
    pub fn new(origin: &str, tenant: &'a str, version: Version) -> Self {
        Self {
            base: format!("{origin}/{tenant}"),
            tenant,
            version,
        }
    }

    fn endpoint(&self, group: &str, name: &str) -> String {
        match self.version {
            Version::V1 => format!("{}/{group}/{name}", self.base),
            Version::V2 => format!("{}/{group}/v2.0/{name}", self.base),
        }
    }

    fn issuer(&self) -> String {
        match self.version {
            Version::V1 => format!("{}/", self.base),
            Version::V2 => format!("{}/v2.0", self.base),
        }
    }

    fn discovery(&self) -> Value {
        json!({
            "issuer": self.issuer(),
            "authorization_endpoint": self.endpoint("oauth2", "authorize"),
            "token_endpoint": self.endpoint("oauth2", "token"),
            "jwks_uri": self.endpoint("discovery", "keys"),
            "id_token_signing_alg_values_supported": ["RS256"],
            "token_endpoint_auth_methods_supported": ["client_secret_post", "private_key_jwt"],
        })
    }

    pub fn claims(&self, client_id: &str, audience: &str, lifetime: Duration) -> Value {
        let (application_claim, version) = match self.version {
            Version::V1 => ("appid", "1.0"),
            Version::V2 => ("azp", "2.0"),
        };
        let now = get_current_timestamp();
        let principal = stable_id("principal", client_id);
        json!({
            "aud": audience,
            "iss": self.issuer(),
            "iat": now,
            "nbf": now,
            "exp": now.saturating_add(lifetime.as_secs()),
            application_claim: client_id,
            "oid": principal,
            "sub": principal,
            "tid": self.tenant,
            "ver": version,
        })
    }
}

pub async fn handle(
    world: &World,
    settings: &Settings,
    origin: &str,
    tenant: &str,
    path: &str,
    request: &Request,
) -> Reply {
    let version = if path.contains("v2.0/") {
        Version::V2
    } else {
        Version::V1
    };
    let authority = Authority::new(origin, tenant, version);
    let only_tenant = settings.tenant_id.as_deref();
    let known_tenant = match only_tenant {
        Some(only) if !only.eq_ignore_ascii_case(tenant) => {
            Err(Rejection::UnknownTenant(tenant.to_owned()))
        }
        _ => Ok(()),
    };
    let answer = match (&request.method, path) {
        (&Method::POST, "oauth2/token" | "oauth2/v2.0/token") => {
            let client_id = form_field(&request.body, "client_id").unwrap_or_default();
            if let Some(fault) = receive_token_request(world, settings, &client_id).await {
                return fault;
            }
            known_tenant.and_then(|()| grant(world, settings, &authority, &request.body))
        }
        (
            &Method::GET,
            ".well-known/openid-configuration" | "v2.0/.well-known/openid-configuration",
        ) => known_tenant.map(|()| authority.discovery()),
        (&Method::GET, "discovery/keys" | "discovery/v2.0/keys") => {
            world.counts.lock().key_requests += 1;
            known_tenant.map(|()| world.keys.lock().published())
        }
        _ => return Error::unknown_segment(tenant).into(),
    };
    answer.map_or_else(Reply::from, |body| Reply::json(200, &body))
}

/// Counts a token request and lets it take its time. Returns the injected fault, if there is one.
async fn receive_token_request(
    world: &World,
    settings: &Settings,
    client_id: &str,
) -> Option<Reply> {
    let user = client_id.to_lowercase();
    world
        .counts
        .lock()
        .count(&user, |counts| counts.token_requests += 1);
    let fault = world.faults.lock().draw_for_token();
    pause(settings.token_latency).await;
    fault.map(|fault| match fault {
        TokenFault::Unavailable => Rejection::Unavailable.into(),
        TokenFault::Throttled { retry_after } => {
            Reply::new(429, "text/plain", "Too many requests.")
                .with("retry-after", whole_seconds(retry_after))
        }
    })
}

fn grant(
    world: &World,
    settings: &Settings,
    authority: &Authority,
    form: &[u8],
) -> Result<Value, Rejection> {
    let field = |name| form_field(form, name).ok_or(Rejection::MissingField(name));
    if field("grant_type")? != "client_credentials" {
        return Err(Rejection::WrongGrant);
    }
    let client_id = field("client_id")?;
    let audience = match authority.version {
        Version::V1 => field("resource")?.into_owned(),
        Version::V2 => {
            let scope = field("scope")?;
            let audience = scope.strip_suffix("/.default");
            audience.ok_or(Rejection::BadScope)?.to_owned()
        }
    };
    let proof = Proof::read(form)?;
    if let Some(application) = registration(world, settings, &client_id)? {
        proof.check(&application, &authority.endpoint("oauth2", "token"))?;
    }

    // An environment's tokens are opaque to their holders, which spares them the cost of RSA.
    let token = if audience.starts_with("http") {
        world.issue_token(&client_id, &audience)
    } else {
        let claims = authority.claims(&client_id, &audience, settings.token_lifetime);
        world.keys.lock().sign(&claims)
    };
    let seconds = settings.token_lifetime.as_secs();
    let expires_in = if settings.string_expiry || authority.version == Version::V1 {
        json!(seconds.to_string())
    } else {
        json!(seconds)
    };
    Ok(json!({
        "token_type": "Bearer",
        "expires_in": expires_in,
        "ext_expires_in": expires_in,
        "access_token": token,
    }))
}

/// `None` stands for an application that passes with any proof.
fn registration(
    world: &World,
    settings: &Settings,
    client_id: &str,
) -> Result<Option<Application>, Rejection> {
    match world.directory.lock().application(client_id) {
        None if settings.registered_only => {
            Err(Rejection::UnknownApplication(client_id.to_owned()))
        }
        found => Ok(found),
    }
}

pub async fn managed_identity(world: &World, settings: &Settings, request: &Request) -> Reply {
    let refuse = |status: u16, message: &str| {
        Reply::json(status, &json!({ "statusCode": status, "message": message }))
    };
    if request.header("x-identity-header") != Some(IDENTITY_HEADER) {
        return refuse(401, "The X-IDENTITY-HEADER is missing or wrong.");
    }
    let Some(resource) = request.parameter("resource") else {
        return refuse(400, "The resource parameter is missing.");
    };
    let client_id = request.parameter("client_id");
    let client_id = client_id.as_deref().unwrap_or(SYSTEM_IDENTITY);
    if let Some(fault) = receive_token_request(world, settings, client_id).await {
        return fault;
    }
    if registration(world, settings, client_id).is_err() {
        return refuse(400, "Unable to load the proper Managed Identity.");
    }
    let expires_on = get_current_timestamp().saturating_add(settings.token_lifetime.as_secs());
    let body = json!({
        "access_token": world.issue_token(client_id, &resource),
        "expires_on": expires_on.to_string(),
        "resource": resource,
        "token_type": "Bearer",
        "client_id": client_id,
    });
    Reply::json(200, &body)
}
