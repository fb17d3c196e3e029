//! Every kind of answer and fault at every path, against a service that keeps its own books: no write
//! runs twice, and no `succeeded` or `failed` is contradicted.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use dvgate::simulator::Settings;
use fastrand::Rng;
use futures_util::future::join_all;
use http::{Method, Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Bench, split, submit};
use crate::support::{Mock, Plan, batch, header, multipart, odata_error, reply};

/// Knows each write by the `name` in its body.
struct Service {
    random: Rng,
    runs: HashMap<String, u32>,
}

impl Service {
    fn answer(&mut self, request: &Request<Bytes>) -> Response<Body> {
        match self.random.u8(..40) {
            0 => return reply(429, &[("Retry-After", "1")], odata_error("0x80072326", "")),
            1 => return reply(400, &[], odata_error("0x80048d19", "Malformed.")),
            2 => return reply(413, &[], ""),
            3 => return self.page(),
            _ => {}
        }
        let answer = self.run(request);
        match self.random.u8(..12) {
            0 | 1 => self.page(),
            2 => answer
                .map(|_| Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>("cut")]))),
            _ => answer,
        }
    }

    /// What a proxy says, before or after the service has run the call.
    fn page(&mut self) -> Response<Body> {
        let statuses = [302, 400, 403, 404, 408, 409, 499, 500, 502, 503, 504];
        let bodies = [
            "<html>Failed</html>",
            "",
            r#"{"statusCode":408,"message":"Failed"}"#,
        ];
        reply(
            self.random.choice(statuses).unwrap(),
            &[],
            self.random.choice(bodies).unwrap(),
        )
    }

    fn run(&mut self, request: &Request<Bytes>) -> Response<Body> {
        let (path, body) = (
            request.uri().path(),
            str::from_utf8(request.body()).unwrap(),
        );
        let prefers = |word| {
            request
                .headers()
                .get("prefer")
                .is_some_and(|it| it.to_str().unwrap().contains(word))
        };
        let names: Vec<_> = body
            .split("\"name\":\"")
            .skip(1)
            .map(|it| it.split('"').next().unwrap())
            .collect();
        let is_action = path.ends_with("SendMail") || body.contains("SendMail");
        if body.contains("GET ") {
            return multipart(
                404,
                &[(200, "{}".into()), (404, odata_error("0x80060888", ""))],
            );
        }
        if path.contains("elastics") {
            let failed = names.iter().enumerate().filter_map(|(index, name)| {
                let (status, _) = self.write(&[name], false);
                (status != 204).then(|| json!({ "RequestIndex": index, "StatusCode": status }))
            });
            let failed: Vec<_> = failed.collect();
            let Some(first) = failed.first() else {
                return reply(204, &[], "");
            };
            let mut error = json!({ "code": "" });
            if prefers("annotations=\"*\"") {
                error["@x.BulkApiErrorDetails"] = json!(failed).to_string().into();
            }
            return reply(
                first["StatusCode"].as_u64().unwrap() as u16,
                &[("Retry-After", "1")],
                json!({ "error": error }).to_string(),
            );
        }
        if !path.ends_with("$batch") {
            let (status, error) = self.write(&names, is_action);
            return reply(status, &[("Retry-After", "1")], error);
        }
        let mut parts = Vec::new();
        for unit in names.chunks(if body.contains("boundary=c") {
            names.len()
        } else {
            1
        }) {
            let (status, error) = self.write(unit, is_action);
            parts.push((status, error));
            if status != 204 && (!prefers("continue-on-error") || self.random.u8(..4) == 0) {
                return multipart(status, &parts);
            }
        }
        multipart(200, &parts)
    }

    /// One transaction.
    fn write(&mut self, names: &[&str], is_action: bool) -> (u16, String) {
        let (status, code, message, takes_effect) = match self.random.u8(..40) {
            0 => (429, "0x80072321", "", false),
            1 | 2 => (400, "0x80040265", "No.", false),
            // What an action has done outside the database stands.
            3 | 4 => (500, "0x80044150", "Sql Number: 1205", is_action),
            5 => (503, "0x80048d3d", "", self.random.bool()),
            _ => (204, "", "", true),
        };
        for name in names.iter().filter(|_| takes_effect) {
            *self.runs.entry((*name).into()).or_default() += 1;
        }
        (
            status,
            if status == 204 {
                String::new()
            } else {
                odata_error(code, message)
            },
        )
    }
}

