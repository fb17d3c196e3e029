//! The gateway as an OAuth authority, for clients that know only client credentials.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::Authenticator;
use super::authenticator::basic;
use super::issued::{IssuedToken, LIFETIME_SECONDS};
use crate::protocol::Protocol;

const MAX_FORM_BYTES: usize = 16 << 10;
const FORM_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_AUDIENCE_BYTES: usize = 512;

/// The first segment by which MSAL for .NET takes an authority without asking Microsoft about it.
const SELF_VOUCHING: &str = "/dstsv2";

/// The `WWW-Authenticate` of a 401, spelled as Dataverse spells it: clients find their authority there.
pub fn challenge(protocol: Protocol, public_base: &str) -> HeaderValue {
    let root = match protocol {
        // `ServiceClient` turns each `common` into `organizations`, even in the host name.
        Protocol::Soap => public_base.replace("common", "COMMON") + SELF_VOUCHING,
        Protocol::WebApi | Protocol::Http => public_base.to_owned(),
    };
    let challenge = format!(
        "Bearer authorization_uri={root}/dvgate/oauth2/authorize, resource_id={public_base}/"
    );
    HeaderValue::try_from(challenge).unwrap_or(HeaderValue::from_static("Bearer"))
}

/// A path of the authority. These are served without authentication, for any tenant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// What precedes the tenant.
    root: &'static str,
    tenant: String,
    /// `/v2.0`, or nothing for the first generation.
    version: &'static str,
    action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Action {
    Token,
    Discovery,
    Keys,
}

/// An error in the form of RFC 6749, section 5.2.
struct OAuthError(StatusCode, &'static str, &'static str);

