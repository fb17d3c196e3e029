//! Callers that send their own Entra token, and a gateway that has its host's identity.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use dvgate::simulator::{
    Application, DEFAULT_TENANT, IDENTITY_HEADER, SYSTEM_IDENTITY, Settings, Simulator,
};
use futures_util::future::join_all;
use jsonwebtoken::get_current_timestamp;
use serde_json::{Value, json};

use crate::support::{Mock, Plan, Process, Rig, code_of, reply, until};

const CLIENT: &str = "33334444-dddd-5555-eeee-6666ffff7777";
const AUDIENCE: &str = "api://dvgate";

fn plan(more: &str) -> Plan {
    Plan::users(1).tables(&format!(
        "[[caller]]\nname = 'logic-app'\n[caller.entra]\ntenant_id = '{DEFAULT_TENANT}'\n\
         client_id = '{}'\naudience = '{AUDIENCE}'\n{more}",
        CLIENT.to_uppercase()
    ))
}

/// A good token, but for the claims in `changes`. A null removes one.
fn token(entra: &Simulator, changes: Value) -> String {
    let mut claims = entra.claims(CLIENT, AUDIENCE);
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    entra.sign(&claims)
}

fn with_header(token: &str, header: Value) -> String {
    format!(
        "{}.{}",
        BASE64.encode(header.to_string()),
        token.split_once('.').unwrap().1
    )
}

async fn call(rig: &Rig, token: &str) -> reqwest::Response {
    rig.http
        .get(rig.url("WhoAmI"))
        .bearer_auth(token)
        .send()
        .await
        .unwrap()
}

