//! A pool's token goes to its URL and nowhere else, and no secret gets out.

use dvgate::simulator::{Application, Fault, Settings, Simulator};
use http::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{KEY, Mock, Plan, Process, Rig, code_of, header, logged, reply, until};

#[tokio::test]
async fn no_path_leaves_the_pools_url() {
    let upstream = Mock::start(|_, _| reply(200, &[], "")).await;
    let plan = Plan::users(1)
        .url(&upstream.url)
        .erp(&format!("{}/v1", upstream.url), "");
    let rig = Rig::start(Settings::default(), plan).await;
    for root in ["/api", "/erp"] {
        for climb in [
            "../x",
            "%2e%2E/x",
            "..%2fx",
            "..\\x",
            "..%5cx",
            "a/../../x",
            "%252e%252e/x",
            "..",
        ] {
            let answer = rig.raw(&format!("GET {root}/{climb}"), "\r\n").await;
            assert!(
                answer.starts_with("HTTP/1.1 400"),
                "{root}/{climb}: {answer}"
            );
        }
    }
    let other = rig.post("/XRMServices/2011/Discovery.svc/web", &json!({}));
    assert_eq!(code_of(&other.send().await.unwrap()), (404, "not_found"));
    assert!(upstream.seen().is_empty());
}

#[tokio::test]
async fn no_host_url_or_redirect_sends_a_call_elsewhere() {
    let other = Mock::start(|_, _| reply(200, &[], "")).await;
    let elsewhere = format!("{}/api/data/v9.2/accounts", other.url);
    let location = elsewhere.clone();
    let upstream = Mock::start(move |_, _| reply(307, &[("location", &location)], "")).await;
    let plan = Plan::users(1).url(&upstream.url).erp(&upstream.url, "");
    let rig = Rig::start(Settings::default(), plan).await;

    let host = other.url.trim_start_matches("http://");
    for target in [
        &elsewhere,
        "/api/data/v9.2/accounts",
        &format!("/erp//{host}/"),
        &format!("/erp/@{host}/"),
    ] {
        let answer = rig
            .raw(&format!("GET {target}"), &format!("Host: {host}\r\n\r\n"))
            .await;
        assert!(answer.starts_with("HTTP/1.1 307"), "{answer}");
    }
    let own = upstream.url.trim_start_matches("http://");
    assert!(
        upstream
            .seen()
            .iter()
            .all(|call| call.headers()["host"] == own)
    );
    assert_eq!(
        header(&rig.get("accounts").send().await.unwrap(), "location"),
        elsewhere
    );
    assert!(other.seen().is_empty());
}

#[tokio::test]
async fn what_could_echo_a_token_or_forge_a_link_is_refused() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    let trace = rig.call(Method::TRACE, "accounts").send().await.unwrap();
    assert_eq!(code_of(&trace), (403, "forbidden"));
    let forged = rig
        .get("accounts")
        .header("Host", r#"a","@odata.id":"b"#)
        .send()
        .await
        .unwrap();
    assert_eq!(code_of(&forged), (400, "bad_request"));
    assert!(rig.simulator.requests().is_empty());
}

#[tokio::test]
async fn no_secret_shows_at_any_log_level() {
    let simulator = Simulator::start(logged()).await.unwrap();
    simulator.register(Application::new("app2").secret("another"));
    let erp = "headers = { X-Api-Key = 'secret-of-the-erp' }";
    let plan = Plan::users(2).top("access_log = true").erp("{legacy}", erp);
    let folder = TempDir::new().unwrap();
    let mut command = Process::command(folder.path(), &plan.toml(&simulator));
    let gateway = Process::spawn(command.env("RUST_LOG", "trace")).await;

    let mut shown = String::new();
    let trace_id = "0af7651916cd43dd8448eb211c80319c";
    let traced = gateway.get("accounts?$filter=name eq 'private'");
    simulator.inject(Fault::Unauthorized);
    for request in [
        traced.header("traceparent", format!("00-{trace_id}-b7ad6b7169203331-01")),
        gateway.get("/erp/orders"),
        gateway
            .http
            .get(gateway.url("accounts"))
            .basic_auth("nobody", Some(KEY)),
    ] {
        let answer = request.send().await.unwrap();
        shown += &format!("{:?}", answer.headers());
    }
    until("the dead secret in the log", async || {
        !gateway.events("credential set aside").is_empty()
    })
    .await;
    for page in ["/metrics", "/status", "/"] {
        shown += &gateway.admin(page).await.text().await.unwrap();
    }
    shown += &gateway.log();

    let tokens = simulator
        .requests()
        .into_iter()
        .map(|call| call.headers["authorization"].clone());
    let tokens: Vec<_> = tokens
        .map(|token| token.to_str().unwrap().replace("Bearer ", ""))
        .collect();
    for secret in tokens
        .iter()
        .map(String::as_str)
        .chain([KEY, "secret-of-", "private"])
    {
        assert!(!shown.contains(secret), "{secret} shows in {shown}");
    }
    let line = gateway.events("request").remove(0);
    assert_eq!(
        [&line["path"], &line["caller"], &line["trace_id"]],
        ["/api/data/v9.2/accounts", "tester", trace_id]
    );
    assert!(line["service_request_id"].is_string());
    assert_eq!(
        gateway.events("credential set aside")[0]["credential"],
        "app2"
    );
}
