//! What callers do. Each errand notes what it was promised, and tells whether it was served in full.

use std::time::{Duration, Instant};

use bytes::Bytes;
use dvgate::simulator::{FAILING_VALUE, LATENCY_HEADER, Simulator};
use fastrand::Rng;
use futures_util::future::join_all;
use http::Method;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::ledger::{Ledger, Name, Promise};
use crate::soap;
use crate::support::{Client, batch, code_of, dvgate, header, ms, outcome, until};

/// More than the gateway keeps in memory, and more than two sockets' buffers hold.
const FILE_SIZE: usize = 12 << 20;
const LARGE_BODY: usize = 3 << 20;
const CROWD: usize = 320;
const PAGE_ROWS: usize = 100;
pub const OPERATOR_KEY: &str = "operator-key-0123456789abcdef01234567";
const SERIAL: &str = "/erp/orders";

#[derive(Clone, Copy, Debug)]
pub enum Errand {
    Read,
    LargePage,
    SlowDownload,
    Write,
    LargeWrite,
    IdempotentWrite,
    Batch,
    /// More writes at once than the budget has, so that they are merged.
    Crowd,
    SoapWrite,
    Operator,
    HangUp,
    Ticket,
    Keyed,
    PackedSplit,
    OrderedSplit,
    BulkSplit,
    CancelledSplit,
    SerialWrite,
    SerialHangUp,
    SerialTickets,
    SerialSplit,
}

pub struct Traffic<'a> {
    gateway: &'a Client,
    file: (String, Bytes),
    pub ledger: Mutex<Ledger>,
}

impl<'a> Traffic<'a> {
    pub fn new(gateway: &'a Client, simulator: &Simulator) -> Self {
        let row = json!({ "text": "x".repeat(2000) });
        let ids = simulator.seed("pages", vec![row; PAGE_ROWS]);
        Self {
            gateway,
            file: (format!("pages({})/content", ids[0]), Bytes::new()),
            ledger: Mutex::default(),
        }
    }

    /// Uploads what [`Errand::SlowDownload`] reads.
    pub async fn with_file(mut self) -> Self {
        let pattern: Vec<u8> = (0..251).collect();
        self.file.1 = pattern.repeat(FILE_SIZE / pattern.len()).into();
        let upload = self.gateway.call(Method::PATCH, &self.file.0);
        let upload = upload.header("x-ms-file-name", "a.bin");
        let upload = upload.header("Content-Type", "application/octet-stream");
        let answer = self.send(upload.body(self.file.1.clone())).await;
        assert_eq!(status(&answer), Some(204));
        self
    }

    pub async fn run(&self, errand: Errand, rng: &mut Rng) -> bool {
        let patience = ms(rng.u64(1..120));
        match errand {
            Errand::Read => self.page(1).await,
            Errand::LargePage => self.page(PAGE_ROWS).await,
            Errand::SlowDownload => self.download(ms(rng.u64(..2500)), rng.bool()).await,
            Errand::Write => self.write("accounts", 0, None).await,
            Errand::LargeWrite => self.write("accounts", LARGE_BODY, None).await,
            Errand::HangUp => self.write("accounts", 0, Some(patience)).await,
            Errand::SerialWrite => self.write(SERIAL, 0, None).await,
            Errand::SerialHangUp => self.write(SERIAL, 0, Some(patience)).await,
            Errand::IdempotentWrite => self.upsert().await,
            Errand::Batch => self.batch().await,
            Errand::Crowd => {
                let writes = (0..CROWD).map(|_| self.write("accounts", 0, None));
                !join_all(writes).await.contains(&false)
            }
            Errand::SoapWrite => self.soap_write().await,
            Errand::Operator => self.operate("list --limit 20").await,
            Errand::Keyed => self.keyed(patience).await,
            Errand::Ticket => self.tickets("accounts", 1).await,
            Errand::SerialTickets => self.tickets(SERIAL, 3).await,
            Errand::PackedSplit
            | Errand::OrderedSplit
            | Errand::BulkSplit
            | Errand::CancelledSplit
            | Errand::SerialSplit => self.split(errand, rng).await,
        }
    }

    async fn page(&self, rows: usize) -> bool {
        let request = self.gateway.get(&format!("pages?$top={rows}"));
        let Some(body) = whole(self.send(request).await).await else {
            return false;
        };
        let page: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(page["value"].as_array().unwrap().len(), rows);
        let context = page["@odata.context"].as_str().unwrap();
        assert!(context.starts_with(&self.gateway.origin()));
        true
    }

