//! Signing in, finding the endpoints, and the SDK's calls to the Web API.

use dvgate::simulator::{Fault, Settings};
use serde_json::{Value, json};

use super::*;
use crate::support::{KEY, Plan, Rig, code_of};

const SDK: (&str, &str) = ("User-Agent", "app (DataverseSvcClient:1.2.7)");

#[tokio::test]
async fn the_challenge_names_an_authority_that_gives_tokens_and_only_the_probe_gets_401() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let probe = rig.http.get(rig.url(PATH)).send().await.unwrap();
    let (origin, authority) = (rig.origin(), rig.url("/dstsv2/dvgate"));
    let challenge =
        format!("Bearer authorization_uri={authority}/oauth2/authorize, resource_id={origin}/");
    assert_eq!(
        (probe.status().as_u16(), header(&probe, "www-authenticate")),
        (401, &*challenge)
    );

    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", "tester"),
        ("client_secret", KEY),
    ];
    let issued = rig
        .http
        .post(format!("{authority}/oauth2/v2.0/token"))
        .form(&form);
    let issued: Value = issued.send().await.unwrap().json().await.unwrap();
    for (token, error) in [
        (issued["access_token"].as_str().unwrap(), ""),
        ("wrong", "unauthenticated"),
    ] {
        let bearer = (
            http::header::AUTHORIZATION,
            format!("Bearer {token}").parse().unwrap(),
        );
        let answer = send(execute(&rig, &who_am_i()).headers([bearer].into_iter().collect())).await;
        assert_eq!((&*answer.error, answer.is_retried()), (error, false));
    }
}

#[tokio::test]
async fn the_organizations_endpoints_keep_the_key_at_the_gateway() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let function = "/api/data/v9.0/RetrieveCurrentOrganization(AccessType='Default')";
    let request = message("RetrieveCurrentOrganization", "");
    for call in [
        rig.get(function),
        execute(&rig, &request),
        execute(&rig, &request).header("Idempotency-Key", "1"),
    ] {
        let body = send(call).await.body;
        assert!(!body.contains(&rig.simulator.url()), "{body}");
        assert!(body.contains(&rig.url("/api/data/v9.2/")), "{body}");
    }
}

#[tokio::test]
async fn only_the_sdk_gets_hexadecimal_codes_and_the_pools_parallelism() {
    let plan = Plan::users(3).pool("concurrency = 10");
    let rig = Rig::start(
        Settings::default(),
        plan.caller("rate = { requests = 5, per = '5h' }"),
    )
    .await;
    let sdk = |request: RequestBuilder| request.header(SDK.0, SDK.1);
    for (call, hint) in [
        (rig.get("WhoAmI"), "4"),
        (sdk(rig.get("WhoAmI")), "30"),
        (execute(&rig, &who_am_i()), "30"),
    ] {
        assert_eq!(header(&call.send().await.unwrap(), "x-ms-dop-hint"), hint);
    }

    rig.simulator
        .inject(Fault::StatusAfterExecuting(502).times(2));
    let write = || rig.post("leads", &json!({}));
    let keyless = rig.http.get(rig.url("WhoAmI"));
    for (call, error, code) in [
        (write(), (424, "outcome_unknown"), "outcome_unknown"),
        (sdk(write()), (424, "outcome_unknown"), "0x80040216"),
        (write(), (429, "caller_limit"), "caller_limit"),
        (sdk(write()), (429, "caller_limit"), "0x80072322"),
        (sdk(keyless), (401, "unauthenticated"), "0x80040216"),
    ] {
        let answer = call.send().await.unwrap();
        assert_eq!(code_of(&answer), error);
        assert_eq!(answer.json::<Value>().await.unwrap()["error"]["code"], code);
    }
}

#[tokio::test]
async fn a_client_that_has_dropped_the_prefix_can_read_why_it_fails() {
    let rig = Rig::start(Settings::default(), Plan::users(1).pool("prefix = '/crm'")).await;
    let answer = send(execute(&rig, &who_am_i())).await;
    assert!(
        answer
            .body
            .contains("dvgate not_found: no pool serves this path")
    );
}
