//! HTTPS for callers, and private authorities for upstreams.

use std::fs;
use std::path::Path;

use dvgate::simulator::{Settings, Simulator};
use http::Version;
use reqwest::{Certificate, Client, ClientBuilder};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::support::{KEY, Plan, Process, Rig, code_of, until};

/// Writes a fresh self-signed certificate and its key, and returns a client that trusts it alone.
fn issue(folder: &Path) -> impl Fn() -> ClientBuilder + use<> {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(folder.join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    fs::write(folder.join("cert.pem"), issued.cert.pem()).unwrap();
    let trusted = Certificate::from_der(issued.cert.der()).unwrap();
    move || {
        Client::builder()
            .no_proxy()
            .tls_certs_only([trusted.clone()])
    }
}

async fn serve_https(folder: &Path, simulator: &Simulator) -> (Process, String) {
    let plan = Plan::users(1).tables("[tls]\ncertificate = 'cert.pem'\nkey = 'key.pem'");
    let gateway = Process::serve(folder, &plan.toml(simulator)).await;
    let origin = format!("https://{}", gateway.address);
    (gateway, origin)
}

#[tokio::test]
async fn both_http_versions_take_a_long_url_and_get_https_links() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let folder = TempDir::new().unwrap();
    let client = issue(folder.path());
    let (_gateway, origin) = serve_https(folder.path(), &simulator).await;
    let url = format!("{origin}/api/data/v9.2/accounts?tag={}", "x".repeat(32_000));
    for (client, version) in [
        (client().http1_only(), Version::HTTP_11),
        (client(), Version::HTTP_2),
    ] {
        let answer = client
            .build()
            .unwrap()
            .get(&url)
            .bearer_auth(KEY)
            .send()
            .await
            .unwrap();
        assert_eq!(answer.version(), version);
        let page: Value = answer.json().await.unwrap();
        assert!(
            page["@odata.context"]
                .as_str()
                .unwrap()
                .starts_with(&origin),
            "{page}"
        );
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_served_without_a_restart() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let folder = TempDir::new().unwrap();
    let _old = issue(folder.path());
    let (_gateway, origin) = serve_https(folder.path(), &simulator).await;
    let renewed = issue(folder.path())().build().unwrap();
    until("the new certificate", async || {
        renewed.get(&origin).send().await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn an_upstream_is_trusted_only_with_its_authority_named() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let folder = TempDir::new().unwrap();
    let _client = issue(folder.path());
    let (_upstream, origin) = serve_https(folder.path(), &simulator).await;

    let login = format!("headers = {{ Authorization = 'Bearer {KEY}' }}");
    let authority = format!(
        "ca_certificate = '{}'",
        folder.path().join("cert.pem").display()
    );
    for (trust, expected) in [("", (503, "upstream_unreachable")), (&authority, (200, ""))] {
        let plan = Plan::users(1).erp(&origin, &format!("{login}\n{trust}"));
        let rig = Rig::start(Settings::default(), plan).await;
        let answer = rig.get("/erp/api/data/v9.2/WhoAmI").send().await.unwrap();
        assert_eq!(code_of(&answer), expected);
    }
}

#[tokio::test]
async fn a_remote_upstream_is_reached_through_the_proxy_of_the_environment() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, proxy) = (
        TempDir::new().unwrap(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let toml = Plan::users(1).url("https://org.invalid").toml(&simulator);
    let mut command = Process::command(folder.path(), &toml);
    command.env(
        "HTTPS_PROXY",
        format!("http://{}", proxy.local_addr().unwrap()),
    );
    let gateway = Process::spawn(command.env("NO_PROXY", "other.invalid")).await;

    let _call = tokio::spawn(gateway.get("accounts").send());
    let mut lines = BufReader::new(proxy.accept().await.unwrap().0).lines();
    assert_eq!(
        lines.next_line().await.unwrap().unwrap(),
        "CONNECT org.invalid:443 HTTP/1.1"
    );
}