#[tokio::test]
async fn only_the_applications_own_current_token_for_this_audience_gets_through() {
    let rig = Rig::start(Settings::default(), plan("")).await;
    let now = get_current_timestamp();
    let v1 = format!("https://sts.windows.net/{DEFAULT_TENANT}/");
    for (changes, expected) in [
        (json!({}), 200),
        (json!({ "iss": v1, "azp": null, "appid": CLIENT }), 200),
        (json!({ "aud": format!("{AUDIENCE}/") }), 200),
        (json!({ "aud": "api://another" }), 401),
        (json!({ "aud": null }), 401),
        (
            json!({ "iss": format!("https://sts.windows.net/{CLIENT}/") }),
            401,
        ),
        (json!({ "iss": null }), 401),
        (json!({ "azp": "another" }), 401),
        (json!({ "exp": now - 1 }), 401),
        (json!({ "exp": null }), 401),
        (json!({ "nbf": now + 1800 }), 401),
        (json!({ "scp": "user_impersonation" }), 401),
    ] {
        let answer = call(&rig, &token(&rig.simulator, changes.clone())).await;
        assert_eq!(answer.status(), expected, "{changes}");
    }
    assert_eq!(
        rig.metric(&["dvgate_requests_total", r#"caller="logic-app""#])
            .await,
        3.0
    );
}

#[tokio::test]
async fn a_token_that_entra_did_not_sign_is_refused() {
    let rig = Rig::start(Settings::default(), plan("")).await;
    let good = token(&rig.simulator, json!({}));
    let another = token(&rig.simulator, json!({ "azp": "another" }));
    let (unsigned, _) = good.rsplit_once('.').unwrap();
    assert_eq!(call(&rig, &good).await.status(), 200);
    for altered in [
        format!("{unsigned}."),
        format!("{unsigned}.{}", another.rsplit_once('.').unwrap().1),
        with_header(&format!("{unsigned}."), json!({ "alg": "none" })),
        with_header(&good, json!({ "alg": "HS256" })),
    ] {
        assert_eq!(
            code_of(&call(&rig, &altered).await),
            (401, "unauthenticated")
        );
    }
}

#[tokio::test]
async fn keys_are_fetched_once_for_a_crowd_kept_over_a_reload_and_followed_as_they_rotate() {
    let rig = Rig::start(Settings::default(), plan("")).await;
    let crowd_passes = async || {
        let token = token(&rig.simulator, json!({}));
        let answers = join_all((0..30).map(|_| call(&rig, &token))).await;
        assert!(answers.iter().all(|answer| answer.status() == 200));
        rig.simulator.stats().key_requests
    };
    assert_eq!(crowd_passes().await, 1);
    rig.reload(&plan(""));
    assert_eq!(crowd_passes().await, 1);
    rig.simulator.rotate_keys();
    assert_eq!(crowd_passes().await, 2);

    let accepted = token(&rig.simulator, json!({}));
    assert_eq!(call(&rig, &accepted).await.status(), 200);
    rig.reload(&Plan::users(1));
    assert_eq!(call(&rig, &accepted).await.status(), 401);
}

#[tokio::test]
async fn unknown_key_ids_do_not_make_the_gateway_flood_entra() {
    let rig = Rig::start(Settings::default(), plan("")).await;
    let good = token(&rig.simulator, json!({}));
    let started = Instant::now();
    for key_id in 0..50 {
        let unknown = with_header(&good, json!({ "alg": "RS256", "kid": key_id.to_string() }));
        assert_eq!(call(&rig, &unknown).await.status(), 401);
    }
    assert!(rig.simulator.stats().key_requests <= 3 + started.elapsed().as_secs() / 5);
    assert_eq!(call(&rig, &good).await.status(), 200);
}

#[tokio::test]
async fn known_keys_outlast_an_outage_of_entra() {
    let entra = Simulator::start(Settings::default()).await.unwrap();
    let plan = plan(&format!("authority = '{}'", entra.url()));
    let rig = Rig::start(Settings::default(), plan).await;
    let [first, second] = [1, 2].map(|id| token(&entra, json!({ "uti": id })));
    assert_eq!(call(&rig, &first).await.status(), 200);

    entra.configure(|settings| settings.tenant_id = Some("gone".into()));
    let unknown = with_header(&first, json!({ "alg": "RS256", "kid": "unknown" }));
    assert_eq!(call(&rig, &unknown).await.status(), 401);
    assert_eq!(call(&rig, &second).await.status(), 200);
}

#[tokio::test]
async fn a_token_is_not_called_wrong_while_no_keys_can_be_had() {
    let entra = Mock::start(|_, _| reply(503, &[], "")).await;
    let rig = Rig::start(
        Settings::default(),
        plan(&format!("authority = '{}'", entra.url)),
    )
    .await;
    let answer = call(&rig, &token(&rig.simulator, json!({}))).await;
    assert_eq!(code_of(&answer), (503, "upstream_unreachable"));
    assert_eq!(rig.burst(1, "WhoAmI").await, [200]);
}

async fn serve_as_managed_identity(folder: &Path, simulator: &Simulator) -> Process {
    let plan = Plan::users(0).pool("[[pool.credential]]\nmanaged_identity = true");
    let mut command = Process::command(folder, &plan.toml(simulator));
    // With both set, it asks the simulator and not the machine's own service.
    command.env("IDENTITY_ENDPOINT", simulator.identity_endpoint());
    command.env("IDENTITY_HEADER", IDENTITY_HEADER);
    Process::spawn(&mut command).await
}

#[tokio::test]
async fn a_managed_identity_gets_a_new_token_after_a_401() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let gateway = serve_as_managed_identity(folder.path(), &simulator).await;

    assert_eq!(gateway.burst(1, "WhoAmI").await, [200]);
    simulator.revoke_tokens();
    assert_eq!(gateway.burst(1, "WhoAmI").await, [200]);
    assert_eq!(simulator.stats().users[SYSTEM_IDENTITY].token_requests, 2);
}

#[tokio::test]
async fn a_managed_identity_that_gets_no_token_gives_up_in_time() {
    let settings = Settings {
        token_latency: Duration::from_mins(5),
        ..Settings::default()
    };
    let simulator = Simulator::start(settings).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let gateway = serve_as_managed_identity(folder.path(), &simulator).await;
    until("the timeout", async || {
        gateway.log().contains("endpoint within 10s")
    })
    .await;
}

#[tokio::test]
async fn a_workload_identity_finds_its_token_by_the_variable() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    simulator.register(Application::new("app").federation("cluster", "gateway"));
    let mut claims = simulator.claims("app", "api://AzureADTokenExchange");
    (claims["iss"], claims["sub"]) = (json!("cluster"), json!("gateway"));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("projected");
    fs::write(&file, simulator.sign(&claims)).unwrap();
    let plan = Plan::users(0).pool(
        "[[pool.credential]]\nclient_id = 'app'\nfederated_token_file = { env = 'AZURE_FEDERATED_TOKEN_FILE' }",
    );
    let mut command = Process::command(folder.path(), &plan.toml(&simulator));
    let gateway = Process::spawn(command.env("AZURE_FEDERATED_TOKEN_FILE", file)).await;
    assert_eq!(gateway.burst(1, "WhoAmI").await, [200]);
}
