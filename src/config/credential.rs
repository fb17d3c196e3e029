//! A pool's credentials, and the authority that they get their tokens from.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use url::Url;

use super::address::{BaseUrl, is_loopback};
use super::document::{Field, Mistake, Table};
use super::expiry;
use super::pool_kind::PoolKind;
use super::secret::Secret;
use super::tls::ClientCertificate;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CredentialConfig {
    pub name: Arc<str>,
    pub grant: Grant,
    /// When its secret or certificate ends.
    pub expires: Option<Timestamp>,
}

/// How a credential gets a token.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grant {
    ClientCredentials {
        token_url: Url,
        client_id: Arc<str>,
        proof: Proof,
    },
    /// Without a client id, the host's system-assigned identity.
    ManagedIdentity { client_id: Option<Arc<str>> },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Proof {
    Secret(Secret),
    Certificate(ClientCertificate),
    /// Its issuer replaces it from time to time, so it is read at each use.
    FederatedTokenFile(PathBuf),
}

impl CredentialConfig {
    pub fn client_id(&self) -> Option<&Arc<str>> {
        match &self.grant {
            Grant::ClientCredentials { client_id, .. } => Some(client_id),
            Grant::ManagedIdentity { client_id } => client_id.as_ref(),
        }
    }
}

const KEYS: &[&str] = &[
    "name",
    "client_id",
    "client_secret",
    "certificate",
    "certificate_key",
    "federated_token_file",
    "managed_identity",
    "expires",
];

pub(super) fn read_all(
    pool: &Table,
    kind: PoolKind,
    token_url: Option<&Url>,
) -> Result<Vec<Arc<CredentialConfig>>, Mistake> {
    // The client ids of other issuers are opaque, letter case included.
    let entra = kind == PoolKind::Dataverse || pool.get("tenant_id").is_some();
    let mut credentials: Vec<Arc<CredentialConfig>> = Vec::new();
    for table in pool.tables("credential", KEYS)? {
        let client_id = |field: &Field| {
            if entra {
                field.id()
            } else {
                field.text().map(Into::into)
            }
        };
        let grant = match proof(&table)? {
            None => Grant::ManagedIdentity {
                client_id: table.read("client_id", Field::id)?,
            },
            Some(proof) => Grant::ClientCredentials {
                token_url: token_url.cloned().ok_or_else(|| {
                    pool.fault("this pool has no token endpoint; add `tenant_id` or `token_url`")
                })?,
                client_id: client_id(table.require("client_id", "\"<application id>\"")?)?,
                proof,
            },
        };
        let name = match (table.get("name"), table.get("client_id")) {
            (Some(name), _) => name.name()?,
            (None, Some(id)) if entra => id.id()?,
            (None, Some(id)) => id.name().map_err(|_| {
                id.fault("this client id cannot serve as the credential's name; add `name`")
            })?,
            (None, None) => "managed-identity".into(),
        };
        let stated = table.read("expires", expiry::read)?;
        let expires = match &grant {
            Grant::ClientCredentials {
                proof: Proof::Certificate(it),
                ..
            } => it.expires.into_iter().chain(stated).min(),
            _ => stated,
        };
        let credential = CredentialConfig {
            name,
            grant,
            expires,
        };
        if let Some(twin) = credentials
            .iter()
            .find(|c| c.client_id() == credential.client_id())
        {
            let message = format!(
                "duplicate `client_id`: credential {:?} is the same user, with the same limits; \
                 register one application for each credential",
                twin.name
            );
            return Err(table.fault_at("client_id", message));
        }
        let taken = credentials.iter().map(|credential| &credential.name);
        table.require_new_name(&credential.name, taken)?;
        credentials.push(credential.into());
    }
    Ok(credentials)
}

/// `None` stands for a managed identity.
fn proof(table: &Table) -> Result<Option<Proof>, Mistake> {
    let key = table.get("certificate_key");
    let proof = match (
        table.get("client_secret"),
        table.get("certificate"),
        table.get("federated_token_file"),
        table.flag("managed_identity")?,
    ) {
        (_, None, _, _) if key.is_some() => {
            let message = "`certificate_key` goes with `certificate`; add that, or remove this";
            return Err(table.fault_at("certificate_key", message));
        }
        (Some(secret), None, None, false) => Proof::Secret(secret.secret()?),
        (None, Some(certificate), None, false) => {
            Proof::Certificate(ClientCertificate::read(certificate, key)?)
        }
        (None, None, Some(file), false) => Proof::FederatedTokenFile(file.path()?),
        (None, None, None, true) => return Ok(None),
        _ => {
            return Err(table.fault(
                "a credential takes exactly one of `client_secret`, `certificate`, \
                 `federated_token_file` and `managed_identity = true`",
            ));
        }
    };
    Ok(Some(proof))
}

/// Where a pool signs in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SignIn {
    pub authority: BaseUrl,
    pub tenant: Option<Arc<str>>,
    pub token_url: Option<Url>,
}

impl SignIn {
    pub fn read(pool: &Table, url: &BaseUrl) -> Result<Self, Mistake> {
        let tenant = pool.read("tenant_id", Field::id)?;
        let authority = pool.read("authority", |field| field.require_private()?.base_url())?;
        let Some(token_url) = pool.read("token_url", |field| field.require_private()?.url())?
        else {
            let authority = authority.unwrap_or_else(|| authority_of(url.url()));
            let endpoint = |tenant| authority.join(&format!("/{tenant}/oauth2/v2.0/token"));
            return Ok(Self {
                token_url: tenant.as_ref().map(endpoint),
                authority,
                tenant,
            });
        };
        if authority.is_some() {
            let message = "`token_url` already names the authority; remove one of the two";
            return Err(pool.fault_at("authority", message));
        }
        let (base, named) = token_url
            .path()
            .split_once("/oauth2/")
            .and_then(|(before, _)| before.rsplit_once('/'))
            .unzip();
        Ok(Self {
            authority: BaseUrl::on(&token_url, base.unwrap_or_default()),
            tenant: tenant.or(named.map(Into::into)),
            token_url: Some(token_url),
        })
    }
}

/// The Entra of the cloud that `url` is in. On loopback that is the simulator, at the same address.
pub(super) fn authority_of(url: &Url) -> BaseUrl {
    if is_loopback(url) {
        return BaseUrl::on(url, "");
    }
    let within = |domain| url.host_str().is_some_and(|host| host.ends_with(domain));
    let authority = if within(".microsoftdynamics.us") || within(".appsplatform.us") {
        "https://login.microsoftonline.us"
    } else if within(".dynamics.cn") {
        "https://login.partner.microsoftonline.cn"
    } else {
        GLOBAL_AUTHORITY
    };
    BaseUrl::fixed(authority)
}

pub(super) const GLOBAL_AUTHORITY: &str = "https://login.microsoftonline.com";
