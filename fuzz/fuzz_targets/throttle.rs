#![no_main]

use std::time::{Duration, SystemTime};

use dvgate::dataverse::{Refusal, Remaining};
use dvgate::schedule::Cause;
use dvgate_fuzz::{MULTIPART, labelled};
use http::{HeaderValue, StatusCode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (figure, body) = input.split_at(input.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    for content_type in ["application/json", MULTIPART] {
        let mut headers = labelled(content_type);
        if let Ok(figure) = HeaderValue::from_bytes(figure) {
            headers.insert("retry-after", figure.clone());
            headers.insert("x-ms-ratelimit-time-remaining-xrm-requests", figure);
        }
        assert_eq!(Remaining::read(&headers).requests, None);

        let refusal = Refusal::classify(
            "/api/a",
            StatusCode::TOO_MANY_REQUESTS,
            &headers,
            body,
            SystemTime::UNIX_EPOCH,
        );
        let Some(Refusal::Throttled(throttle)) = refusal else {
            panic!("a 429 in {content_type} was taken for {refusal:?}");
        };
        assert!(
            (Duration::from_secs(1)..=Duration::from_hours(7 * 24)).contains(&throttle.retry_after)
        );
        match throttle.cause {
            Cause::Requests { limit, window } => {
                assert!(limit != Some(0) && window != Some(Duration::ZERO))
            }
            Cause::ExecutionTime { limit, window } => {
                assert!(![limit, window].contains(&Some(Duration::ZERO)))
            }
            Cause::Concurrency { limit } => assert_ne!(limit, Some(0)),
            Cause::User | Cause::Environment => {}
        }
    }
});