const TARGETS: [&str; 4] = [
    "accounts",
    "SendMail",
    "accounts/Microsoft.Dynamics.CRM.CreateMultiple",
    "elastics/Microsoft.Dynamics.CRM.CreateMultiple",
];

/// Makes some writes by one path, and returns what the gateway says of each.
async fn exercise(rig: &Bench, number: usize, mut random: Rng) -> Vec<(String, String)> {
    let target = random.choice(TARGETS).unwrap();
    let rows: Vec<_> = (0..random.usize(2..12))
        .map(|n| json!({ "name": format!("{target} {number} {n}").replace("SendMail", "action") }))
        .collect();
    let name = |row: &Value| row["name"].as_str().unwrap().to_owned();
    if random.bool() {
        let (header, value) = random
            .choice([
                ("Dvgate-Batch-Size", "1"),
                ("Dvgate-Batch-Size", "5"),
                ("Dvgate-Parallelism", "1"),
                ("Dvgate-On-Error", "stop"),
            ])
            .unwrap();
        let ticket = submit(split(rig, Method::POST, target, &rows).header(header, value)).await;
        ticket.result(rig).await;
        let states = ticket
            .items(rig, "")
            .await
            .into_iter()
            .map(|it| it["state"].as_str().unwrap().into());
        return rows.iter().map(name).zip(states).collect();
    }

    let part = |row: &Value| format!("POST {target} HTTP/1.1\r\n\r\n{row}");
    let (call, rows) = match random.u8(..3) {
        _ if target.contains("Multiple") => {
            (rig.post(target, &json!({ "Targets": rows })), &rows[..])
        }
        0 => (rig.post(target, &rows[0]), &rows[..1]),
        1 => (
            batch(
                rig,
                &rows
                    .iter()
                    .map(part)
                    .collect::<Vec<_>>()
                    .iter()
                    .map(String::as_str)
                    .collect::<Vec<_>>(),
            ),
            &rows[..],
        ),
        _ => {
            let writes: String = rows
                .iter()
                .map(|row| {
                    format!(
                        "--c\r\nContent-Type: application/http\r\n\r\n{}\r\n",
                        part(row)
                    )
                })
                .collect();
            let body = format!(
                "--b\r\nContent-Type: multipart/mixed; boundary=c\r\n\r\n{writes}--c--\r\n--b--\r\n"
            );
            (batch(rig, &[]).body(body), &rows[..])
        }
    };
    let state = match random.u8(..3) {
        0 => match submit(call).await.ending(rig).await.1 {
            [1, ..] => "succeeded",
            [_, 1, ..] => "failed",
            _ => "unknown",
        },
        path => {
            let call = if path == 1 {
                call.header("Idempotency-Key", number)
            } else {
                call
            };
            let answer = call.try_clone().unwrap().send().await.unwrap();
            if path == 1 {
                call.send().await.unwrap();
            }
            match (answer.status().as_u16(), header(&answer, "dvgate-error")) {
                (200..=299, _) => "succeeded",
                // A caller sends these again, so they promise that nothing ran.
                (429 | 502..=504, _) if path == 2 => "failed",
                _ => "unknown",
            }
        }
    };
    rows.iter().map(|row| (name(row), state.into())).collect()
}

#[tokio::test]
async fn no_write_runs_twice_and_no_outcome_is_contradicted() {
    for seed in 0..2 {
        let mut random = Rng::with_seed(seed);
        let service = Arc::new(Mutex::new(Service {
            random: random.fork(),
            runs: HashMap::new(),
        }));
        let books = service.clone();
        let upstream = Mock::start(move |_, request| books.lock().answer(request)).await;
        let rig = Bench::start(Settings::default(), Plan::users(10).url(&upstream.url)).await;
        let told = join_all((0..250).map(|number| exercise(&rig, number, random.fork())))
            .await
            .concat();

        let runs = &service.lock().runs;
        for (name, state) in &told {
            let allowed = match state.as_str() {
                "succeeded" => 1..=1,
                // The service itself reports an action as failed whose effects outside it stand.
                "failed" if name.starts_with("action") => 0..=1,
                "failed" | "skipped" => 0..=0,
                _ => 0..=1,
            };
            let ran = runs.get(name).copied().unwrap_or(0);
            assert!(
                allowed.contains(&ran),
                "seed {seed}: {name} is {state}, and ran {ran} times"
            );
        }
        for state in ["succeeded", "failed", "unknown"] {
            assert!(
                told.iter().filter(|(_, it)| it == state).count() > 20,
                "too few are {state}"
            );
        }
    }
}
