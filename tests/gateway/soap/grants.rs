//! Grants and quotas, which go by the envelope.

use dvgate::simulator::Settings;

use super::*;
use crate::support::{Mock, Plan, Rig, logged};

async fn with_mock(plan: Plan) -> (Rig, Mock) {
    let upstream = Mock::start(|_, _| xml(200, "<done/>")).await;
    (
        Rig::start(Settings::default(), plan.url(&upstream.url)).await,
        upstream,
    )
}

/// The request alone, and inside each message that holds others.
fn nestings(request: String) -> [String; 4] {
    let transaction = holding("ExecuteTransaction", &[who_am_i(), request.clone()]);
    [
        holding("ExecuteMultiple", &[transaction.clone(), who_am_i()]),
        message("ExecuteAsync", &pair("Request", &request)),
        transaction,
        request,
    ]
}

fn caller_id(user: &str) -> String {
    format!("<a:CallerId>{user}</a:CallerId>")
}

#[tokio::test]
async fn a_read_only_caller_cannot_write_over_soap() {
    let (rig, upstream) = with_mock(Plan::users(1).caller("read_only = true")).await;
    let on_disk = message("Retrieve", &pair("Tag", &"x".repeat(3 << 20)));
    let late = holding("ExecuteMultiple", &[on_disk.clone(), create("a")]);
    let writes = nestings(create("a")).into_iter();
    for write in writes.chain([late, message("new_RetrieveAll", "")]) {
        let answer = send(execute(&rig, &write)).await;
        assert_eq!((&*answer.error, answer.code()), ("forbidden", Some(OTHER)));
    }
    assert!(upstream.seen().is_empty());

    let reads = holding("ExecuteMultiple", &[on_disk, who_am_i()]);
    assert_eq!(send(execute(&rig, &reads)).await.status, 200);
}

#[tokio::test]
async fn a_privilege_in_an_envelope_needs_its_own_grant() {
    let bypassing = nestings(message(
        "Delete",
        &pair("BypassBusinessLogicExecution", "CustomSync"),
    ));
    let mut asking = Vec::from(bypassing.map(|it| ("bypass", envelope("", &it))));
    let background = message(
        "ExecuteBackgroundOperation",
        &pair("CallbackUri", "https://hook.example"),
    );
    asking.push(("callback", envelope("", &background)));
    asking.push(("impersonation", envelope(&caller_id(USER), &who_am_i())));
    for grant in ["impersonation", "bypass", "callback"] {
        let (rig, upstream) =
            with_mock(Plan::users(1).caller(&format!("allow = ['{grant}']"))).await;
        for (needed, body) in &asking {
            let expected = if *needed == grant { "" } else { "forbidden" };
            assert_eq!(send(post(&rig, PATH, body.clone())).await.error, expected);
        }
        let granted = asking.iter().filter(|it| it.0 == grant).map(|it| &it.1);
        assert!(upstream.seen().iter().map(|it| it.body()).eq(granted));

        let by_header = send(execute(&rig, &who_am_i()).header("MSCRMCallerID", USER)).await;
        assert_eq!(by_header.error.is_empty(), grant == "impersonation");
    }
}

#[tokio::test]
async fn act_as_is_written_into_the_envelope_and_cannot_be_left() {
    let rig = Rig::start(
        logged(),
        Plan::users(1).caller(&format!("act_as = '{USER}'")),
    )
    .await;
    let other = caller_id("22222222-2222-2222-2222-222222222222");
    assert_eq!(
        send(post(&rig, PATH, envelope(&other, &create("a"))))
            .await
            .error,
        "forbidden"
    );

    let usual = envelope("", &create("a"));
    let large = envelope("", &create(&"x".repeat(3 << 20)));
    let headless = usual.replace("<s:Header></s:Header>", "");
    for body in [&usual, &large, &headless] {
        assert_eq!(send(post(&rig, PATH, body.clone())).await.status, 200);
    }
    let creators = rig
        .simulator
        .rows("leads")
        .into_iter()
        .map(|it| it["_createdby_value"].clone());
    assert!(creators.eq([USER; 3]));
    let user = format!(r#"<CallerObjectId xmlns="{CONTRACTS}">{USER}</CallerObjectId>"#);
    assert_eq!(
        rig.simulator.requests()[0].body,
        envelope(&user, &create("a"))
    );
}

#[tokio::test]
async fn the_pools_user_is_written_in_unless_the_call_has_its_own() {
    let plan = Plan::users(1).pool(&format!("headers = {{ MSCRMCallerID = '{USER}' }}"));
    let (rig, upstream) = with_mock(plan.caller("allow = ['impersonation']")).await;
    let own = envelope(
        &caller_id("22222222-2222-2222-2222-222222222222"),
        &who_am_i(),
    );
    send(execute(&rig, &who_am_i())).await;
    send(post(&rig, PATH, own.clone())).await;

    let pools = format!(r#"<CallerId xmlns="{CONTRACTS}">{USER}</CallerId>"#);
    let seen = upstream.seen();
    assert!(
        seen.iter()
            .map(|it| it.body())
            .eq([&envelope(&pools, &who_am_i()), &own])
    );
    assert!(!seen[1].headers().contains_key("mscrmcallerid"));
}

#[tokio::test]
async fn a_quota_counts_each_request_and_once_spent_is_no_throttle() {
    let plan = Plan::users(1).caller("quota = { requests = 5, per = '366d' }");
    let (rig, _upstream) = with_mock(plan).await;
    let transaction = holding("ExecuteTransaction", &[create("a"), create("b")]);
    let three = holding("ExecuteMultiple", &[transaction, who_am_i()]);

    let first = execute(&rig, &three).send().await.unwrap();
    assert_eq!(header(&first, "dvgate-quota-remaining"), "2");
    let second = send(execute(&rig, &three)).await;
    assert_eq!(
        (&*second.error, second.is_retried()),
        ("caller_limit", false)
    );
    assert_eq!(
        rig.metric(&["dvgate_requests_total", r#"status="429""#])
            .await,
        1.0
    );
}

#[tokio::test]
async fn a_doubtful_envelope_a_ticket_and_a_split_are_refused_with_the_cause() {
    let (rig, upstream) = with_mock(Plan::users(1).pool("async = true")).await;
    let sound = || execute(&rig, &who_am_i());
    let with_dtd = format!("<!DOCTYPE x>{}", envelope("", &who_am_i()));
    for (request, cause) in [
        (post(&rig, PATH, with_dtd), "a DTD"),
        (
            post(&rig, PATH, envelope("<a:SQL/>", &who_am_i())),
            "unexpected",
        ),
        (post(&rig, PATH, ""), "SOAP 1.1"),
        (sound().header("Content-Encoding", "br"), "plain or gzipped"),
        (sound().header("SOAPAction", "Delete"), "SOAPAction"),
        (rig.get(PATH), "only POST"),
        (
            sound().header("Dvgate-Async", "true"),
            "cannot have a ticket",
        ),
        (sound().header("Dvgate-Split-On", "*"), "or be split"),
    ] {
        let answer = send(request).await;
        assert_eq!(
            (&*answer.error, answer.is_retried()),
            ("bad_request", false)
        );
        assert!(answer.body.contains(cause), "{}", answer.body);
    }
    assert!(upstream.seen().is_empty());
    assert_eq!(send(sound()).await.status, 200);
}
