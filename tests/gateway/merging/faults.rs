//! What the callers of a batch get when it goes wrong.

use dvgate::simulator::{FAILING_VALUE, Fault};
use serde_json::json;

use super::{MANY, SMALL_BUDGET, batches, count_merged, create, created, crowd, rig};
use crate::support::{Mock, Plan, Rig, code_of, logged, ms, multipart, odata_error, reply};

#[tokio::test]
async fn one_bad_call_fails_alone() {
    let rig = rig().await;
    let is_bad = |n: &usize| n.is_multiple_of(7);
    let call = |n| match is_bad(&n) {
        true => rig.post("accounts", &json!({ "name": FAILING_VALUE })),
        false => create(&rig, n),
    };
    let answers = crowd(call).await;
    assert!(count_merged(&answers) > MANY / 2);
    for (n, answer) in answers.iter().enumerate() {
        assert_eq!(code_of(answer), (if is_bad(&n) { 400 } else { 204 }, ""));
    }
    let good: Vec<_> = (0..MANY).filter(|n| !is_bad(n)).collect();
    assert_eq!(created(&rig.simulator), good);
}

#[tokio::test]
async fn parts_and_batches_that_did_not_run_are_sent_again() {
    for fault in [
        Fault::DeadlockPart(1),
        Fault::ThrottleBatch {
            after: 1,
            retry_after: ms(1000),
        },
        Fault::Unauthorized,
    ] {
        let rig = rig().await;
        rig.simulator.inject(fault.times(1).on_batches());
        let answers = crowd(|n| create(&rig, n)).await;
        assert!(answers.iter().all(|it| it.status() == 204), "{fault:?}");
        assert_eq!(created(&rig.simulator), Vec::from_iter(0..MANY));
        assert!(
            rig.metric(&["dvgate_replays_total"]).await > 0.0,
            "{fault:?}"
        );
    }
}

const LOSSES: [Fault; 4] = [
    Fault::DropAfterExecuting,
    Fault::CutAnswer,
    Fault::StatusAfterExecuting(502),
    Fault::StatusAfterExecuting(400),
];

#[tokio::test]
async fn after_a_lost_reply_writes_are_in_doubt_and_never_sent_again() {
    for fault in LOSSES {
        let rig = rig().await;
        rig.simulator.inject(fault.times(1).on_batches());
        let answers = crowd(|n| create(&rig, n)).await;
        let failed: Vec<_> = answers
            .iter()
            .map(code_of)
            .filter(|it| it.0 != 204)
            .collect();
        assert!(!failed.is_empty(), "{fault:?}");
        assert!(
            failed.iter().all(|&it| it == (424, "outcome_unknown")),
            "{fault:?}"
        );
        assert_eq!(created(&rig.simulator), Vec::from_iter(0..MANY));
    }
}

#[tokio::test]
async fn after_a_lost_reply_reads_and_idempotent_writes_are_sent_again() {
    for fault in &LOSSES[..3] {
        let rig = rig().await;
        let upsert = |n| {
            let request = rig.call(
                http::Method::PATCH,
                &format!("accounts(accountnumber='{n}')"),
            );
            request.header("Dvgate-Idempotent", "true").json(&json!({}))
        };
        rig.simulator.inject(fault.times(1).on_batches());
        assert!(crowd(upsert).await.iter().all(|it| it.status() == 204));
        rig.simulator.inject(fault.times(1).on_batches());
        let answers = crowd(|_| rig.get("contacts")).await;
        assert!(answers.iter().all(|it| it.status() == 200));
        assert_eq!(rig.simulator.stats().total.faults, 2);
    }
}

const FEWER: usize = 60;

#[tokio::test]
async fn after_a_refused_batch_its_calls_go_alone_and_merging_rests() {
    let rig = rig().await;
    (rig.simulator).inject(Fault::MissingPrivilege.with_chance(1.0).on_batches());
    let mut refused = None;
    for round in 0..2 {
        let calls = (0..FEWER).map(|n| create(&rig, round * FEWER + n).send());
        let answers = futures_util::future::try_join_all(calls).await.unwrap();
        assert!(answers.iter().all(|it| it.status() == 204));
        let sent = batches(&rig.simulator).len();
        assert!(sent > 0 && sent == *refused.get_or_insert(sent));
    }
    assert_eq!(created(&rig.simulator), Vec::from_iter(0..2 * FEWER));
}

#[tokio::test]
async fn parts_that_a_stopped_batch_did_not_reach_are_sent_later() {
    let stopped = std::sync::Once::new();
    let upstream = Mock::start(move |_, request| {
        let parts = String::from_utf8_lossy(request.body())
            .matches("POST ")
            .count();
        if parts == 0 {
            return reply(204, &[], "");
        }
        let mut answer = multipart(200, &vec![(204, String::new()); parts]);
        stopped.call_once(|| {
            let failure = odata_error("0x80040265", "A plug-in refused");
            answer = multipart(400, &[(204, String::new()), (400, failure)]);
        });
        answer
    })
    .await;
    let rig = Rig::start(
        logged(),
        Plan::users(1).url(&upstream.url).pool(SMALL_BUDGET),
    )
    .await;
    let answers = crowd(|n| create(&rig, n)).await;
    let count = |status| answers.iter().filter(|it| it.status() == status).count();
    assert_eq!((count(204), count(400)), (MANY - 1, 1));
}
