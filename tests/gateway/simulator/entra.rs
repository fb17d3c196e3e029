//! Tokens, and the mistakes of a set-up.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use dvgate::simulator::{Application, IDENTITY_HEADER, SYSTEM_IDENTITY, Settings, Standing};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, jwk::JwkSet};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Environment, body, send};

const ASSERTION_TYPE: (&str, &str) = (
    "client_assertion_type",
    "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
);

impl Environment {
    async fn grant(&self, client_id: &str, proof: &[(&str, &str)]) -> Value {
        let scope = self.simulator.url() + "/.default";
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", client_id),
            ("scope", &scope),
        ];
        let request = self.client.post(self.simulator.token_url());
        body(send(request.form(&[proof, &form].concat())).await).await
    }

    async fn status_with(&self, grant: &Value) -> StatusCode {
        let request = self.client.get(self.link("WhoAmI"));
        send(request.bearer_auth(grant["access_token"].as_str().unwrap()))
            .await
            .status()
    }
}

#[tokio::test]
async fn a_token_works_for_its_own_audience_until_it_is_revoked() {
    let env = Environment::start(Settings::default()).await;
    let grant = env.grant("anyone", &[("client_secret", "anything")]).await;
    assert_eq!(env.status_with(&grant).await, 200);

    let elsewhere = [
        ("client_secret", "anything"),
        ("scope", "https://other.example/.default"),
    ];
    assert_eq!(
        env.status_with(&env.grant("anyone", &elsewhere).await)
            .await,
        401
    );
    env.simulator.revoke_tokens();
    assert_eq!(env.status_with(&grant).await, 401);
    assert_eq!(env.simulator.stats().user("anyone").token_requests, 2);
}

#[tokio::test]
async fn entra_names_each_mistake() {
    let env = Environment::start(Settings {
        registered_only: true,
        ..Settings::default()
    })
    .await;
    let application = |id| Application::new(id).secret("right");
    env.simulator.register(application("good"));
    env.simulator
        .register(application("expired").standing(Standing::SecretExpired));
    env.simulator
        .register(application("disabled").standing(Standing::Disabled));
    for (client_id, secret, number) in [
        ("good", "wrong", 7000215),
        ("good", "", 7000218),
        ("expired", "right", 7000222),
        ("disabled", "right", 7000112),
        ("stranger", "right", 700016),
    ] {
        let answer = env.grant(client_id, &[("client_secret", secret)]).await;
        assert_eq!(answer["error_codes"], json!([number]));
    }

    let other_tenant = env.simulator.token_url();
    env.simulator
        .configure(|settings| settings.tenant_id = Some("contoso".into()));
    let answer = body(send(env.client.post(other_tenant)).await).await;
    assert_eq!(answer["error_codes"], json!([90002]));
}

#[tokio::test]
async fn the_environment_tells_who_an_application_is() {
    let env = Environment::start(Settings::default()).await;
    env.simulator
        .register(Application::new("a").roles(&["Sales"]));
    env.simulator
        .register(Application::new("twin").same_user_as("a"));
    env.simulator
        .register(Application::new("outsider").standing(Standing::NotAUser));
    env.simulator
        .register(Application::new("powerless").roles(&[]));
    let who = async |user| body(send(env.call_as(user, Method::GET, "WhoAmI")).await).await;

    assert_eq!(who("outsider").await["error"]["code"], "0x80072560");
    assert_eq!(who("powerless").await["error"]["code"], "0x80042f09");
    let id = who("a").await["UserId"].as_str().unwrap().to_owned();
    assert_eq!(who("twin").await["UserId"], id);
    assert_ne!(who("b").await["UserId"], id);
    let roles = env
        .get(&format!("systemusers({id})/systemuserroles_association"))
        .await;
    assert_eq!(body(roles).await["value"][0]["name"], "Sales");
}

#[tokio::test]
async fn assertions_are_checked() {
    let env = Environment::start(Settings::default()).await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default()
        .self_signed(&key)
        .unwrap();
    let application = Application::new("a").certificate(&certificate.pem());
    env.simulator
        .register(application.federation("https://cluster.example", "pod"));

    let mut header = Header::new(Algorithm::PS256);
    header.x5t_s256 = Some(URL_SAFE_NO_PAD.encode(digest(&SHA256, certificate.der())));
    let key = EncodingKey::from_rsa_pem(key.serialize_pem().as_bytes()).unwrap();
    let exp = jsonwebtoken::get_current_timestamp() + 300;
    let (token_url, exchange) = (env.simulator.token_url(), "api://AzureADTokenExchange");
    for (iss, sub, aud, error) in [
        ("a", "a", &*token_url, None),
        ("a", "a", "https://other.example", Some(700027)),
        ("https://cluster.example", "pod", exchange, None),
        (
            "https://cluster.example",
            "other pod",
            exchange,
            Some(70021),
        ),
    ] {
        let claims = json!({ "iss": iss, "sub": sub, "aud": aud, "exp": exp, "jti": "1" });
        let assertion = jsonwebtoken::encode(&header, &claims, &key).unwrap();
        let answer = env
            .grant("a", &[ASSERTION_TYPE, ("client_assertion", &assertion)])
            .await;
        assert_eq!(answer["error_codes"][0].as_u64(), error, "{answer}");
    }
}

#[tokio::test]
async fn a_managed_identity_needs_the_identity_header() {
    let env = Environment::start(Settings::default()).await;
    let url = format!(
        "{}?resource={}",
        env.simulator.identity_endpoint(),
        env.simulator.url()
    );
    assert_eq!(send(env.client.get(&url)).await.status(), 401);

    let answer = send(
        env.client
            .get(&url)
            .header("x-identity-header", IDENTITY_HEADER),
    )
    .await;
    assert_eq!(env.status_with(&body(answer).await).await, 200);
    assert_eq!(env.simulator.stats().user(SYSTEM_IDENTITY).requests, 1);
}

#[tokio::test]
async fn caller_tokens_verify_against_the_published_keys_across_a_rotation() {
    let env = Environment::start(Settings::default()).await;
    let proof = [
        ("client_secret", "anything"),
        ("scope", "api://gateway/.default"),
    ];
    let before = env.grant("a", &proof).await;
    env.simulator.rotate_keys();
    let after = env.grant("a", &proof).await;

    let (url, tenant) = (env.simulator.url(), env.simulator.tenant_id());
    let discovery = format!("{url}/{tenant}/v2.0/.well-known/openid-configuration");
    let discovery = body(send(env.client.get(discovery)).await).await;
    let keys = send(env.client.get(discovery["jwks_uri"].as_str().unwrap())).await;
    let keys: JwkSet = keys.json().await.unwrap();
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_audience(&["api://gateway"]);
    validation.set_issuer(&[discovery["issuer"].as_str().unwrap()]);
    assert_eq!(keys.keys.len(), 2);
    for (grant, key) in [before, after].iter().zip(&keys.keys) {
        let (token, key) = (
            grant["access_token"].as_str().unwrap(),
            DecodingKey::from_jwk(key).unwrap(),
        );
        let token = jsonwebtoken::decode::<Value>(token, &key, &validation).unwrap();
        assert_eq!(token.claims["azp"], "a");
    }
}
