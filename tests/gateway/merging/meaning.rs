//! A merged call means what it meant alone.

use http::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{MANY, SMALL_BUDGET, batches, count_merged, create, crowd, is_merged, rig};
use crate::support::{Plan, Rig, header, logged};

#[tokio::test]
async fn each_caller_gets_its_own_answer_with_links_to_the_gateway() {
    let rig = rig().await;
    let answers = crowd(|n| create(&rig, n).header("Prefer", "return=representation")).await;
    assert!(count_merged(&answers) > MANY / 2);
    for (n, answer) in answers.into_iter().enumerate() {
        assert_eq!(answer.status(), 201);
        assert_eq!(header(&answer, "dvgate-credential"), "app1");
        let row: Value = answer.json().await.unwrap();
        assert_eq!(row["name"], n.to_string());
        let context = row["@odata.context"].as_str().unwrap();
        assert!(context.starts_with(&rig.origin()), "{context}");
    }
}

#[tokio::test]
async fn a_body_arrives_unchanged_even_if_it_looks_like_a_batch() {
    let rig = rig().await;
    let body =
        |n| format!("\r\n{{ \"name\":\"--batch_{n}--\\r\\nPOST é\" ,\n\t\"n\":1.50 }}\r\n\r\n");
    let post = |n| {
        let request = rig.call(Method::POST, "accounts").body(body(n));
        request.header("Content-Type", "application/json")
    };
    let answers = crowd(post).await;
    let sent = batches(&rig.simulator).concat();
    assert!(count_merged(&answers) > MANY / 2);
    for (n, answer) in answers.iter().enumerate() {
        assert_eq!(answer.status(), 204);
        assert_eq!(sent.contains(&body(n)), is_merged(answer));
    }
}

#[tokio::test]
async fn impersonated_calls_keep_their_user() {
    let plan = Plan::users(1).pool(SMALL_BUDGET);
    let rig = Rig::start(logged(), plan.caller("allow = ['impersonation']")).await;
    let user = |n: usize| Uuid::from_u128(1 + n as u128 % 3).to_string();
    let answers = crowd(|n| create(&rig, n).header("CallerObjectId", user(n))).await;
    assert!(count_merged(&answers) > MANY / 4);
    let rows = rig.simulator.rows("accounts");
    assert_eq!(rows.len(), MANY);
    for row in rows {
        let n = row["name"].as_str().unwrap().parse().unwrap();
        assert_eq!(row["_createdby_value"], user(n));
    }
}

#[tokio::test]
async fn a_call_with_a_header_of_unknown_effect_goes_alone() {
    let rig = rig().await;
    let headers = [
        ("If-None-Match", "*"),
        ("MSCRM.SuppressDuplicateDetection", "false"),
    ];
    let call = |n: usize| match n % 20 {
        kind @ (0 | 1) => create(&rig, n).header(headers[kind].0, headers[kind].1),
        _ => create(&rig, n).header("If-None-Match", "null"),
    };
    let answers = crowd(call).await;
    assert!(count_merged(&answers) > MANY / 2);
    for (n, answer) in answers.iter().enumerate() {
        assert_eq!(answer.status(), 204);
        assert!(n % 20 > 1 || !is_merged(answer), "{n}");
    }
}

#[tokio::test]
async fn two_writes_for_one_record_never_share_a_batch() {
    let rig = rig().await;
    let record = |n: usize| format!("accounts({})", Uuid::from_u128(1 + n as u128 % 40));
    let patch = |n| rig.call(Method::PATCH, &record(n)).json(&json!({ "n": n }));
    let answers = crowd(patch).await;
    assert!(answers.iter().all(|it| it.status() == 204));
    assert!(count_merged(&answers) > MANY / 4);
    for batch in batches(&rig.simulator) {
        assert!((0..40).all(|n| batch.matches(&record(n)).count() <= 1));
    }
}
