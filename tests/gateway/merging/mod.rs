//! Small calls that share a request, because their caller asks for more than the budget has.

mod faults;
mod meaning;
mod same_as_alone;

use dvgate::simulator::Simulator;
use futures_util::future::join_all;
use reqwest::{RequestBuilder, Response};
use serde_json::json;

use crate::support::{Client, Plan, Rig, header, logged, until};

/// Twenty requests a second, so that merging starts after a burst of twenty calls.
pub const SMALL_BUDGET: &str = "requests = 40\nwindow = '2s'";
/// Enough calls at once for most of them to be merged.
const MANY: usize = 200;

async fn rig() -> Rig {
    Rig::start(logged(), Plan::users(1).pool(SMALL_BUDGET))
        .await
        .warm()
        .await
}

fn create(gateway: &Client, n: usize) -> RequestBuilder {
    gateway.post("accounts", &json!({ "name": n.to_string() }))
}

/// Sends [`MANY`] calls at once.
async fn crowd(call: impl Fn(usize) -> RequestBuilder) -> Vec<Response> {
    join_all((0..MANY).map(async |n| call(n).send().await.unwrap())).await
}

fn is_merged(answer: &Response) -> bool {
    !header(answer, "dvgate-merged").is_empty()
}

fn count_merged(answers: &[Response]) -> usize {
    answers.iter().filter(|it| is_merged(it)).count()
}

/// The bodies of the batches that arrived.
fn batches(simulator: &Simulator) -> Vec<String> {
    let requests = simulator.requests().into_iter();
    let batches = requests.filter(|it| it.target.ends_with("$batch"));
    batches
        .map(|it| String::from_utf8_lossy(&it.body).into())
        .collect()
}

/// The numbers of the accounts that [`create`] made, sorted.
fn created(simulator: &Simulator) -> Vec<usize> {
    let rows = simulator.rows("accounts");
    let number = |row: &serde_json::Value| row["name"].as_str().unwrap().parse().unwrap();
    let mut numbers: Vec<_> = rows.iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn calls_beyond_the_budget_share_requests_and_are_each_counted() {
    let plan = Plan::users(1).pool(SMALL_BUDGET);
    let rig = Rig::start(
        logged(),
        plan.caller("quota = { requests = 1000, per = '1d' }"),
    )
    .await;
    let answers = crowd(|n| create(&rig, n)).await;

    assert!(answers.iter().all(|it| it.status() == 204));
    assert_eq!(created(&rig.simulator), Vec::from_iter(0..MANY));
    let counts = rig.simulator.stats().total;
    assert!(counts.requests < MANY as u64 / 2, "{}", counts.requests);
    assert_eq!(counts.throttled.total(), 0);
    let merged = rig.metric(&["dvgate_merged_calls_total"]).await;
    assert_eq!(merged, count_merged(&answers) as f64);
    until("each call to be counted", async || {
        rig.metric(&["dvgate_requests_total"]).await == MANY as f64
    })
    .await;
    let next = rig.get("WhoAmI").send().await.unwrap();
    assert_eq!(header(&next, "dvgate-quota-remaining"), "799");
}

#[tokio::test]
async fn nothing_is_merged_within_the_budget_or_when_it_is_turned_off() {
    for pool in ["", "requests = 150\nwindow = '1s'\nmerge = false"] {
        let rig = Rig::start(logged(), Plan::users(1).pool(pool)).await;
        let answers = crowd(|n| create(&rig, n)).await;
        assert_eq!(count_merged(&answers), 0);
        assert_eq!(batches(&rig.simulator).len(), 0);
        assert_eq!(created(&rig.simulator).len(), MANY);
    }
}

#[tokio::test]
async fn a_caller_that_fits_is_not_merged_beside_one_that_is() {
    let key = "modest-key-0123456789abcdef0123456789";
    let modest = format!("[[caller]]\nname = 'modest'\nkey = '{key}'");
    let rig = Rig::start(logged(), Plan::users(1).pool(SMALL_BUDGET).tables(&modest)).await;
    let few = async {
        until("a batch", async || !batches(&rig.simulator).is_empty()).await;
        let call = |_| rig.http.get(rig.url("contacts")).bearer_auth(key).send();
        let answers = join_all((0..3).map(call)).await.into_iter();
        answers.map(Result::unwrap).collect::<Vec<_>>()
    };
    let (many, few) = tokio::join!(crowd(|n| create(&rig, n)), few);
    assert!(count_merged(&many) > 0);
    assert!(few.iter().all(|it| it.status() == 200 && !is_merged(it)));
}

#[tokio::test]
async fn a_caller_that_hangs_up_before_its_batch_leaves_has_sent_nothing() {
    let plan = Plan::users(1).pool(SMALL_BUDGET).pool("concurrency = 1");
    let rig = Rig::start(logged(), plan).await.warm().await;
    let slow = rig.get("WhoAmI").header("simulator-latency", "3s").send();
    let waiting = async |count| {
        let depth = async || rig.metric(&["dvgate_queue_depth"]).await == count as f64;
        until("the queue", depth).await;
    };
    let others = async {
        until("the slot", async || {
            rig.simulator.stats().total.in_flight == 1
        })
        .await;
        tokio::select! {
            _ = crowd(|n| create(&rig, MANY + n)) => panic!("the slot was free"),
            () = waiting(MANY) => {}
        }
        waiting(0).await;
        crowd(|n| create(&rig, n)).await
    };
    let (_, answers) = tokio::join!(slow, others);
    assert!(count_merged(&answers) > 0);
    assert_eq!(created(&rig.simulator), Vec::from_iter(0..MANY));
}