    async fn download(&self, dawdle: Duration, give_up: bool) -> bool {
        let request = self.gateway.get(&format!("{}/$value", self.file.0));
        let answer = self.send(request).await;
        sleep(dawdle).await;
        if give_up {
            return status(&answer) == Some(200);
        }
        let body = whole(answer).await;
        body.inspect(|body| assert!(*body == self.file.1, "the file arrived changed"))
            .is_some()
    }

    /// A caller with `patience` hangs up after it, on a call that is slow.
    async fn write(&self, path: &str, padding: usize, patience: Option<Duration>) -> bool {
        let name = self.names(1)[0];
        let body = name.record().to_string() + &" ".repeat(padding);
        let request = self.gateway.call(Method::POST, path).body(body);
        let request = request.header("Content-Type", "application/json");
        let answer = match patience {
            Some(patience) => self.send(slow(request).timeout(patience)).await,
            None => self.send(request).await,
        };
        self.promise(name, Promise::of(status(&answer)), "direct") || patience.is_some()
    }

    async fn soap_write(&self) -> bool {
        let name = self.names(1)[0];
        let request = soap::execute(self.gateway, &soap::create_in("account", &name.text()));
        let answer = self.send(request).await;
        self.promise(name, Promise::of(status(&answer)), "SOAP")
    }

    async fn operate(&self, arguments: &str) -> bool {
        let mut command = dvgate(&format!("jobs {arguments}"));
        command
            .env("DVGATE_URL", self.gateway.origin())
            .env("DVGATE_KEY", OPERATOR_KEY);
        let (succeeded, said) = outcome(&mut command, "").await;
        assert!(succeeded, "{arguments}: {said}");
        true
    }

    /// It may run any number of times and leaves one row, even if its last try is refused.
    async fn upsert(&self) -> bool {
        let name = self.names(1)[0];
        let path = format!("accounts(name='{}')", name.text());
        let request = self.gateway.call(Method::PATCH, &path).json(&name.record());
        let answer = self.send(request.header("Dvgate-Idempotent", "true")).await;
        let promise = match status(&answer) {
            Some(204) => Promise::Once,
            _ => Promise::AtMostOnce,
        };
        self.promise(name, promise, "idempotent")
    }

    async fn batch(&self) -> bool {
        let names = self.names(3);
        let head = "POST accounts HTTP/1.1\r\nContent-Type: application/json\r\n\r\n";
        let parts = [0, 1, 2].map(|n| format!("{head}{}", names[n].record()));
        let request = batch(self.gateway, &parts.each_ref().map(String::as_str));
        let promise = Promise::of(status(&self.send(request).await));
        for name in names {
            self.promise(name, promise, "batch");
        }
        promise == Promise::Once
    }

    /// Hangs up, tries again until the key is taken, and then once more.
    async fn keyed(&self, patience: Duration) -> bool {
        let name = self.names(1)[0];
        let request = || {
            let request = self.gateway.post("accounts", &name.record());
            slow(request.header("Idempotency-Key", name.text()))
        };
        self.send(request().timeout(patience)).await;
        let mut first = None;
        until("a keyed call to run", async || {
            first = self.send(request()).await;
            !matches!(status(&first), Some(429 | 503))
        })
        .await;
        let (first, again) = (first.unwrap(), self.send(request()).await.unwrap());
        let id = "odata-entityid";
        assert_eq!(
            (first.status(), header(&first, id)),
            (again.status(), header(&again, id))
        );
        let status = first.status().as_u16();
        let state = match status {
            204 => "succeeded",
            424 => "unknown",
            // An error that is not the service's own does not show that the write failed.
            500 if !header(&first, "content-type").contains("json") => "unknown",
            _ => "failed",
        };
        self.ended(name, &json!({ "state": state, "status": status }), "keyed")
    }

    async fn tickets(&self, path: &str, count: u32) -> bool {
        let (names, mut jobs) = (self.names(count), Vec::new());
        self.ledger.lock().promise_order(&names);
        for name in &names {
            let request = self.gateway.post(path, &name.record());
            jobs.push(self.submit(request.header("Dvgate-Async", "true")).await);
        }
        let mut served = true;
        for (name, job) in names.into_iter().zip(jobs) {
            served &= self.ended(name, &self.items(&job).await[0], "ticket");
        }
        served
    }

