//! Throttles, replays and sizes.

use dvgate::simulator::{Fault, Limit, Settings};

use super::*;
use crate::support::{Mock, Plan, Rig, gzip, logged, ms};

fn wait(duration: &str) -> String {
    format!(
        "<a:ErrorDetails>{}</a:ErrorDetails>",
        pair("Retry-After", duration)
    )
}

#[tokio::test]
async fn a_throttle_fault_rests_its_user_and_the_write_goes_to_another() {
    for limit in [Limit::Requests, Limit::Execution, Limit::Concurrency] {
        let rig = Rig::start(logged(), Plan::users(2)).await.warm().await;
        let retry_after = ms(600_000);
        rig.simulator.inject(Fault::Throttle { limit, retry_after });
        for _ in 0..6 {
            assert_eq!(send(execute(&rig, &create("a"))).await.status, 200);
        }
        let users: Vec<_> = rig
            .simulator
            .requests()
            .into_iter()
            .map(|it| it.user)
            .collect();
        assert!(users[1..].iter().all(|user| *user != users[0]));
        assert_eq!((users.len(), rig.simulator.rows("leads").len()), (7, 6));
    }
}

#[tokio::test]
async fn when_every_user_rests_the_caller_gets_a_throttle_with_the_wait() {
    for status in [500, 429] {
        let throttle = fault(THROTTLED, "Too many", &wait("PT10M0.5S"));
        let upstream = Mock::start(move |_, _| xml(status, &throttle)).await;
        let rig = Rig::start(Settings::default(), Plan::users(1).url(&upstream.url)).await;

        let answer = send(execute(&rig, &create("a"))).await;
        assert_eq!(
            (&*answer.error, answer.code()),
            ("queue_timeout", Some(THROTTLED))
        );
        assert!((500..=660).contains(&answer.wait_seconds().unwrap()));
        assert_eq!(upstream.seen().len(), 1);
    }
}

#[tokio::test]
async fn only_the_outer_code_makes_a_throttle() {
    let throttle = format!("<a:ErrorCode>{THROTTLED}</a:ErrorCode>{}", wait("PT10M"));
    let answers = [
        (
            500,
            fault(
                OTHER,
                "No",
                &format!("<a:InnerFault>{throttle}</a:InnerFault>"),
            ),
        ),
        (500, fault(429, "An elastic table is busy", &wait("PT10M"))),
        (
            500,
            fault(OTHER, "Number of requests exceeded the limit of 6000", ""),
        ),
        (
            200,
            enclosed(
                "",
                &format!("<a:Responses><a:Fault>{throttle}</a:Fault></a:Responses>"),
            ),
        ),
    ];
    let script = answers.clone();
    let upstream = Mock::start(move |n, _| xml(script[n].0, &script[n].1)).await;
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&upstream.url)).await;
    for expected in answers {
        let answer = send(execute(&rig, &holding("ExecuteMultiple", &[create("a")]))).await;
        assert_eq!((answer.status, answer.body), expected);
    }
}

#[tokio::test]
async fn a_read_is_replayed_and_so_is_a_write_that_was_refused_or_rolled_back() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    for (fault, request) in [
        (Fault::Drop, who_am_i()),
        (
            Fault::Status(502),
            holding("ExecuteMultiple", &[who_am_i()]),
        ),
        (Fault::Deadlock, create("a")),
        (Fault::Unauthorized, create("b")),
    ] {
        rig.simulator.inject(fault);
        assert_eq!(send(execute(&rig, &request)).await.status, 200, "{fault:?}");
    }
    assert_eq!(rig.simulator.rows("leads").len(), 2);

    rig.simulator.inject(Fault::Deadlock);
    let batch = send(execute(&rig, &holding("ExecuteMultiple", &[create("c")]))).await;
    assert_eq!((batch.status, batch.code()), (500, Some(-2147204784)));
}

#[tokio::test]
async fn an_envelope_of_any_size_arrives_byte_for_byte_and_again_after_a_throttle() {
    let upstream = Mock::start(|n, _| match n {
        0 => xml(500, &fault(THROTTLED, "Too many", &wait("PT1S"))),
        _ => xml(200, "<done/>"),
    })
    .await;
    let plan = Plan::users(2).url(&upstream.url).pool("prefix = '/crm'");
    let rig = Rig::start(Settings::default(), plan).await;
    let path = format!("/crm{PATH}");
    let text = format!("{}/crm/api/data/v9.2/ &#x1; é\r\n", rig.origin());
    let [large, small] = [100_000, 1].map(|times| envelope("", &create(&text.repeat(times))));

    assert_eq!(send(post(&rig, &path, large.clone())).await.status, 200);
    let gzipped = post(&rig, &path, gzip(&small)).header("Content-Encoding", "gzip");
    assert_eq!(send(gzipped).await.status, 200);
    let seen = upstream.seen();
    assert!(seen.iter().map(|it| it.body()).eq([&large, &large, &small]));
    assert!(seen.iter().all(|it| it.uri() == PATH));

    let head = format!(
        "Content-Type: text/xml\r\nSOAPAction: {CONTRACTS}/Services/IOrganizationService/Execute\r\n\
         Content-Length: {}\r\n\r\n",
        257 << 20
    );
    let too_large = rig.raw(&format!("POST {path}"), &head).await;
    assert!(too_large.starts_with("HTTP/1.1 500") && too_large.contains("dvgate too_large"));
}
