//! The real binary under a cap on its memory, against all that could fill it.

use std::io::Write;

use axum::body::Body;
use bytes::Bytes;
use dvgate::simulator::{Settings, Simulator};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use futures_util::stream;
use http::{Method, Request, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{split, submit};
use crate::support::{Mock, Plan, Process, code_of, reply};

const MIB: usize = 1 << 20;
static FILE: [u8; 20 * MIB] = [0; 20 * MIB];

/// Answers `files(N)` with N bytes, alone or as a part of a batch, and anything else with 204.
fn files(_: usize, request: &Request<Bytes>) -> Response<Body> {
    let file =
        |text: &str| Bytes::from_static(&FILE[..text.split(')').next().unwrap().parse().unwrap()]);
    if !request.uri().path().ends_with("$batch") {
        return match request.uri().path().split_once("files(") {
            Some((_, size)) => reply(200, &[], file(size)),
            None => reply(204, &[], ""),
        };
    }
    let head = "\r\n--r\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";
    let parts = str::from_utf8(request.body())
        .unwrap()
        .split("files(")
        .skip(1);
    let mut pieces: Vec<_> = parts.flat_map(|size| [head.into(), file(size)]).collect();
    pieces.push("\r\n--r--\r\n".into());
    let body = Body::from_stream(stream::iter(
        pieces.into_iter().map(Ok::<_, std::io::Error>),
    ));
    reply(
        200,
        &[("content-type", "multipart/mixed; boundary=r")],
        body,
    )
}

async fn fetch_files(gateway: &Process, count: usize, size: usize) {
    let items = vec![json!({ "size": size }); count];
    let ticket = submit(split(gateway, Method::GET, "files({size})", &items)).await;
    assert_eq!(ticket.ending(gateway).await.1, [count as u64, 0, 0, 0]);
    let last = gateway
        .get(&ticket.path(&format!("/items/{}", count - 1)))
        .send()
        .await;
    assert_eq!(last.unwrap().bytes().await.unwrap().len(), size);
}

/// Each gets its head, and then only the last one reads on.
async fn leave_answers_unread(gateway: &Process, count: usize) -> Vec<TcpStream> {
    let line = format!("GET /api/data/v9.2/files({})", 3 * MIB);
    let mut sockets = Vec::new();
    for _ in 0..count {
        sockets.push(gateway.open(&line, "Host: a\r\n\r\n").await);
    }
    for socket in &mut sockets {
        socket.peek(&mut [0]).await.unwrap();
    }
    let mut answer = Vec::new();
    sockets
        .pop()
        .unwrap()
        .read_to_end(&mut answer)
        .await
        .unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(&FILE[..3 * MIB]));
    sockets
}

async fn leave_heads_unfinished(gateway: &Process, count: usize) -> Vec<TcpStream> {
    let head = format!("GET / HTTP/1.1\r\nX-Long: {}", "x".repeat(100_000));
    let mut sockets = Vec::new();
    for _ in 0..count {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        // It may be shed at any moment.
        let _ = socket.write_all(head.as_bytes()).await;
        sockets.push(socket);
    }
    sockets
}

async fn send_one_item(gateway: &Process, path: &str, mebibytes: usize) -> reqwest::Response {
    let mut body = GzEncoder::new(Vec::new(), Compression::fast());
    write!(body, r#"[{{"name":"{}"}}]"#, "x".repeat(mebibytes * MIB)).unwrap();
    let call = gateway
        .call(Method::POST, path)
        .header("Dvgate-Split-On", "*");
    let call = call
        .header("Content-Encoding", "gzip")
        .body(body.finish().unwrap());
    call.send().await.unwrap()
}

async fn start() -> (Process, Mock, impl Sized) {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (upstream, folder) = (Mock::start(files).await, TempDir::new().unwrap());
    let toml = Plan::users(4).url(&upstream.url).toml(&simulator);
    (
        Process::limited(folder.path(), &toml, "-d 524288").await,
        upstream,
        (simulator, folder),
    )
}

#[tokio::test]
async fn large_answers_stalled_readers_and_unfinished_heads_together_stay_within_the_budget() {
    let (gateway, _upstream, _kept) = start().await;
    let _heads = leave_heads_unfinished(&gateway, 3000).await;
    let _stalled = tokio::join!(
        leave_answers_unread(&gateway, 200),
        fetch_files(&gateway, 300, 900_000),
        fetch_files(&gateway, 5, 20 * MIB),
    );
    assert_eq!(gateway.burst(5, "accounts").await, [204; 5]);
    assert!(
        gateway.memory("VmHWM") < 256 * MIB,
        "{} MiB",
        gateway.memory("VmHWM") / MIB
    );
}

#[tokio::test]
async fn large_items_are_taken_one_at_a_time_and_larger_ones_refused() {
    let (gateway, upstream, _kept) = start().await;
    let refusal = send_one_item(&gateway, "accounts", 33).await;
    assert_eq!(code_of(&refusal), (413, "too_large"));
    assert!(refusal.text().await.unwrap().contains("32 MiB"));

    let paths = [
        "accounts",
        "accounts",
        "accounts/Microsoft.Dynamics.CRM.CreateMultiple",
    ];
    for accepted in join_all(paths.map(|path| send_one_item(&gateway, path, 16))).await {
        let ticket = super::Ticket::read(accepted).await.unwrap();
        assert_eq!(ticket.ending(&gateway).await.1, [1, 0, 0, 0]);
    }
    assert_eq!(upstream.seen().len(), 3);
    for request in upstream.seen() {
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        let is_bulk = request.uri().path().ends_with("Multiple");
        let row = if is_bulk { &body["Targets"][0] } else { &body };
        assert_eq!(row["name"].as_str().unwrap().len(), 16 * MIB);
    }
    assert!(
        gateway.memory("VmHWM") < 200 * MIB,
        "{} MiB",
        gateway.memory("VmHWM") / MIB
    );
}
