//! One request to a token endpoint: what is sent, and how each answer is read.

use std::fs;
use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Redirect};
use dvgate::config::Config;
use dvgate::simulator::{Application, Settings, Simulator, TokenFault};
use dvgate::token::{Retry, Token, TokenError, TokenSource};
use http::StatusCode;
use serde_json::json;
use tempfile::tempdir;
use tokio::net::TcpListener;

const SECRET: &str = "ab+c/d=e&f%41~";
const WITH_SECRET: &str = "client_secret = 'ab+c/d=e&f%41~'";

fn source(folder: &Path, url: &str, token_path: &str, proof: &str) -> TokenSource {
    let text = format!(
        "[[pool]]\nname = 'crm'\nurl = '{url}'\ntoken_url = '{url}{token_path}'\n\
         [[pool.credential]]\nclient_id = 'app'\n{proof}\n\
         [[caller]]\nname = 'c'\nkey = '{:032}'",
        0
    );
    let config = Config::parse(&text, folder.join("dvgate.toml")).unwrap();
    TokenSource::new(&config.pools[0], &config.pools[0].credentials[0])
}

async fn entra(application: Application) -> Simulator {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    simulator.register(application);
    simulator
}

fn source_at(simulator: &Simulator, folder: &Path, proof: &str) -> TokenSource {
    source(folder, &simulator.url(), "/t/oauth2/v2.0/token", proof)
}

async fn assert_accepted(simulator: &Simulator, token: Token) {
    let who = reqwest::Client::new().get(format!("{}/api/data/v9.2/WhoAmI", simulator.url()));
    let answer = who
        .header("authorization", token.authorization)
        .send()
        .await
        .unwrap();
    assert_eq!(answer.status(), 200);
}

/// Fetches from an endpoint that makes its answer from the form that it was sent.
async fn fetch_from<R: IntoResponse>(
    answer: impl Fn(String) -> R + Clone + Send + Sync + 'static,
) -> Result<Token, TokenError> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let endpoint = Router::new().fallback(async move |form: String| answer(form).into_response());
    tokio::spawn(axum::serve(listener, endpoint).into_future());
    source(Path::new(""), &url, "/token", WITH_SECRET)
        .fetch()
        .await
}

#[tokio::test]
async fn a_secret_arrives_exactly_at_either_generation_of_endpoint() {
    let simulator = entra(Application::new("app").secret(SECRET)).await;
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("secret"), format!("{SECRET}\r\n")).unwrap();
    for path in ["/t/oauth2/v2.0/token", "/t/oauth2/token"] {
        let proof = "client_secret = { file = 'secret' }";
        let token = source(folder.path(), &simulator.url(), path, proof)
            .fetch()
            .await
            .unwrap();
        assert_eq!(token.lifetime, Duration::from_secs(3599));
        assert!(!format!("{token:?}").contains("Bearer"));
        assert_accepted(&simulator, token).await;
    }
    assert_eq!(simulator.stats().total.token_requests, 2);
}

#[tokio::test]
async fn a_certificate_signs_an_assertion_wherever_its_key_stands() {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let certify = || {
        rcgen::CertificateParams::default()
            .self_signed(&key)
            .unwrap()
            .pem()
    };
    let (certificate, key) = (certify(), key.serialize_pem());
    let issuer = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let simulator = entra(Application::new("app").certificate(&certificate)).await;
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("key.pem"), &key).unwrap();
    let fetch = async |pem: String, more: &str| {
        fs::write(folder.path().join("app.pem"), pem).unwrap();
        let proof = format!("certificate = 'app.pem'\n{more}");
        source_at(&simulator, folder.path(), &proof).fetch().await
    };
    for (pem, more) in [
        (format!("{certificate}{key}"), ""),
        (
            format!("Bag Attributes\n{key}{issuer}{certificate}").replace('\n', "\r\n"),
            "",
        ),
        (certificate.clone(), "certificate_key = 'key.pem'"),
    ] {
        assert_accepted(&simulator, fetch(pem, more).await.unwrap()).await;
    }

    simulator.register(Application::new("app").certificate(&issuer));
    let refused = fetch(format!("{certificate}{key}"), "").await.unwrap_err();
    assert_eq!(refused.retry, Retry::Permanent);
    assert!(
        refused.cause.contains("certificate is not accepted"),
        "{refused}"
    );
}

