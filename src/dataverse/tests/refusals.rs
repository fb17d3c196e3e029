use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::*;
use crate::schedule::{Cause, Throttle};

fn now() -> SystemTime {
    httpdate::parse_http_date("Mon, 01 Jun 2026 10:00:00 GMT").unwrap()
}

fn classify(status: u16, pairs: &[(&str, &str)], body: &str) -> Option<Refusal> {
    Refusal::classify(
        "/api/data/v9.2/a",
        StatusCode::from_u16(status).unwrap(),
        &headers(pairs),
        body.as_bytes(),
        now(),
    )
}

fn fault(code: &str, message: &str) -> String {
    serde_json::json!({ "error": { "code": code, "message": message } }).to_string()
}

#[test]
fn a_429_names_its_limit_and_figures() {
    let window = Some(Duration::from_secs(300));
    let time = "Combined execution time of incoming requests exceeded limit of 1,200,000  milliseconds over time window of 300 seconds.";
    let at_once = "Number of concurrent requests exceeded the limit of 40.";
    for (body, cause) in [
        (
            fault(
                "0x80072322",
                "Number of requests exceeded the limit of 6000 over time window of 300 seconds.",
            ),
            Cause::Requests {
                limit: Some(6000),
                window,
            },
        ),
        (
            fault("-2147015903", time),
            Cause::ExecutionTime {
                limit: Some(Duration::from_secs(1200)),
                window,
            },
        ),
        (
            format!(r#"{{"ErrorCode":-2147015898,"Message":"{at_once}"}}"#),
            Cause::Concurrency { limit: Some(40) },
        ),
        (fault("", at_once), Cause::Concurrency { limit: Some(40) }),
        (
            fault("0x80072326", "Limite dépassée"),
            Cause::Concurrency { limit: None },
        ),
        (
            fault("0x80072326", "limit of 0"),
            Cause::Concurrency { limit: None },
        ),
        (
            r#"{"error":{"code":"0x80071151","mess"#.to_owned(),
            Cause::Environment,
        ),
        (
            fault("0x80072324", "Too many concurrent requests detected."),
            Cause::Environment,
        ),
        (
            fault(
                "",
                "Cannot start the requested operation [Uninstall] because…",
            ),
            Cause::Environment,
        ),
        (fault("429", "The store is busy"), Cause::Environment),
        (fault("TooManyRequests", "Slow down"), Cause::User),
        (String::new(), Cause::User),
    ] {
        let throttle = Throttle {
            cause,
            retry_after: Duration::from_secs(7),
        };
        assert_eq!(
            classify(429, &[("retry-after", "7")], &body),
            Some(Refusal::Throttled(throttle)),
            "{body}"
        );
    }
}

#[test]
fn search_has_limits_of_its_own() {
    for target in ["/api/search/v1.0/query", "/api/data/v9.2/searchquery"] {
        let refusal = Refusal::classify(
            target,
            StatusCode::TOO_MANY_REQUESTS,
            &headers(&[]),
            b"",
            now(),
        );
        assert!(matches!(
            refusal,
            Some(Refusal::Throttled(Throttle {
                cause: Cause::Environment,
                ..
            }))
        ));
    }
}

#[test]
fn a_multipart_429_names_the_limit_of_its_refused_part() {
    let multipart = [("content-type", "multipart/mixed; boundary=b")];
    let batch = |last: String| part("HTTP/1.1 204 No Content\n") + &part(&last) + "--b--";
    let throttled = batch(format!(
        "HTTP/1.1 429 Unknown Status Code\nRetry-After: 2\n\n{}",
        fault("0x80072326", "")
    ));
    let throttle = Throttle {
        cause: Cause::Concurrency { limit: None },
        retry_after: Duration::from_secs(2),
    };
    assert_eq!(
        classify(429, &multipart, &throttled),
        Some(Refusal::Throttled(throttle))
    );
    assert!(matches!(
        classify(429, &[("content-type", "multipart/mixed")], ""),
        Some(Refusal::Throttled(_))
    ));
    assert_eq!(classify(200, &multipart, &throttled), None);
    let deadlocked = batch(format!(
        "HTTP/1.1 500 Error\n\n{}",
        fault("0x80044150", "Sql Number: 1205")
    ));
    assert_eq!(classify(500, &multipart, &deadlocked), None);
}

#[test]
fn a_users_limit_is_noticed_in_a_reply_as_it_streams() {
    let refused = |seconds, code| {
        part(&format!(
            "HTTP/1.1 429 Unknown\nRetry-After: {seconds}\n\n{}",
            fault(code, "")
        ))
    };
    let noticed = |reply: String| {
        at_every_chunk_size(|size| {
            let multipart = headers(&[("content-type", "multipart/mixed; boundary=b")]);
            let mut refused = RefusedParts::of(&multipart).unwrap();
            reply
                .as_bytes()
                .chunks(size)
                .for_each(|chunk| refused.push(chunk));
            throttle_among(refused.so_far(), now())
        })
    };
    let others = refused(90, "0x80071151") + &refused(90, "") + &part("HTTP/1.1 200 OK\n\n{}");
    assert_eq!(noticed(others.clone()), None);
    let reply = others + &refused(3, "0x80072326").repeat(30) + &refused(8, "0x80072326") + "--b--";
    let throttle = Throttle {
        cause: Cause::Concurrency { limit: None },
        retry_after: Duration::from_secs(8),
    };
    assert_eq!(noticed(reply), Some(throttle));
}

#[test]
fn outsiders_and_deadlocks_are_told_from_ordinary_errors() {
    let is_deadlock = |code, message| Fault::read(fault(code, message).as_bytes()).is_deadlock();
    assert_eq!(
        classify(403, &[], &fault("0x80072560", "")),
        Some(Refusal::NotAUser(Exclusion::NotAMember))
    );
    assert_eq!(
        classify(401, &[], &fault("0x8004A113", "")),
        Some(Refusal::NotAUser(Exclusion::AdminOnly))
    );
    assert_eq!(
        classify(403, &[], &fault("0x80040220", "missing prvReadAccount")),
        None
    );
    assert!(is_deadlock("0x80044150", "Sql error. Sql Number: 1205."));
    assert!(!is_deadlock("0x80044150", "Sql Number: 12050"));
    assert!(!is_deadlock(
        "0x80044150",
        "'Sql Number: 1205' is taken. Sql Number: 2627"
    ));
    assert!(!is_deadlock("0x80040265", "Sql Number: 1205"));
}

#[test]
fn retry_after_is_read_in_every_form_and_is_never_zero() {
    for (value, millis) in [
        ("86400", 86_400_000),
        ("2.5", 2500),
        ("Mon, 01 Jun 2026 10:00:09 GMT", 9000),
        ("Mon, 01 Jun 2026 09:00:00 GMT", 1000),
        ("0", 1000),
        ("-3", 1000),
        ("soon", 5000),
        ("", 5000),
        ("99999999999999999999999999", 7 * 86_400_000),
    ] {
        assert_eq!(
            retry_after(&headers(&[("retry-after", value)]), now()),
            Duration::from_millis(millis),
            "{value}"
        );
    }
    assert_eq!(retry_after(&headers(&[]), now()), Duration::from_secs(5));
}

#[test]
fn remaining_budgets_are_read_with_their_grouping() {
    let read = |requests, seconds| {
        Remaining::read(&headers(&[
            ("x-ms-ratelimit-burst-remaining-xrm-requests", requests),
            ("x-ms-ratelimit-time-remaining-xrm-requests", seconds),
        ]))
    };
    assert_eq!(
        read("5999", "1,199.25"),
        Remaining {
            requests: Some(5999),
            execution: Some(Duration::from_millis(1_199_250)),
            parallelism: None,
        }
    );
    assert_eq!(
        read("-1", "-0.50"),
        Remaining {
            requests: Some(0),
            execution: Some(Duration::ZERO),
            parallelism: None,
        }
    );
    assert_eq!(read("many", "NaN"), Remaining::default());
}
