//! Tickets, keys, splits and serial pools, on whichever database the tests run with.

mod backlog;
mod backup;
mod commits;
mod crashes;
#[cfg(target_os = "linux")]
mod disk;
mod grants;
mod keys;
#[cfg(target_os = "linux")]
mod memory;
mod merging;
mod never_twice;
mod operators;
mod order;
mod outages;
mod packing;
mod released;
mod serial;
mod splits;
mod storage;
mod tickets;
mod verdicts;

use std::ops::Deref;

use dvgate::simulator::{Settings, Simulator};
use http::Method;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use crate::database::Database;
use crate::support::{Client, Plan, Rig, header, until};

const OTHER_KEY: &str = "other-key-0123456789abcdef01234567890";

/// A [`Rig`] with a store of its own and a second caller, `other`.
struct Bench {
    rig: Rig,
    database: Database,
}

impl Bench {
    async fn start(settings: Settings, plan: Plan) -> Self {
        let database = Database::fresh().await;
        Self {
            rig: Rig::start(settings, stored(plan, &database)).await,
            database,
        }
    }

    fn reload(&self, plan: Plan) {
        self.rig.reload(&stored(plan, &self.database));
    }
}

impl Deref for Bench {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

fn stored(plan: Plan, database: &Database) -> Plan {
    plan.top(&format!("store = '{}'", database.setting))
        .tables(&format!("[[caller]]\nname = 'other'\nkey = '{OTHER_KEY}'"))
}

/// A job, followed through whichever gateway is asked.
struct Ticket {
    id: String,
    location: String,
}

impl Ticket {
    async fn read(response: Response) -> reqwest::Result<Self> {
        let (status, location) = (response.status(), header(&response, "location").into());
        let document: Value = response.json().await?;
        assert_eq!(status, 202, "{document}");
        let id = document["id"].as_str().unwrap().into();
        Ok(Self { id, location })
    }

    fn path(&self, below: &str) -> String {
        format!("/_dvgate/jobs/{}{below}", self.id)
    }

    async fn status(&self, gateway: &Client) -> Value {
        json_of(gateway.get(&self.path(""))).await
    }

    /// The final answer.
    async fn result(&self, gateway: &Client) -> Response {
        let poll = async || gateway.get(&self.path("/result")).send().await.unwrap();
        let is_final = async || poll().await.headers().contains_key("dvgate-job-state");
        until("the job to end", is_final).await;
        poll().await
    }

    /// The state and the counts of succeeded, failed, unknown and skipped items, at the end.
    async fn ending(&self, gateway: &Client) -> (String, [u64; 4]) {
        self.result(gateway).await;
        let status = self.status(gateway).await;
        let counts =
            ["succeeded", "failed", "unknown", "skipped"].map(|it| status[it].as_u64().unwrap());
        assert_eq!(
            (&status["total"], &status["pending"]),
            (&json!(counts.iter().sum::<u64>()), &json!(0))
        );
        (status["state"].as_str().unwrap().into(), counts)
    }

    /// All the pages.
    async fn items(&self, gateway: &Client, query: &str) -> Vec<Value> {
        let mut page = json_of(gateway.get(&self.path(&format!("/items{query}")))).await;
        let mut items = Vec::new();
        loop {
            items.append(page["value"].as_array_mut().unwrap());
            match page["next"].as_str() {
                Some(next) => page = json_of(gateway.http.get(next)).await,
                None => return items,
            }
        }
    }

    async fn cancel(&self, gateway: &Client) -> Value {
        json_of(gateway.call(Method::DELETE, &self.path(""))).await
    }

    async fn retry(&self, gateway: &Client, query: &str) -> Self {
        submit(gateway.call(Method::POST, &self.path(&format!("/retry{query}")))).await
    }
}

async fn try_submit(request: RequestBuilder) -> reqwest::Result<Ticket> {
    Ticket::read(request.header("Dvgate-Async", "true").send().await?).await
}

async fn submit(request: RequestBuilder) -> Ticket {
    try_submit(request).await.unwrap()
}

fn split(gateway: &Client, method: Method, path: &str, items: &[Value]) -> RequestBuilder {
    gateway
        .call(method, path)
        .header("Dvgate-Split-On", "*")
        .json(items)
}

fn as_other(gateway: &Client, method: Method, path: &str) -> RequestBuilder {
    gateway
        .http
        .request(method, gateway.url(path))
        .bearer_auth(OTHER_KEY)
}

async fn json_of(request: RequestBuilder) -> Value {
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 200);
    response.json().await.unwrap()
}

/// `{"name": "0"}` and so on; those at `bad` are refused by the simulator.
fn records(count: usize, bad: &[usize]) -> Vec<Value> {
    let record = |n| match bad.contains(&n) {
        true => json!({ "name": n.to_string(), "description": dvgate::simulator::FAILING_VALUE }),
        false => json!({ "name": n.to_string() }),
    };
    (0..count).map(record).collect()
}

fn numbers(records: impl IntoIterator<Item = Value>) -> Vec<usize> {
    let number = |record: Value| record["name"].as_str().unwrap().parse().unwrap();
    records.into_iter().map(number).collect()
}

/// The numbers of the records that the legacy API received, in that order.
fn legacy_numbers(simulator: &Simulator) -> Vec<usize> {
    let calls = simulator.legacy_calls();
    numbers(
        calls
            .iter()
            .map(|call| serde_json::from_slice(&call.body).unwrap()),
    )
}

/// The numbers of the records in a table, sorted.
fn table_numbers(simulator: &Simulator, table: &str) -> Vec<usize> {
    let mut numbers = numbers(simulator.rows(table));
    numbers.sort_unstable();
    numbers
}

fn all_but(count: usize, missing: &[usize]) -> Vec<usize> {
    (0..count).filter(|n| !missing.contains(n)).collect()
}

fn column<'a>(items: &'a [Value], name: &str) -> Vec<&'a Value> {
    items.iter().map(|item| &item[name]).collect()
}
