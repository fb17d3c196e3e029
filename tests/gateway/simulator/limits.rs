//! Limits, faults and the legacy API.

use std::time::Duration;

use dvgate::simulator::{Fault, LATENCY_HEADER, Limit, Lockout, Settings, Stats};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Environment, body, header, send};

const MINUTE: Duration = Duration::from_secs(60);

impl Environment {
    async fn until(&self, holds: impl Fn(Stats) -> bool) {
        let wait = async {
            while !holds(self.simulator.stats()) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(MINUTE, wait).await.unwrap();
    }

    /// Starts a call that takes an hour, and hangs up once `started` holds.
    async fn abandon(&self, request: RequestBuilder, started: impl Fn(Stats) -> bool) {
        tokio::select! {
            _ = send(request.header(LATENCY_HEADER, "1h")) => panic!("the call ended"),
            () = self.until(started) => {}
        }
    }
}

#[tokio::test]
async fn a_call_keeps_its_slot_after_its_client_hangs_up() {
    let env = Environment::start(Settings {
        concurrency: 1,
        ..Settings::default()
    })
    .await;
    env.abandon(env.call(Method::GET, "WhoAmI"), |stats| {
        stats.total.in_flight == 1
    })
    .await;

    let refused = env.get("WhoAmI").await;
    assert_eq!(refused.status(), 429);
    assert_eq!(header(&refused, "retry-after"), "300");
    assert_eq!(
        body(refused).await["error"],
        json!({"code": "0x80072326", "message": "Number of concurrent requests exceeded the limit of 1."})
    );
    assert_eq!(
        send(env.call_as("b", Method::GET, "WhoAmI")).await.status(),
        200
    );
    assert_eq!(env.simulator.stats().user("a").throttled.concurrency, 1);
}

#[tokio::test]
async fn the_request_budget_counts_down_and_then_refuses() {
    let env = Environment::start(Settings {
        requests: 2,
        ..Settings::default()
    })
    .await;
    for remaining in ["1", "0"] {
        let response = env.get("WhoAmI").await;
        assert_eq!(
            header(&response, "x-ms-ratelimit-burst-remaining-xrm-requests"),
            remaining
        );
        assert!(header(&response, "x-ms-ratelimit-time-remaining-xrm-requests").starts_with("1,"));
    }
    assert_eq!(
        body(env.get("WhoAmI").await).await["error"]["message"],
        "Number of requests exceeded the limit of 2 over time window of 300 seconds."
    );
}

#[tokio::test]
async fn execution_is_charged_at_a_ratio_of_latency_until_the_budget_is_gone() {
    let env = Environment::start(Settings {
        charge_ratio: 1000.0,
        ..Settings::default()
    })
    .await;
    env.simulator.spend("a", 0, Duration::from_secs(1190));
    let slow = env
        .call(Method::GET, "WhoAmI")
        .header(LATENCY_HEADER, "10ms");
    assert_eq!(send(slow).await.status(), 200);

    let error = &body(env.get("WhoAmI").await).await["error"];
    assert_eq!(error["code"], "0x80072321");
    assert!(
        error["message"]
            .as_str()
            .unwrap()
            .contains("limit of 1,200,000 milliseconds")
    );
}

#[tokio::test]
async fn a_lock_out_reaches_as_far_as_the_settings_say() {
    for (lockout, statuses) in [
        (Lockout::None, [429, 200, 200]),
        (Lockout::Server, [429, 429, 200]),
        (Lockout::Everywhere, [429, 429, 429]),
    ] {
        let servers = 2.try_into().unwrap();
        let env = Environment::start(Settings {
            lockout,
            servers,
            ..Settings::default()
        })
        .await;
        env.simulator.inject(Fault::Throttle {
            limit: Limit::Requests,
            retry_after: MINUTE,
        });
        for (server, status) in [0, 0, 1].into_iter().zip(statuses) {
            let call = env
                .call(Method::GET, "WhoAmI")
                .header("cookie", format!("ARRAffinity={server}"));
            assert_eq!(send(call).await.status(), status, "{lockout:?}");
        }
    }
}

#[tokio::test]
async fn faults_execute_the_call_only_where_they_say_so() {
    for (fault, writes) in [
        (Fault::Drop, 0),
        (Fault::Status(503), 0),
        (Fault::Deadlock, 0),
        (Fault::EnvironmentBusy, 0),
        (Fault::DropAfterExecuting, 1),
        (Fault::StatusAfterExecuting(504), 1),
        (Fault::CutAnswer, 1),
    ] {
        let env = Environment::start(Settings::default()).await;
        env.simulator.inject(fault.times(1).on_writes());
        assert_eq!(env.get("accounts").await.status(), 200);

        let create = env
            .call(Method::POST, "accounts")
            .header("prefer", "return=representation");
        let answer = async {
            create
                .json(&json!({}))
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await
        };
        assert!(answer.await.is_err(), "{fault:?}");
        let total = env.simulator.stats().total;
        assert_eq!((total.writes, total.in_flight), (writes, 0), "{fault:?}");
    }
}

#[tokio::test]
async fn the_legacy_api_records_order_and_overlap() {
    let env = Environment::start(Settings::default()).await;
    let post = |text: &'static str| {
        env.client
            .post(env.simulator.legacy_url() + "/orders")
            .body(text)
    };
    send(post("first")).await;
    env.abandon(post("second"), |stats| stats.legacy.calls == 2)
        .await;
    assert_eq!(env.simulator.stats().legacy.overlaps, 0);

    assert_eq!(body(send(post("third")).await).await["sequence"], 3);
    let stats = body(send(env.client.get(env.simulator.url() + "/_simulator/stats")).await).await;
    assert_eq!(stats["legacy"]["overlaps"], 1);
    let bodies: Vec<_> = env
        .simulator
        .legacy_calls()
        .into_iter()
        .map(|call| call.body)
        .collect();
    assert_eq!(bodies, ["first", "second", "third"]);
}