impl Endpoint {
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        let at_root = |root| Self::under(root, method, path);
        at_root("").or_else(|| at_root(SELF_VOUCHING))
    }

    fn under(root: &'static str, method: &Method, path: &str) -> Option<Self> {
        let below_root = path.strip_prefix(root)?.strip_prefix('/')?;
        let (tenant, rest) = below_root.split_once('/')?;
        let (action, version) = match (method, rest) {
            (&Method::POST, "oauth2/v2.0/token") => (Action::Token, "/v2.0"),
            (&Method::POST, "oauth2/token") => (Action::Token, ""),
            (&Method::GET, "v2.0/.well-known/openid-configuration") => (Action::Discovery, "/v2.0"),
            (&Method::GET, ".well-known/openid-configuration") => (Action::Discovery, ""),
            (&Method::GET, "discovery/v2.0/keys") => (Action::Keys, "/v2.0"),
            _ => return None,
        };
        (1..=255).contains(&tenant.len()).then(|| Self {
            root,
            tenant: tenant.into(),
            version,
            action,
        })
    }

    /// `public_base` is the gateway's address as the caller spells it, without a final slash.
    pub async fn respond<B>(
        &self,
        authenticator: &Authenticator,
        public_base: &str,
        request: Request<B>,
    ) -> Response<String>
    where
        B: Body<Error: Into<axum::BoxError>>,
    {
        let (head, body) = request.into_parts();
        let answer = match self.action {
            Action::Discovery => Ok(self.discovery(public_base)),
            // Clients insist on a `jwks_uri`, but no public key verifies these tokens.
            Action::Keys => Ok(json!({ "keys": [] })),
            Action::Token => read_form(body)
                .await
                .and_then(|form| self.token(authenticator, public_base, &head.headers, &form)),
        };
        let (status, document) = match answer {
            Ok(document) => (StatusCode::OK, document),
            Err(OAuthError(status, error, description)) => (
                status,
                json!({ "error": error, "error_description": description }),
            ),
        };
        let mut response = Response::new(document.to_string());
        *response.status_mut() = status;
        let mut set = |name, value| {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
        };
        set(header::CONTENT_TYPE, "application/json");
        set(header::CACHE_CONTROL, "no-store");
        set(header::PRAGMA, "no-cache");
        if status == StatusCode::UNAUTHORIZED {
            set(header::WWW_AUTHENTICATE, "Basic realm=\"dvgate\"");
        }
        response
    }

    fn issuer(&self, public_base: &str) -> String {
        self.authority(public_base) + self.version
    }

    fn authority(&self, public_base: &str) -> String {
        format!("{public_base}{}/{}", self.root, self.tenant)
    }

    fn discovery(&self, public_base: &str) -> Value {
        let (root, version) = (self.authority(public_base), self.version);
        json!({
            "issuer": self.issuer(public_base),
            "token_endpoint": format!("{root}/oauth2{version}/token"),
            "authorization_endpoint": format!("{root}/oauth2{version}/authorize"),
            "jwks_uri": format!("{root}/discovery/v2.0/keys"),
            "grant_types_supported": ["client_credentials"],
            "token_endpoint_auth_methods_supported": ["client_secret_post", "client_secret_basic"],
            "response_types_supported": ["token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        })
    }

    fn token(
        &self,
        authenticator: &Authenticator,
        public_base: &str,
        headers: &HeaderMap,
        form: &[u8],
    ) -> Result<Value, OAuthError> {
        let field = |name| {
            let mut fields = form_urlencoded::parse(form);
            fields.find_map(|(key, value)| (key == name).then(|| value.trim().to_owned()))
        };
        match field("grant_type").as_deref() {
            Some("client_credentials") => {}
            Some(_) => return Err(UNSUPPORTED_GRANT),
            None => return Err(NO_GRANT),
        }

        // OAuth wants the two halves of Basic form-encoded; curl and others send them as they are.
        let plain = basic(headers);
        let encoded = plain
            .as_ref()
            .map(|(name, key)| (form_decode(name), form_decode(key)));
        let (name, key) = [
            field("client_id").zip(field("client_secret")),
            plain,
            encoded,
        ]
        .into_iter()
        .flatten()
        .find(|(name, key)| authenticator.named(name, key).is_some())
        .ok_or(INVALID_CLIENT)?;

        let asked = field("resource").or_else(|| field("scope"));
        let audience = asked
            .as_deref()
            .filter(|asked| asked.len() <= MAX_AUDIENCE_BYTES)
            .map_or(public_base, |asked| asked.trim_end_matches("/.default"));
        let grant = IssuedToken {
            caller: &name,
            issuer: &self.issuer(public_base),
            tenant: &self.tenant,
            audience,
            issued_at: jsonwebtoken::get_current_timestamp(),
        };
        let mut answer = json!({
            "token_type": "Bearer",
            "expires_in": LIFETIME_SECONDS - 1,
            "access_token": grant.sign(&key).map_err(|_| CANNOT_SIGN)?,
        });
        // Clients of the first generation read these, and expect strings.
        if self.version.is_empty() {
            answer["expires_on"] = (grant.issued_at + LIFETIME_SECONDS).to_string().into();
            answer["not_before"] = grant.issued_at.to_string().into();
            answer["resource"] = audience.into();
        }
        Ok(answer)
    }
}

async fn read_form<B>(body: B) -> Result<bytes::Bytes, OAuthError>
where
    B: Body<Error: Into<axum::BoxError>>,
{
    let form = Limited::new(body, MAX_FORM_BYTES).collect();
    match tokio::time::timeout(FORM_TIMEOUT, form).await {
        Ok(Ok(form)) => Ok(form.to_bytes()),
        _ => Err(UNREADABLE_FORM),
    }
}

fn form_decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " "))
        .decode_utf8_lossy()
        .into_owned()
}

const UNREADABLE_FORM: OAuthError = OAuthError(
    StatusCode::BAD_REQUEST,
    "invalid_request",
    "The form must be at most 16 KiB, and arrive within 10 s.",
);
const NO_GRANT: OAuthError = OAuthError(
    StatusCode::BAD_REQUEST,
    "invalid_request",
    "Send a URL-encoded form with grant_type=client_credentials.",
);
const UNSUPPORTED_GRANT: OAuthError = OAuthError(
    StatusCode::BAD_REQUEST,
    "unsupported_grant_type",
    "The only grant type is client_credentials.",
);
const INVALID_CLIENT: OAuthError = OAuthError(
    StatusCode::UNAUTHORIZED,
    "invalid_client",
    "The client id must be a caller's name, and the client secret its key.",
);
const CANNOT_SIGN: OAuthError = OAuthError(
    StatusCode::INTERNAL_SERVER_ERROR,
    "server_error",
    "The token could not be signed.",
);
