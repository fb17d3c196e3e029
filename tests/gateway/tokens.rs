//! Tokens come and go, and credentials die, without callers noticing.

use dvgate::simulator::{Application, Fault, Settings, Simulator, Standing, TokenFault};
use serde_json::json;

use crate::support::{Mock, Plan, Rig, code_of, header, logged, ms, reply, until};

const OUT: [&str; 3] = [
    "dvgate_credential_state",
    r#"credential="app2""#,
    r#"state="out""#,
];

async fn simulator(settings: Settings, prepare: impl FnOnce(&Simulator)) -> Simulator {
    let simulator = Simulator::start(settings).await.unwrap();
    prepare(&simulator);
    simulator
}

fn app2() -> Application {
    Application::new("app2").secret("secret-of-app2")
}

#[tokio::test]
async fn one_slow_fetch_serves_a_cold_crowd_even_with_its_expiry_in_a_string() {
    let settings = Settings {
        token_latency: ms(500),
        string_expiry: true,
        ..Settings::default()
    };
    let rig = Rig::start(settings, Plan::users(1)).await;
    assert_eq!(rig.burst(200, "WhoAmI").await, [200; 200]);
    assert_eq!(rig.simulator.stats().total.token_requests, 1);
}

#[tokio::test]
async fn a_throttled_issuer_is_left_alone_for_its_retry_after() {
    let fault = TokenFault::Throttled {
        retry_after: ms(2000),
    };
    let simulator = simulator(logged(), |simulator| simulator.fail_tokens(fault, 1)).await;
    let rig = Rig::on(simulator, Plan::users(1)).await;
    assert_eq!(rig.burst(200, "WhoAmI").await, [200; 200]);
    assert_eq!(rig.simulator.stats().total.token_requests, 2);
    assert!(rig.simulator.requests()[0].at >= ms(2000));
}

#[tokio::test]
async fn tokens_are_replaced_before_they_expire() {
    let settings = Settings {
        token_lifetime: ms(3000),
        ..Settings::default()
    };
    let rig = Rig::start(settings, Plan::users(2).pool("requests = 1000000")).await;
    rig.simulator
        .configure(|settings| settings.requests = 1_000_000);
    until("three generations of tokens", async || {
        assert_eq!(rig.burst(8, "WhoAmI").await, [200; 8]);
        rig.simulator.stats().total.token_requests >= 8
    })
    .await;
    assert_eq!(rig.simulator.stats().unauthenticated, 0);
}

#[tokio::test]
async fn revoked_tokens_cost_one_fetch_each_and_no_call() {
    let rig = Rig::start(Settings::default(), Plan::users(3))
        .await
        .warm()
        .await;
    for round in 1..=3 {
        rig.simulator.revoke_tokens();
        until("every user to carry a call again", async || {
            let writes = (0..30).map(|_| rig.post("accounts", &json!({})).send());
            let answers = futures_util::future::try_join_all(writes).await.unwrap();
            assert!(answers.iter().all(|answer| answer.status() == 204));
            let carried = |user| {
                answers
                    .iter()
                    .any(|a| header(a, "dvgate-credential") == user)
            };
            ["app1", "app2", "app3"].into_iter().all(carried)
        })
        .await;
        assert_eq!(rig.simulator.stats().total.token_requests, 3 + 3 * round);
    }
    let created = rig
        .metric(&["dvgate_requests_total", r#"status="204""#])
        .await;
    assert_eq!(rig.simulator.rows("accounts").len() as f64, created);
}

#[tokio::test]
async fn a_401_brings_one_refresh_and_one_replay() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::Unauthorized);
    assert_eq!(rig.burst(1, "accounts").await, [200]);
    let requests = rig.simulator.requests();
    assert_eq!(requests.len(), 2);
    assert_ne!(
        requests[0].headers["authorization"],
        requests[1].headers["authorization"]
    );
    assert_eq!(rig.simulator.stats().total.token_requests, 2);
}

#[tokio::test]
async fn one_callers_bad_requests_take_no_credential_out() {
    let upstream = Mock::start(|_, request| match request.uri().path() {
        "/api/data/v9.2/WhoAmI" => reply(200, &[], "{}"),
        "/api/data/v9.2/leads" => reply(403, &[], r#"{"error":{"code":"0x80072560"}}"#),
        _ => reply(
            401,
            &[(
                "www-authenticate",
                "Bearer resource_id=https://org.example/",
            )],
            "",
        ),
    })
    .await;
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&upstream.url)).await;
    for _ in 0..5 {
        let refused = rig
            .get("accounts")
            .header("X-Mine", "1")
            .send()
            .await
            .unwrap();
        assert_eq!(code_of(&refused), (401, ""));
        assert!(header(&refused, "www-authenticate").contains(&rig.origin()));
        assert_eq!(rig.burst(1, "leads").await, [403]);
    }
    let seen = upstream.seen();
    let mut probes = seen
        .iter()
        .filter(|request| request.uri().path().ends_with("WhoAmI"))
        .peekable();
    assert!(probes.peek().is_some() && probes.all(|probe| !probe.headers().contains_key("x-mine")));
    assert_eq!(rig.simulator.stats().total.token_requests, 2);
    assert_eq!(rig.burst(1, "WhoAmI").await, [200]);
}

#[tokio::test]
async fn an_environment_that_refuses_every_token_is_not_asked_in_a_loop() {
    let upstream = Mock::start(|_, _| reply(401, &[], "")).await;
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&upstream.url)).await;
    let refusal = rig.get("accounts").send().await.unwrap();
    assert_eq!(code_of(&refusal), (503, "no_credential"));
    let calls = upstream
        .seen()
        .into_iter()
        .filter(|call| call.uri().path().ends_with("accounts"));
    assert_eq!(calls.count(), 2);
}

#[tokio::test]
async fn a_dead_credential_is_set_aside_and_returns_once_mended() {
    for standing in [Standing::SecretExpired, Standing::NotAUser] {
        let dead = |simulator: &Simulator| simulator.register(app2().standing(standing));
        let rig = Rig::on(simulator(Settings::default(), dead).await, Plan::users(2)).await;
        until("the credential to be set aside", async || {
            assert_eq!(rig.burst(20, "accounts").await, [200; 20]);
            rig.metric(&OUT).await == 1.0
        })
        .await;

        rig.simulator.register(app2());
        until("the credential to carry a call", async || {
            let answer = rig.get("accounts").send().await.unwrap();
            assert_eq!(answer.status(), 200);
            header(&answer, "dvgate-credential") == "app2"
        })
        .await;
    }
}

#[tokio::test]
async fn a_missing_privilege_is_relayed_and_benches_nobody() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::MissingPrivilege);
    assert_eq!(
        code_of(&rig.get("accounts").send().await.unwrap()),
        (403, "")
    );
    assert_eq!(rig.burst(1, "accounts").await, [200]);
    assert_eq!(rig.simulator.requests().len(), 2);
}

#[tokio::test]
async fn an_issuers_outage_is_told_to_callers_and_ends_by_itself() {
    let outage = |simulator: &Simulator| simulator.fail_tokens(TokenFault::Unavailable, u64::MAX);
    let rig = Rig::on(simulator(Settings::default(), outage).await, Plan::users(1)).await;
    let refusal = rig.get("accounts").send().await.unwrap();
    assert_eq!(code_of(&refusal), (503, "no_credential"));
    assert_ne!(header(&refusal, "retry-after"), "");

    rig.simulator.clear_faults();
    until("a token", async || rig.burst(1, "accounts").await == [200]).await;
}
