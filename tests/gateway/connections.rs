//! Connections that stall, idle or show no key give way to those that work.

use std::time::Duration;

use dvgate::simulator::{Settings, Simulator};
use futures_util::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::support::{KEY, Mock, Plan, Process, Rig, ms, reply};

const PATIENCE: Duration = Duration::from_secs(8);

/// Lets so many seconds pass in small steps, between which the sockets are served.
async fn pass(seconds: u64) {
    for _ in 0..seconds.div_ceil(5) {
        sleep(ms(30)).await;
        tokio::time::pause();
        tokio::time::advance(ms(5000)).await;
        tokio::time::resume();
    }
    sleep(ms(30)).await;
}

async fn http2(
    rig: &Rig,
) -> (
    SendRequest<Empty<&'static [u8]>>,
    JoinHandle<hyper::Result<()>>,
) {
    let socket = TokioIo::new(TcpStream::connect(rig.address).await.unwrap());
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let handshake = builder
        .initial_stream_window_size(1 << 10)
        .handshake(socket);
    let (sender, connection) = handshake.await.unwrap();
    (sender, tokio::spawn(connection))
}

fn get(rig: &Rig, path: &str) -> Request<Empty<&'static [u8]>> {
    let request = Request::get(rig.url(path)).header("Authorization", format!("Bearer {KEY}"));
    request.body(Empty::new()).unwrap()
}

#[tokio::test]
async fn a_crowd_without_keys_past_the_limit_on_files_keeps_nobody_out() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let folder = TempDir::new().unwrap();
    let gateway = Process::limited(folder.path(), &Plan::users(1).toml(&simulator), "-n 256").await;
    assert_eq!(gateway.burst(1, "WhoAmI").await, [200]);

    // One refusal each, after which the time limit on a head no longer applies.
    let idle = async |address| {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket
            .write_all(b"GET /nothing HTTP/1.1\r\n\r\n")
            .await
            .unwrap();
        socket
    };
    let _crowd = join_all([gateway.address; 600].map(idle)).await;
    let _admin_crowd = join_all([gateway.admin_address; 60].map(idle)).await;
    let answer = timeout(
        PATIENCE,
        gateway.raw("GET /api/data/v9.2/WhoAmI", "Host: a\r\n\r\n"),
    );
    assert!(answer.await.unwrap().starts_with("HTTP/1.1 200"));
    assert_eq!(
        timeout(PATIENCE, gateway.admin("/readyz"))
            .await
            .unwrap()
            .status(),
        200
    );
    assert_eq!(
        gateway.events("too many connections").len(),
        2,
        "one line for each port"
    );
    assert!(gateway.events("cannot accept").is_empty());
}

#[tokio::test]
async fn a_connection_without_a_key_gets_less_time() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let is_answered = async |socket: &mut TcpStream, key: &str| {
        let head =
            format!("HEAD /nothing HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {key}\r\n\r\n");
        let _ = socket.write_all(head.as_bytes()).await;
        socket.read(&mut [0; 4096]).await.is_ok_and(|read| read > 0)
    };
    let connect = async || TcpStream::connect(rig.address).await.unwrap();
    let (mut known, mut stranger) = (connect().await, connect().await);
    assert!(is_answered(&mut known, KEY).await && is_answered(&mut stranger, "wrong").await);
    pass(40).await;
    assert!(is_answered(&mut known, KEY).await && !is_answered(&mut stranger, "wrong").await);
}

#[tokio::test]
async fn on_http2_an_unread_answer_is_reset_and_an_idle_connection_closed() {
    let upstream = Mock::start(|_, _| reply(200, &[], vec![b'x'; 40 << 10])).await;
    let rig = Rig::start(Settings::default(), Plan::users(1).url(&upstream.url)).await;
    let (mut sender, connection) = http2(&rig).await;
    let unread = sender.send_request(get(&rig, "accounts")).await.unwrap();
    pass(30).await;
    let slow = sender.send_request(get(&rig, "accounts")).await.unwrap();
    pass(40).await;
    assert!(unread.into_body().collect().await.is_err());
    assert_eq!(
        slow.into_body().collect().await.unwrap().to_bytes().len(),
        40 << 10
    );

    pass(280).await;
    assert!(!connection.is_finished());
    pass(40).await;
    assert!(timeout(PATIENCE, connection).await.is_ok());
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn callers_sockets_have_keepalive() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let socket = TcpStream::connect(rig.address).await.unwrap();
    let ends = format!(
        ":{:04X} 0100007F:{:04X} ",
        rig.address.port(),
        socket.local_addr().unwrap().port()
    );
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let row = table.lines().find(|row| row.contains(&ends)).unwrap();
    // The kernel's number for the keepalive timer.
    assert!(
        row.split_whitespace().nth(5).unwrap().starts_with("02:"),
        "{row}"
    );
}
