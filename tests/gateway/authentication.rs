//! Keys, Basic, and the gateway as an OAuth authority.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use dvgate::config::Config;
use dvgate::simulator::Settings;
use dvgate::token::TokenSource;
use jsonwebtoken::{EncodingKey, Header, dangerous, get_current_timestamp};
use serde_json::{Value, json};

use crate::support::{Client, KEY, Plan, Rig, code_of, header, logged};

/// Changes if it is form-encoded or form-decoded once too often.
const AWKWARD_KEY: &str = "ab+c/d=e&f%41~:0123456789abcdef0123";
const NEW_KEY: &str = "new-key-0123456789abcdef0123456789";

fn with_keys(keys: &[&str]) -> Plan {
    Plan::users(1).tables(&format!("[[caller]]\nname = 'app'\nkey = {keys:?}"))
}

fn basic(name: &str, key: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{key}")))
}

async fn status(client: &Client, authorization: &str) -> u16 {
    let call = client
        .http
        .get(client.url("WhoAmI"))
        .header("authorization", authorization);
    call.send().await.unwrap().status().as_u16()
}

async fn json_of(request: reqwest::RequestBuilder) -> (u16, Value) {
    let answer = request.send().await.unwrap();
    (answer.status().as_u16(), answer.json().await.unwrap())
}

fn ask_token(client: &Client, form: &[(&str, &str)]) -> reqwest::RequestBuilder {
    client.http.post(client.url("/t/oauth2/token")).form(form)
}

fn grant<'a>(name: &'a str, key: &'a str) -> [(&'a str, &'a str); 3] {
    [
        ("grant_type", "client_credentials"),
        ("client_id", name),
        ("client_secret", key),
    ]
}

fn bearer(answer: &Value) -> String {
    format!("Bearer {}", answer["access_token"].as_str().unwrap())
}

