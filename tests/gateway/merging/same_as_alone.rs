//! Random calls and faults give the same answers and rows, merged or not.

use std::cell::Cell;

use dvgate::simulator::{FAILING_VALUE, Fault, Limit, Rule};
use fastrand::Rng;
use futures_util::future::join_all;
use http::Method;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{SMALL_BUDGET, is_merged};
use crate::support::{Plan, Rig, header, logged, ms};

const WORKERS: usize = 60;
const CALLS_EACH: usize = 10;

/// A worker has records of its own, so its answers do not depend on the others' timing.
fn random_call(rig: &Rig, worker: usize, random: &mut Rng) -> RequestBuilder {
    let id = Uuid::from_u128((1 + 2 * worker + random.usize(..2)) as u128);
    let record = format!("accounts({id})");
    let names = ["plain", "Zoë \"&\" 100%\r\n--batch--", "", FAILING_VALUE];
    let fields = json!({ "name": random.choice(names), "n": random.u16(..) });
    let request = match random.u8(..8) {
        0 | 1 => rig.post(
            "accounts",
            &json!({ "accountid": id, "name": fields["name"] }),
        ),
        2..=4 => rig.call(Method::PATCH, &record).json(&fields),
        5 => rig.call(Method::DELETE, &record),
        6 => rig.get(&record),
        _ => rig.get(&format!(
            "accounts?$select=name&$filter=accountid%20eq%20{id}"
        )),
    };
    match random.u8(..12) {
        0 | 1 => request.header("Prefer", "return=representation"),
        2 => request.header("If-Match", "*"),
        3 => request.header("If-Match", "W/\"0\""),
        4 => request.header("If-None-Match", "null"),
        5 => request.header("CallerObjectId", Uuid::from_u128(7).to_string()),
        _ => request,
    }
}

/// Those that every call survives, so few that none meets more than it is tried again for.
fn faults(random: &mut Rng) -> Vec<Rule> {
    let retry_after = ms(1000);
    let mut rules = vec![
        Fault::Throttle {
            limit: Limit::Requests,
            retry_after,
        }
        .into(),
        Fault::ThrottleBatch {
            after: random.usize(..3),
            retry_after,
        }
        .into(),
        Fault::DeadlockPart(random.usize(..2)).into(),
        Fault::DeadlockPart(0).into(),
        Fault::Unauthorized.into(),
    ];
    random.shuffle(&mut rules);
    rules
}

/// Row versions are counted over all rows, and so follow the order of the workers.
fn without_versions(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !["@odata.etag", "versionnumber"].contains(&name.as_str()));
            fields.values_mut().for_each(without_versions);
        }
        Value::Array(items) => items.iter_mut().for_each(without_versions),
        _ => {}
    }
}

async fn described(rig: &Rig, answer: Response) -> Value {
    let neutral = |text: &str| text.replace(&rig.origin(), "");
    let names = [
        "odata-entityid",
        "location",
        "preference-applied",
        "dvgate-error",
    ];
    let headers = names.map(|name| neutral(header(&answer, name)));
    let (status, has_version) = (
        answer.status().as_u16(),
        answer.headers().contains_key("etag"),
    );
    let mut body =
        serde_json::from_str(&neutral(&answer.text().await.unwrap())).unwrap_or_default();
    without_versions(&mut body);
    json!([status, headers, has_version, body])
}

struct Run {
    answers: Vec<Value>,
    rows: Vec<Value>,
    merged: usize,
}

async fn run(seed: u64, pool: &str) -> Run {
    let plan = Plan::users(1)
        .pool(pool)
        .caller("allow = ['impersonation']");
    let rig = Rig::start(logged(), plan).await;
    let mut random = Rng::with_seed(seed);
    let (faults, sent, merged) = (faults(&mut random), Cell::new(0), Cell::new(0));
    let work = async |(worker, mut random): (usize, Rng)| {
        let mut answers = Vec::new();
        for _ in 0..CALLS_EACH {
            sent.set(sent.get() + 1);
            if sent.get() % 90 == 0
                && let Some(rule) = faults.get(sent.get() / 90 - 1)
            {
                rig.simulator.inject(rule.clone());
            }
            let answer = random_call(&rig, worker, &mut random).send().await.unwrap();
            merged.set(merged.get() + usize::from(is_merged(&answer)));
            answers.push(described(&rig, answer).await);
        }
        answers
    };
    let workers = (0..WORKERS).map(|worker| (worker, random.fork()));
    let answers = join_all(workers.map(work)).await.concat();
    let mut rows = rig.simulator.rows("accounts");
    rows.iter_mut().for_each(without_versions);
    rows.sort_by_key(|row| row["accountid"].to_string());
    Run {
        answers,
        rows,
        merged: merged.get(),
    }
}

#[tokio::test]
async fn random_calls_and_faults_end_the_same_merged_and_alone() {
    let compare = async |seed| {
        let (alone, merged) = tokio::join!(run(seed, "merge = false"), run(seed, SMALL_BUDGET));
        assert_eq!(alone.merged, 0);
        assert!(
            merged.merged > WORKERS * CALLS_EACH / 2,
            "{}",
            merged.merged
        );
        for (n, (alone, merged)) in alone.answers.iter().zip(&merged.answers).enumerate() {
            assert_eq!(alone, merged, "seed {seed}, call {n}");
        }
        assert_eq!(alone.rows, merged.rows, "seed {seed}");
    };
    join_all((0..4).map(compare)).await;
}
