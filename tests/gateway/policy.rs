//! Each caller gets only what it was granted.

use dvgate::simulator::{Fault, Limit, Settings};
use http::Method;
use serde_json::json;

use crate::support::{Plan, Rig, batch, batch_body, code_of, gzip, header, logged, ms};

const USER: &str = "11111111-2222-4333-8444-555555555555";
const READ: &str = "GET accounts HTTP/1.1\r\n\r\n";
const FORBIDDEN: (u16, &str) = (403, "forbidden");

const PRIVILEGED: [(&str, &str, &str); 7] = [
    ("impersonation", "callerOBJECTid", USER),
    ("impersonation", "MSCRMCallerID", USER),
    ("bypass", "MSCRM.BypassBusinessLogicExecution", "CustomSync"),
    ("bypass", "mscrm.bypassbusinesslogicexecutionstepids", USER),
    ("bypass", "MSCRM.BypassCustomPluginExecution", "true"),
    (
        "bypass",
        "MSCRM.SuppressCallbackRegistrationExpanderJob",
        "true",
    ),
    (
        "callback",
        "Prefer",
        "respond-async, odata.callback; url=\"https://hook.example\"",
    ),
];

/// Sends the header on a request, inside a batch, and inside a compressed batch.
async fn by_every_route(rig: &Rig, name: &str, value: &str) -> [bool; 3] {
    let part = format!("GET accounts HTTP/1.1\r\n{name}: {value}\r\n\r\n");
    let compressed = gzip(batch_body(&[READ, &part]));
    let requests = [
        rig.get("accounts").header(name, value),
        batch(rig, &[READ, &part]),
        batch(rig, &[])
            .header("Content-Encoding", "gzip")
            .body(compressed),
    ];
    let mut forwarded = Vec::new();
    for request in requests {
        let before = rig.simulator.requests().len();
        let answer = request.send().await.unwrap();
        let arrived = rig.simulator.requests().len() > before;
        assert_eq!(code_of(&answer) == FORBIDDEN, !arrived, "{name}");
        forwarded.push(arrived);
    }
    forwarded.try_into().unwrap()
}

#[tokio::test]
async fn a_privileged_header_needs_its_own_grant() {
    for grant in ["", "'impersonation'", "'bypass'", "'callback'"] {
        let rig = Rig::start(
            logged(),
            Plan::users(1).caller(&format!("allow = [{grant}]")),
        )
        .await;
        for (privilege, name, value) in PRIVILEGED {
            let granted = grant.contains(privilege);
            assert_eq!(
                by_every_route(&rig, name, value).await,
                [granted; 3],
                "{name} with {grant}"
            );
        }
    }
}

#[tokio::test]
async fn a_caller_that_acts_as_one_user_cannot_get_out_of_it() {
    let rig = Rig::start(
        logged(),
        Plan::users(2).caller(&format!("act_as = '{USER}'")),
    )
    .await;
    for name in ["CallerObjectId", "MSCRMCallerID"] {
        assert_eq!(by_every_route(&rig, name, "another").await, [false; 3]);
    }
    rig.get("accounts")
        .header("Connection", "CallerObjectId")
        .send()
        .await
        .unwrap();
    batch(&rig, &[READ]).send().await.unwrap();
    let arrived = rig.simulator.requests();
    assert_eq!(arrived.len(), 2);
    assert!(
        arrived
            .iter()
            .all(|call| call.headers["callerobjectid"] == USER)
    );
}

#[tokio::test]
async fn a_read_only_caller_cannot_write() {
    let plan = Plan::users(1)
        .caller("read_only = true")
        .erp("{legacy}", "");
    let rig = Rig::start(logged(), plan).await;
    for write in [
        rig.post("accounts", &json!({})),
        rig.post("/erp/$batch", &json!({})),
        rig.get("accounts(1)").header("X-HTTP-Method", "DELETE"),
        batch(&rig, &[READ, "DELETE accounts(1) HTTP/1.1\r\n\r\n"]),
    ] {
        assert_eq!(code_of(&write.send().await.unwrap()), FORBIDDEN);
    }
    assert!(rig.simulator.requests().is_empty());
    for read in [
        rig.get("accounts"),
        rig.call(Method::HEAD, "/erp/a"),
        batch(&rig, &[READ]),
    ] {
        assert_eq!(read.send().await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_caller_reaches_only_its_pools() {
    let plan = Plan::users(1).caller("pools = ['erp']").erp("{legacy}", "");
    let rig = Rig::start(Settings::default(), plan).await;
    assert_eq!(
        code_of(&rig.get("accounts").send().await.unwrap()),
        FORBIDDEN
    );
    assert_eq!(rig.burst(1, "/erp/orders").await, [200]);
}

#[tokio::test]
async fn a_rate_counts_calls_and_outlasts_a_reload() {
    let plan = Plan::users(1).caller("rate = { requests = 3, per = '1h' }");
    let rig = Rig::start(Settings::default(), plan.clone()).await;
    for remaining in ["2", "1", "0"] {
        let answer = batch(&rig, &[READ; 5]).send().await.unwrap();
        assert_eq!(header(&answer, "dvgate-rate-remaining"), remaining);
    }
    rig.reload(&plan);
    let refusal = rig.get("accounts").send().await.unwrap();
    assert_eq!(code_of(&refusal), (429, "caller_limit"));
    assert!((1100..=1200).contains(&header(&refusal, "retry-after").parse::<u32>().unwrap()));
}

#[tokio::test]
async fn a_quota_counts_the_parts_that_were_sent() {
    let plan = Plan::users(1).caller("quota = { requests = 10, per = '30d' }");
    let rig = Rig::start(logged(), plan.clone()).await;
    let send = async |parts: usize| {
        let answer = batch(&rig, &vec![READ; parts]).send().await.unwrap();
        (
            code_of(&answer).1.to_owned(),
            header(&answer, "dvgate-quota-remaining").to_owned(),
        )
    };
    assert_eq!(send(6).await, ("".into(), "4".into()));
    rig.reload(&plan);
    assert_eq!(send(5).await, ("caller_limit".into(), "4".into()));
    assert_eq!(rig.simulator.requests().len(), 1);

    rig.simulator.inject(Fault::Throttle {
        limit: Limit::Requests,
        retry_after: ms(600_000),
    });
    assert_eq!(send(4).await, ("queue_timeout".into(), "4".into()));
}
