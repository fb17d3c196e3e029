//! Checks what an application offers as proof: a secret, a certificate assertion or a federated token.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, dangerous, get_current_timestamp};
use rustls::{
    pki_types::{CertificateDer, pem::PemObject},
    server::ParsedCertificate,
};
use serde_json::Value;

use super::{
    directory::{Application, Standing},
    rejection::Rejection,
};
use crate::simulator::message::form_field;

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const FEDERATION_AUDIENCE: &str = "api://AzureADTokenExchange";
const LONGEST_ASSERTION_SECONDS: u64 = 600;

pub enum Proof {
    Secret(String),
    Assertion(String),
}

impl Proof {
    pub fn read(form: &[u8]) -> Result<Self, Rejection> {
        let field = |name| form_field(form, name).filter(|value| !value.is_empty());
        match (field("client_secret"), field("client_assertion")) {
            (Some(secret), _) => Ok(Self::Secret(secret.into_owned())),
            (None, Some(assertion)) => match field("client_assertion_type").as_deref() {
                Some(ASSERTION_TYPE) => Ok(Self::Assertion(assertion.into_owned())),
                _ => Err(Rejection::MissingField("client_assertion_type")),
            },
            (None, None) => Err(Rejection::NoCredential),
        }
    }

    pub fn check(&self, application: &Application, token_url: &str) -> Result<(), Rejection> {
        match (self, application.standing) {
            (_, Standing::Disabled) => Err(Rejection::Disabled),
            (Self::Secret(secret), _) if application.secret.as_ref() != Some(secret) => {
                Err(Rejection::WrongSecret)
            }
            (Self::Secret(_), Standing::SecretExpired) => Err(Rejection::ExpiredSecret),
            (Self::Secret(_), _) => Ok(()),
            (Self::Assertion(assertion), _) => check_assertion(assertion, application, token_url),
        }
    }
}

fn check_assertion(
    assertion: &str,
    application: &Application,
    token_url: &str,
) -> Result<(), Rejection> {
    let token = dangerous::insecure_decode::<Value>(assertion);
    let token = token.map_err(|_| Rejection::BadAssertion("it is not a JWT"))?;
    let claims = &token.claims;
    let now = get_current_timestamp();
    let expires = claims["exp"].as_u64().filter(|&expires| expires > now);
    let expires = expires.ok_or(Rejection::StaleAssertion)?;
    let is_client = |claim: &str| {
        let value = claims[claim].as_str().unwrap_or_default();
        value.eq_ignore_ascii_case(&application.client_id)
    };
    if !is_client("iss") {
        return check_federated(claims, application);
    }

    let require = |holds: bool, fault| holds.then_some(()).ok_or(Rejection::BadAssertion(fault));
    require(is_client("sub"), "sub is not the client id")?;
    require(claims["jti"].is_string(), "it has no jti")?;
    require(
        expires - now <= LONGEST_ASSERTION_SECONDS,
        "it lasts over 10 minutes",
    )?;

    let pem = application.certificate.as_deref().unwrap_or_default();
    let unknown = || Rejection::BadAssertion("its certificate is not registered");
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| unknown())?;
    let (thumbprint, hash) = match token.header.alg {
        Algorithm::PS256 => (token.header.x5t_s256, &SHA256),
        Algorithm::RS256 => (token.header.x5t, &SHA1_FOR_LEGACY_USE_ONLY),
        _ => return Err(Rejection::BadAssertion("it is neither PS256 nor RS256")),
    };
    let expected = BASE64.encode(digest(hash, &certificate));
    if thumbprint.is_none_or(|given| given.trim_end_matches('=') != expected) {
        return Err(unknown());
    }

    let parsed = ParsedCertificate::try_from(&certificate).map_err(|_| unknown())?;
    let key = DecodingKey::from_rsa_der(&parsed.subject_public_key_info());
    let mut validation = Validation::new(token.header.alg);
    validation.set_required_spec_claims(&["aud", "exp"]);
    validation.set_audience(&[token_url]);
    validation.validate_nbf = true;
    let verified = jsonwebtoken::decode::<Value>(assertion, &key, &validation);
    require(
        verified.is_ok(),
        "its signature, audience or start is wrong",
    )
}

/// The simulator cannot fetch an outside provider's keys, so it checks the claims alone.
fn check_federated(claims: &Value, application: &Application) -> Result<(), Rejection> {
    let audience = match &claims["aud"] {
        Value::Array(audiences) => audiences.iter().any(|each| each == FEDERATION_AUDIENCE),
        audience => audience == FEDERATION_AUDIENCE,
    };
    match &application.federation {
        Some(trust)
            if audience && claims["iss"] == trust.issuer && claims["sub"] == trust.subject =>
        {
            Ok(())
        }
        _ => Err(Rejection::NoFederation),
    }
}
