//! OAuth's client credentials grant, with a secret or an assertion.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::BoxFuture;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AccessToken, AsyncHttpClient, AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse,
    RefreshToken, RequestTokenError, Scope, StandardRevocableToken, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::{Retry, Token, TokenError};
use crate::config::{ClientCertificate, Proof, Secret};
use crate::wire::read_answer;

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// Assumed of a token whose issuer does not say.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(10);

type Client = oauth2::Client<
    BasicErrorResponse,
    Answer,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

pub async fn fetch(
    http: reqwest::Client,
    token_url: &Url,
    client_id: &str,
    proof: &Proof,
    scope: &str,
) -> Result<Token, TokenError> {
    let mut client = Client::new(ClientId::new(client_id.into()))
        .set_auth_type(AuthType::RequestBody)
        .set_token_uri(TokenUrl::from_url(token_url.clone()));
    let assertion = match proof {
        Proof::Secret(secret) => {
            client = client.set_client_secret(ClientSecret::new(secret.expose().into()));
            None
        }
        Proof::Certificate(certificate) => Some(sign(certificate, client_id, token_url)?),
        Proof::FederatedTokenFile(path) => Some(federated_token(path).await?),
    };

    let mut request = client.exchange_client_credentials();
    if !scope.is_empty() {
        request = request.add_scope(Scope::new(scope.into()));
    }
    // Entra's first-generation endpoint ignores the scope.
    if token_url.path().ends_with("/oauth2/token")
        && let Some(resource) = scope.strip_suffix("/.default")
    {
        request = request.add_extra_param("resource", resource);
    }
    if let Some(assertion) = &assertion {
        request = request
            .add_extra_param("client_assertion_type", JWT_BEARER)
            .add_extra_param("client_assertion", assertion.expose());
    }

    match request.request_async(&Transport { http, proof }).await {
        Ok(answer) => Token::new(
            answer.access_token.secret(),
            answer.expires_in().unwrap_or(DEFAULT_LIFETIME),
            seconds(&answer.refresh_in),
        ),
        Err(RequestTokenError::Request(error)) => Err(error),
        // These hold the answer's body, which may hold a token.
        Err(_) => Err(TokenError::not_a_token()),
    }
}

fn sign(
    certificate: &ClientCertificate,
    client_id: &str,
    token_url: &Url,
) -> Result<Secret, TokenError> {
    let header = Header {
        x5t_s256: Some(BASE64_URL_SAFE_NO_PAD.encode(certificate.sha256)),
        ..Header::new(Algorithm::PS256)
    };
    let now = jsonwebtoken::get_current_timestamp();
    let claims = json!({
        "aud": token_url, "iss": client_id, "sub": client_id, "jti": Uuid::new_v4(),
        "nbf": now, "iat": now, "exp": now + 300,
    });
    EncodingKey::from_rsa_pem(certificate.key.expose().as_bytes())
        .and_then(|key| jsonwebtoken::encode(&header, &claims, &key))
        .map(|assertion| Secret::new(&assertion))
        .map_err(|error| TokenError {
            retry: Retry::Permanent,
            cause: format!("the certificate's key cannot sign: {error}"),
            fix: "use a certificate with an RSA key of 2048 bits or more",
        })
}

async fn federated_token(path: &Path) -> Result<Secret, TokenError> {
    let file = path.to_owned();
    let cause = match tokio::task::spawn_blocking(move || Secret::read(&file)).await {
        Ok(Ok(token)) if !token.expose().is_empty() => return Ok(token),
        Ok(Ok(_)) => "the file is empty".to_owned(),
        Ok(Err(cause)) => cause.to_string(),
        Err(cause) => cause.to_string(),
    };
    Err(TokenError {
        retry: Retry::Transient,
        cause: format!("{}: {cause}", path.display()),
        fix: "point `federated_token_file` at the token that the platform mounts",
    })
}

/// Judges refusals itself, because `oauth2` drops their status and `Retry-After`.
struct Transport<'a> {
    http: reqwest::Client,
    proof: &'a Proof,
}

impl<'c> AsyncHttpClient<'c> for Transport<'_> {
    type Error = TokenError;
    type Future = BoxFuture<'c, Result<HttpResponse, TokenError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let answer = self.http.execute(request.try_into()?).await?;
            let (status, headers) = (answer.status(), answer.headers().clone());
            let body = read_answer(answer).await?;
            if !status.is_success() {
                return Err(TokenError::refused(status, &headers, &body, self.proof));
            }
            Ok(HttpResponse::new(body))
        })
    }
}

/// The standard answer, but for numbers that some issuers send as strings.
#[derive(Debug, Serialize, Deserialize)]
struct Answer {
    access_token: AccessToken,
    #[serde(default)]
    expires_in: Value,
    #[serde(default)]
    refresh_in: Value,
}

fn seconds(value: &Value) -> Option<Duration> {
    let seconds = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())?;
    Duration::try_from_secs_f64(seconds).ok()
}

impl TokenResponse for Answer {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        seconds(&self.expires_in)
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        None
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}