#[tokio::test]
async fn only_a_whole_key_under_its_own_name_gets_through() {
    let rig = Rig::start(logged(), with_keys(&[AWKWARD_KEY])).await;
    for wrong in [
        String::new(),
        "Bearer".into(),
        KEY.into(),
        format!("Bearer {}", &KEY[1..]),
        format!("Bearer {KEY}x"),
        format!("Bearer {}", KEY.to_uppercase()),
        format!("Bearer {}", "a.".repeat(20_000)),
        format!("Basic {KEY}"),
        basic("app", KEY),
        basic("tester", ""),
    ] {
        assert_eq!(status(&rig, &wrong).await, 401, "{wrong}");
    }
    assert!(rig.simulator.requests().is_empty());

    for right in [
        format!("Bearer {KEY}"),
        format!("bearer  {AWKWARD_KEY}"),
        basic("tester", KEY),
        basic("app", AWKWARD_KEY),
    ] {
        assert_eq!(status(&rig, &right).await, 200, "{right}");
    }
    assert_eq!(
        rig.metric(&["dvgate_requests_total", r#"caller="app""#])
            .await,
        2.0
    );
}

#[tokio::test]
async fn a_call_without_a_key_is_told_where_to_get_a_token() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let answer = rig.http.get(rig.url("WhoAmI")).send().await.unwrap();
    assert_eq!(code_of(&answer), (401, "unauthenticated"));

    let challenge = header(&answer, "www-authenticate");
    let challenge = challenge.strip_prefix("Bearer authorization_uri=").unwrap();
    let (authority, resource) = challenge
        .split_once("oauth2/authorize, resource_id=")
        .unwrap();
    assert_eq!(resource, rig.url("/"));
    let ask = rig
        .http
        .post(format!("{authority}oauth2/token"))
        .form(&grant("tester", KEY));
    assert_eq!(status(&rig, &bearer(&json_of(ask).await.1)).await, 200);
}

#[tokio::test]
async fn discovery_leads_to_a_token_that_works() {
    let rig = Rig::start(Settings::default(), with_keys(&[AWKWARD_KEY])).await;
    let origin = rig.origin();
    for issuer in [
        format!("{origin}/contoso.com/v2.0"),
        format!("{origin}/adfs"),
    ] {
        let discovery = rig
            .http
            .get(format!("{issuer}/.well-known/openid-configuration"));
        let (_, discovery) = json_of(discovery).await;
        assert_eq!(discovery["issuer"], issuer);
        let endpoint = |name: &str| discovery[name].as_str().unwrap();
        assert!(endpoint("authorization_endpoint").starts_with(&origin));
        assert_eq!(json_of(rig.http.get(endpoint("jwks_uri"))).await.0, 200);

        let scope = format!("{origin}/.default");
        let form = [
            &grant("app", AWKWARD_KEY)[..],
            &[("scope", &scope), ("client_info", "1")],
        ];
        let url = format!("{}?client-request-id=1", endpoint("token_endpoint"));
        let answer = rig
            .http
            .post(url)
            .form(&form.concat())
            .send()
            .await
            .unwrap();
        assert_eq!(header(&answer, "cache-control"), "no-store");
        let answer: Value = answer.json().await.unwrap();
        assert_eq!(status(&rig, &bearer(&answer)).await, 200);

        let token = answer["access_token"].as_str().unwrap();
        let claims: Value = dangerous::insecure_decode_claims(token).unwrap();
        assert_eq!(
            (&claims["aud"], &claims["iss"]),
            (&json!(origin), &json!(issuer))
        );
    }
}

#[tokio::test]
async fn the_token_endpoint_takes_basic_whether_or_not_it_is_form_encoded() {
    let rig = Rig::start(Settings::default(), with_keys(&[AWKWARD_KEY])).await;
    let encoded: String = form_urlencoded::byte_serialize(AWKWARD_KEY.as_bytes()).collect();
    for key in [AWKWARD_KEY, &encoded] {
        let ask = ask_token(&rig, &[("grant_type", "client_credentials")]);
        let (_, answer) = json_of(ask.basic_auth("app", Some(key))).await;
        assert_eq!(status(&rig, &bearer(&answer)).await, 200);
    }
}

#[tokio::test]
async fn the_token_endpoint_refuses_as_oauth_does() {
    let rig = Rig::start(Settings::default(), with_keys(&[AWKWARD_KEY])).await;
    let padding = "x".repeat(17 << 10);
    let padded = [&grant("tester", KEY)[..], &[("padding", &padding)]].concat();
    for (form, status, error) in [
        (&grant("tester", NEW_KEY)[..], 401, "invalid_client"),
        (&grant("app", KEY), 401, "invalid_client"),
        (&grant("tester", KEY)[..2], 401, "invalid_client"),
        (&grant("tester", KEY)[1..], 400, "invalid_request"),
        (&[("grant_type", "password")], 400, "unsupported_grant_type"),
        (&padded, 400, "invalid_request"),
    ] {
        let (got, answer) = json_of(ask_token(&rig, form)).await;
        assert_eq!((got, &answer["error"]), (status, &json!(error)));
    }
}

#[tokio::test]
async fn a_token_works_on_another_gateway_and_dies_with_its_key() {
    let issuer = Rig::start(Settings::default(), with_keys(&[AWKWARD_KEY])).await;
    let old = bearer(
        &json_of(ask_token(&issuer, &grant("app", AWKWARD_KEY)))
            .await
            .1,
    );
    drop(issuer);

    let rig = Rig::start(Settings::default(), with_keys(&[NEW_KEY, AWKWARD_KEY])).await;
    let new = bearer(&json_of(ask_token(&rig, &grant("app", NEW_KEY))).await.1);
    assert_eq!(
        (status(&rig, &old).await, status(&rig, &new).await),
        (200, 200)
    );

    rig.reload(&with_keys(&[NEW_KEY]));
    assert_eq!(
        (status(&rig, &old).await, status(&rig, &new).await),
        (401, 200)
    );
    assert_eq!(status(&rig, &basic("app", AWKWARD_KEY)).await, 401);
}

/// Also pins how tokens are signed, which replicas of different versions must agree on.
#[tokio::test]
async fn a_token_must_be_current_and_signed_with_its_own_callers_key() {
    let rig = Rig::start(Settings::default(), with_keys(&[AWKWARD_KEY])).await;
    let key = hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes());
    let key = EncodingKey::from_secret(hmac::sign(&key, b"dvgate access token").as_ref()).unwrap();
    let now = get_current_timestamp();
    for (caller, expires, expected) in [
        ("tester", now + 600, 200),
        ("tester", now - 1, 401),
        ("app", now + 600, 401),
    ] {
        let claims = json!({ "sub": caller, "exp": expires });
        let token = jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap();
        assert_eq!(status(&rig, &format!("Bearer {token}")).await, expected);
    }
}

#[tokio::test]
async fn an_oauth_client_gets_a_token_over_tls_only_if_it_trusts_the_certificate() {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (certificate, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
    let tls = format!("[tls]\ncertificate = '''{certificate}'''\nkey = '''{key}'''");
    let rig = Rig::start(Settings::default(), Plan::users(1).tables(&tls)).await;

    let fetch = async |trust: &str| {
        let text = format!(
            "caller = [{{ name = 'c', key = '{NEW_KEY}' }}]\n\
             [[pool]]\nname = 'p'\nurl = 'https://{}'\ntenant_id = 't'\n{trust}\n\
             credential = [{{ client_id = 'tester', client_secret = '{KEY}' }}]",
            rig.address
        );
        let pool = Config::parse(&text, "dvgate.toml").unwrap().pools.remove(0);
        TokenSource::new(&pool, &pool.credentials[0]).fetch().await
    };
    let untrusted = fetch("").await.unwrap_err();
    assert!(untrusted.cause.contains("certificate"), "{untrusted}");
    let token = fetch(&format!("ca_certificate = '''{certificate}'''"))
        .await
        .unwrap();
    assert_eq!(token.lifetime.as_secs(), 3599);
}
