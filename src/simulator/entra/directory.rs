//! Applications, the users that they are in the environment, and the tokens that they hold.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::Deserialize;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::simulator::message::Error;

/// An application registration, with its user in the environment.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Application {
    pub client_id: String,
    pub secret: Option<String>,
    /// In PEM. A private key beside it is ignored.
    pub certificate: Option<String>,
    pub federation: Option<Federation>,
    #[serde(default)]
    pub standing: Standing,
    #[serde(default = "default_roles")]
    pub roles: Vec<String>,
    /// By name. Without one, the user is in the root.
    pub business_unit: Option<String>,
    #[serde(default)]
    pub column_security_profiles: Vec<String>,
    /// The client id of another application, whose user and limits this one shares.
    pub same_user_as: Option<String>,
}

/// Whose tokens an application accepts in place of a secret.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Federation {
    pub issuer: String,
    pub subject: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    #[default]
    Good,
    /// Entra refuses the secret.
    SecretExpired,
    /// Entra refuses the application.
    Disabled,
    /// Gets tokens, but was never added to the environment.
    NotAUser,
    /// Gets tokens, but its user is disabled.
    UserDisabled,
}

fn default_roles() -> Vec<String> {
    vec!["Integration".to_owned()]
}

impl Application {
    /// A user in good standing with one role and no credential yet.
    pub fn new(client_id: &str) -> Self {
        Self {
            client_id: client_id.to_owned(),
            secret: None,
            certificate: None,
            federation: None,
            standing: Standing::Good,
            roles: default_roles(),
            business_unit: None,
            column_security_profiles: Vec::new(),
            same_user_as: None,
        }
    }

    pub fn secret(mut self, secret: &str) -> Self {
        self.secret = Some(secret.to_owned());
        self
    }

    pub fn certificate(mut self, pem: &str) -> Self {
        self.certificate = Some(pem.to_owned());
        self
    }

    pub fn federation(mut self, issuer: &str, subject: &str) -> Self {
        self.federation = Some(Federation {
            issuer: issuer.to_owned(),
            subject: subject.to_owned(),
        });
        self
    }

    pub fn standing(mut self, standing: Standing) -> Self {
        self.standing = standing;
        self
    }

    pub fn roles(mut self, roles: &[&str]) -> Self {
        self.roles = roles.iter().map(|&role| role.to_owned()).collect();
        self
    }

    pub fn same_user_as(mut self, client_id: &str) -> Self {
        self.same_user_as = Some(client_id.to_owned());
        self
    }
}

/// An application as the environment sees it.
pub struct User {
    pub name: String,
    pub id: Uuid,
    pub roles: Vec<String>,
    pub business_unit: Uuid,
    pub profiles: Vec<String>,
    standing: Standing,
}

impl User {
    fn of(application: &Application) -> Arc<Self> {
        let name = application.same_user_as.as_ref();
        let name = name.unwrap_or(&application.client_id).to_lowercase();
        let unit = application.business_unit.as_deref().unwrap_or("root");
        Arc::new(Self {
            id: stable_id("user", &name),
            name,
            roles: application.roles.clone(),
            business_unit: stable_id("business unit", unit),
            profiles: application.column_security_profiles.clone(),
            standing: application.standing,
        })
    }

    pub fn may_call(&self) -> Result<(), Error> {
        let id = self.id;
        let (code, message) = match self.standing {
            Standing::NotAUser => (
                "0x80072560",
                "The user is not a member of the organization.".to_owned(),
            ),
            Standing::UserDisabled => (
                "0x80040225",
                format!("The user with SystemUserId={id} is disabled."),
            ),
            _ if self.roles.is_empty() => (
                "0x80042f09",
                format!("The user (Id = {id}) has not been assigned any roles."),
            ),
            _ => return Ok(()),
        };
        Err(Error::new(403, code, message))
    }
}

/// An id that is the same in every run.
pub fn stable_id(kind: &str, name: &str) -> Uuid {
    let hash = Sha256::digest(format!("{kind}/{name}"));
    uuid::Builder::from_random_bytes(std::array::from_fn(|index| hash[index])).into_uuid()
}

struct Token {
    client_id: String,
    audience: String,
    expires: Duration,
}

/// Client ids are kept in lower case, since Entra ignores the case of a GUID.
#[derive(Default)]
pub struct Directory {
    applications: HashMap<String, Application>,
    users: HashMap<String, Arc<User>>,
    tokens: HashMap<String, Token>,
}

impl Directory {
    pub fn register(&mut self, application: Application) {
        let client_id = application.client_id.to_lowercase();
        self.users.insert(client_id.clone(), User::of(&application));
        self.applications.insert(client_id, application);
    }

    pub fn application(&self, client_id: &str) -> Option<Application> {
        self.applications.get(&client_id.to_lowercase()).cloned()
    }

    pub fn issue(
        &mut self,
        client_id: &str,
        audience: &str,
        now: Duration,
        lifetime: Duration,
    ) -> String {
        let client_id = client_id.to_lowercase();
        let user = self.users.entry(client_id.clone());
        user.or_insert_with(|| User::of(&Application::new(&client_id)));
        self.tokens.retain(|_, token| token.expires > now);
        let text = format!("simulated.{}", Uuid::new_v4().simple());
        let token = Token {
            client_id,
            audience: audience.trim_end_matches('/').to_owned(),
            expires: now.saturating_add(lifetime),
        };
        self.tokens.insert(text.clone(), token);
        text
    }

    pub fn revoke_tokens(&mut self) {
        self.tokens.clear();
    }

    pub fn user(&self, token: &str, audience: &str, now: Duration) -> Option<Arc<User>> {
        let token = self.tokens.get(token)?;
        let valid = token.expires > now && token.audience.eq_ignore_ascii_case(audience);
        self.users.get(&token.client_id).filter(|_| valid).cloned()
    }
}