    async fn split(&self, errand: Errand, rng: &mut Rng) -> bool {
        let bulk = "accounts/Microsoft.Dynamics.CRM.CreateMultiple";
        let (kind, path, most, in_order) = match errand {
            Errand::SerialSplit => ("serial split", SERIAL, 6, true),
            Errand::OrderedSplit => ("ordered split", "accounts", 30, true),
            Errand::BulkSplit => ("bulk split", bulk, 60, false),
            _ => ("packed split", "accounts", 60, false),
        };
        let names = self.names(rng.u32(most / 2..most));
        let cancels = matches!(errand, Errand::CancelledSplit);
        // The legacy API lists a call that it refuses among the others.
        let bad = (path != SERIAL && !cancels).then(|| rng.usize(..names.len()));
        let record = |(index, name): (usize, &Name)| {
            let mut record = name.record();
            record["@odata.type"] = "Microsoft.Dynamics.CRM.account".into();
            if Some(index) == bad {
                record["description"] = FAILING_VALUE.into();
            }
            record
        };
        let records = names.iter().enumerate().map(record).collect();
        let mut request = self.gateway.post(path, &records);
        if in_order {
            self.ledger.lock().promise_order(&names);
            request = request.header("Dvgate-Parallelism", "1");
        } else if cancels {
            request = request.header("Dvgate-Batch-Size", "2");
        }
        let job = self.submit(request.header("Dvgate-Split-On", "*")).await;
        if cancels {
            sleep(ms(rng.u64(..60))).await;
            self.cancel_and_retry(&job).await;
        }
        let items = self.items(&job).await;
        assert_eq!(items.len(), names.len());
        let mut served = true;
        for (index, (name, item)) in names.into_iter().zip(&items).enumerate() {
            served &= self.ended(name, item, kind) || Some(index) == bad;
        }
        served
    }

    async fn cancel_and_retry(&self, job: &Value) {
        let id = job["id"].as_str().unwrap();
        self.operate(&format!("cancel {id}")).await;
        // An item that failed with a 500 may have been written, and a retry asks for it again.
        let items = self.items(job).await;
        if !items.iter().any(|item| item["status"] == 500) {
            self.operate(&format!("retry {id}")).await;
        }
    }

    async fn submit(&self, request: RequestBuilder) -> Value {
        let ticket = self.send(request).await.unwrap();
        assert_eq!(ticket.status(), 202);
        ticket.json().await.unwrap()
    }

    /// Waits for the job's end, through the URLs of its ticket.
    async fn items(&self, job: &Value) -> Vec<Value> {
        let get = async |url: &str| {
            let request = self.gateway.http.get(job[url].as_str().unwrap());
            request.send().await.unwrap()
        };
        let mut report_at = Some(Instant::now() + Duration::from_secs(45));
        until("a job to end", async || {
            sleep(ms(80)).await;
            if report_at.take_if(|at| *at < Instant::now()).is_some() {
                let status = self.gateway.admin("/status").await.text().await.unwrap();
                println!("{job} is slow to end: {status}");
            }
            get("result_url").await.status() != 202
        })
        .await;
        let mut page: Value = get("items_url").await.json().await.unwrap();
        serde_json::from_value(page["value"].take()).unwrap()
    }

    fn ended(&self, name: Name, item: &Value, kind: &'static str) -> bool {
        let state = item["state"].as_str().unwrap();
        *self.ledger.lock().items.entry(state.into()).or_default() += 1;
        let promise = match state {
            "succeeded" => Promise::Once,
            "unknown" => Promise::AtMostOnce,
            "failed" if item["status"] == 500 => Promise::AtMostOnce,
            "failed" | "skipped" => Promise::Never,
            _ => panic!("a finished job has the item {item}"),
        };
        self.promise(name, promise, kind)
    }

    async fn send(&self, request: RequestBuilder) -> Option<Response> {
        let answer = timeout(Duration::from_secs(120), request.send()).await;
        let answer = answer.expect("a call hangs").ok();
        let mut ledger = self.ledger.lock();
        match status(&answer) {
            Some(status) => *ledger.heard.entry(status).or_default() += 1,
            None => ledger.unheard += 1,
        }
        answer
    }

    fn names(&self, count: u32) -> Vec<Name> {
        self.ledger.lock().names(count)
    }

    /// Returns whether the write was acknowledged.
    fn promise(&self, name: Name, promise: Promise, kind: &'static str) -> bool {
        self.ledger.lock().promise(name, promise, kind);
        promise == Promise::Once
    }
}

fn slow(request: RequestBuilder) -> RequestBuilder {
    request.header(LATENCY_HEADER, "80ms")
}

/// For a SOAP fault of the gateway's own, the status that it stands for.
fn status(answer: &Option<Response>) -> Option<u16> {
    answer.as_ref().map(|answer| match code_of(answer) {
        (500, "outcome_unknown" | "partly_executed") => 424,
        (500, "queue_full" | "queue_timeout") => 429,
        (500, "no_credential" | "upstream_unreachable") => 503,
        (status, _) => status,
    })
}

/// The body of a 200 that did not break off.
async fn whole(answer: Option<Response>) -> Option<Bytes> {
    answer.filter(|it| it.status() == 200)?.bytes().await.ok()
}
