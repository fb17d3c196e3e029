//! What is too large is refused, what users really send passes, and a stalled caller harms nobody.

use bytes::Bytes;
use dvgate::simulator::{Fault, Limit, Settings, Simulator};
use futures_util::future::join_all;
use futures_util::stream;
use http::Method;
use reqwest::Body;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Mock, Plan, Process, Rig, batch, code_of, gzip, logged, ms, reply, until};

const MIB: usize = 1 << 20;

/// So many MiB of one byte, without holding them in memory.
fn upload(byte: u8, mebibytes: usize) -> Body {
    let chunks = std::iter::repeat_n(Bytes::from(vec![byte; MIB]), mebibytes);
    Body::wrap_stream(stream::iter(chunks.map(Ok::<_, std::io::Error>)))
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_unsent() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    let text = |length| "x".repeat(length);
    for (query, rest, status) in [
        (text(66_000), "\r\n".into(), 414),
        (
            String::new(),
            format!("X-Big: {}\r\n\r\n", text(129 << 10)),
            431,
        ),
        (
            String::new(),
            format!("X-Big: {}\r\n\r\n", text(4 * MIB)),
            431,
        ),
        (
            String::new(),
            format!("Content-Length: {}\r\n\r\n", 256 * MIB + 1),
            413,
        ),
    ] {
        let answer = rig
            .raw(&format!("POST /api/data/v9.2/accounts?{query}"), &rest)
            .await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{answer}"
        );
    }
    let endless = rig
        .call(Method::POST, "accounts")
        .header("Content-Type", "image/png");
    assert_eq!(
        code_of(&endless.body(upload(0, 257)).send().await.unwrap()),
        (413, "too_large")
    );
    assert!(rig.simulator.requests().is_empty());
}

#[tokio::test]
async fn a_batch_of_a_thousand_parts_passes() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let create = format!(
        "POST {} HTTP/1.1\r\nContent-Type: application/json\r\n\r\n{{}}",
        rig.url("accounts")
    );
    let answer = batch(&rig, &[create.as_str(); 1000]).send().await.unwrap();
    assert_eq!(
        answer.text().await.unwrap().matches("HTTP/1.1 204").count(),
        1000
    );
    assert_eq!(rig.simulator.rows("accounts").len(), 1000);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn large_uploads_and_a_gzip_bomb_stay_out_of_memory_and_can_be_replayed() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let folder = TempDir::new().unwrap();
    let gateway = Process::serve(folder.path(), &Plan::users(2).toml(&simulator)).await;
    let sizes = [128, 100, 100, 100];
    let ids = simulator.seed("accounts", sizes.map(|_| json!({})));
    simulator.inject(Fault::Throttle {
        limit: Limit::Execution,
        retry_after: ms(1000),
    });
    let send = async |n: usize| {
        let request = gateway.call(Method::PATCH, &format!("accounts({})/sample_file", ids[n]));
        let request = request
            .header("x-ms-file-name", "a.bin")
            .header("Content-Type", "application/octet-stream");
        assert_eq!(
            request
                .body(upload(n as u8, sizes[n]))
                .send()
                .await
                .unwrap()
                .status(),
            204
        );
        assert!(
            simulator.file("accounts", ids[n], "sample_file").unwrap()
                == vec![n as u8; sizes[n] * MIB]
        );
    };
    join_all((0..sizes.len()).map(send)).await;
    assert_eq!(simulator.stats().total.faults, 1, "an upload was throttled");

    let bomb = gzip(vec![b' '; MIB]).repeat(2000);
    let bomb = gateway
        .call(Method::POST, "accounts")
        .header("Content-Encoding", "gzip")
        .body(bomb);
    assert_eq!(code_of(&bomb.send().await.unwrap()), (413, "too_large"));
    assert!(
        gateway.memory("VmHWM") < 120 * MIB,
        "{}",
        gateway.memory("VmHWM")
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn five_thousand_callers_can_wait() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, plan) = (
        TempDir::new().unwrap(),
        Plan::users(1).pool("concurrency = 1"),
    );
    let gateway = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    let rest = format!(
        "Simulator-Latency: 5m\r\nContent-Length: 1000\r\n\r\n{:1000}",
        "{}"
    );
    let mut callers = Vec::new();
    for _ in 0..=5000 {
        callers.push(gateway.open("POST /api/data/v9.2/accounts", &rest).await);
    }
    let waiting = async |count| gateway.metric(&["dvgate_queue_depth"]).await == count;
    until("a full queue", async || waiting(5000.0).await).await;
    assert!(
        gateway.memory("VmHWM") < 200 * MIB,
        "{}",
        gateway.memory("VmHWM")
    );
    drop(callers);
    until("an empty queue", async || waiting(0.0).await).await;
}

#[tokio::test]
async fn a_caller_that_stalls_holds_no_slot() {
    let content = Bytes::from_iter(
        (0..40 * MIB)
            .step_by(4096)
            .flat_map(|n| format!("{n:4096}").into_bytes()),
    );
    let file = content.clone();
    let upstream = Mock::start(
        move |_, request| match request.uri().path().ends_with("$value") {
            true => reply(200, &[], file.clone()),
            false => reply(204, &[], ""),
        },
    )
    .await;
    let plan = Plan::users(1)
        .url(&upstream.url)
        .pool("concurrency = 1\nmax_wait = '30s'");
    let rig = Rig::start(Settings::default(), plan).await;

    let _sending = rig
        .open("POST /api/data/v9.2/accounts", "Content-Length: 9\r\n\r\n{")
        .await;
    let reading = rig.get("accounts(1)/file/$value").send().await.unwrap();
    assert_eq!(rig.burst(1, "accounts").await, [204]);
    assert!(reading.bytes().await.unwrap() == content);
    assert_eq!(upstream.seen().len(), 2);
}

#[tokio::test]
async fn a_head_that_never_ends_is_cut_off_and_an_idle_connection_is_not() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let ask = async |socket: &mut TcpStream| {
        socket.write_all(b"HEAD / HTTP/1.1\r\n\r\n").await.unwrap();
        let mut answer = [0; 4096];
        assert!(socket.read(&mut answer).await.unwrap() > 0 && answer.starts_with(b"HTTP/1.1 401"));
    };
    let connect = async || TcpStream::connect(rig.address).await.unwrap();
    let (mut idle, mut silent, mut slow) = (connect().await, connect().await, connect().await);
    ask(&mut idle).await;
    ask(&mut slow).await;
    slow.write_all(b"GET / HTTP/1.1\r\nX-Slow: ").await.unwrap();
    tokio::time::sleep(ms(200)).await;

    tokio::time::pause();
    tokio::time::advance(ms(11_000)).await;
    tokio::time::resume();
    for socket in [&mut silent, &mut slow] {
        let closed = tokio::time::timeout(ms(30_000), socket.read(&mut [0; 1])).await;
        assert_eq!(closed.unwrap().unwrap_or(0), 0);
    }
    ask(&mut idle).await;
}