#[tokio::test]
async fn a_federated_token_is_read_again_for_each_request() {
    let simulator = entra(Application::new("app").federation("cluster", "gateway")).await;
    let folder = tempdir().unwrap();
    let source = source_at(&simulator, folder.path(), "federated_token_file = 'token'");
    let mount = |subject| {
        let mut claims = simulator.claims("app", "api://AzureADTokenExchange");
        (claims["iss"], claims["sub"]) = (json!("cluster"), json!(subject));
        fs::write(folder.path().join("token"), simulator.sign(&claims) + "\n").unwrap();
    };

    let missing = source.fetch().await.unwrap_err();
    assert!(missing.cause.contains("does not exist"), "{missing}");
    mount("another");
    let refused = source.fetch().await.unwrap_err();
    assert!(
        refused.cause.contains("no federated credential"),
        "{refused}"
    );
    mount("gateway");
    assert_accepted(&simulator, source.fetch().await.unwrap()).await;
}

#[tokio::test]
async fn a_failure_says_whether_to_try_again() {
    let simulator = entra(Application::new("app").secret("another")).await;
    let source = source_at(&simulator, Path::new(""), WITH_SECRET);
    let retry_after = Duration::from_secs(2);
    simulator.fail_tokens(TokenFault::Throttled { retry_after }, 1);
    let retry = async || source.fetch().await.unwrap_err().retry;
    assert_eq!(
        retry().await,
        Retry::Throttled {
            after: Some(retry_after)
        }
    );
    simulator.fail_tokens(TokenFault::Unavailable, 1);
    assert_eq!(retry().await, Retry::Transient);
    assert_eq!(retry().await, Retry::Permanent);
    assert_eq!(simulator.stats().total.token_requests, 3);
}

#[tokio::test]
async fn lifetimes_are_read_however_they_are_written() {
    for (fields, lifetime, refresh_in) in [
        (
            r#","expires_in":"3599","refresh_in":"1800""#,
            3599,
            Some(1800),
        ),
        (r#","expires_in":60.0,"refresh_in":61"#, 60, None),
        (r#","expires_in":18446744073709551000"#, 600, None),
        (r#","expires_in":31536000"#, 86_400, None),
        (r#","expires_in":0"#, 1, None),
        ("", 600, None),
    ] {
        let token = fetch_from(move |_| format!(r#"{{"access_token":"t"{fields}}}"#))
            .await
            .unwrap();
        let seconds = (
            token.lifetime.as_secs(),
            token.refresh_in.map(|d| d.as_secs()),
        );
        assert_eq!(seconds, (lifetime, refresh_in), "{fields}");
    }
}

#[tokio::test]
async fn no_error_repeats_what_the_endpoint_echoes() {
    for status in [
        StatusCode::OK,
        StatusCode::UNAUTHORIZED,
        StatusCode::BAD_GATEWAY,
    ] {
        let echo = move |form| {
            let echo = format!("{form} {SECRET}");
            let body = json!({ "error": echo, "error_description": echo, "correlation_id": echo });
            (status, body.to_string())
        };
        let error = fetch_from(echo).await.unwrap_err();
        let told = format!("{error} {error:?}");
        assert!(!told.contains(SECRET) && !told.contains("ab%2Bc"), "{told}");
    }
}

#[tokio::test]
async fn a_secret_follows_no_redirect() {
    let elsewhere = entra(Application::new("app").secret(SECRET)).await;
    let url = elsewhere.token_url();
    fetch_from(move |_| Redirect::temporary(&url))
        .await
        .unwrap_err();
    assert_eq!(elsewhere.stats().total.token_requests, 0);
}
