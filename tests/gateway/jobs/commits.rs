//! PostgreSQL connections that break during a commit, so that its outcome is in doubt.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dvgate::simulator::Settings;
use futures_util::future::join_all;
use http::Method;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::{Ticket, all_but, legacy_numbers, records, split, table_numbers};
use crate::database::Database;
use crate::support::{Plan, Rig, code_of, ms};

/// Every so many commits, one loses its answer after it has taken effect...
const LOSE_ANSWER: u32 = 23;
/// ...and every so many transactions, one breaks off before it.
const BREAK_OFF: u32 = 37;

/// Copies until the `every`th time that the bytes hold `word`, and drops those.
async fn copy_until(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    word: &[u8],
    seen: &AtomicU32,
    every: u32,
) {
    let mut bytes = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut bytes).await {
        let holds = memchr::memmem::find(&bytes[..length], word).is_some();
        if (holds && seen.fetch_add(1, Relaxed) % every == every - 1)
            || to.write_all(&bytes[..length]).await.is_err()
        {
            return;
        }
    }
}

/// Returns the URL of a relay to the database, and its count of commits.
async fn faulty_relay(database: &Database) -> (Url, Arc<AtomicU32>) {
    let mut url = Url::parse(&database.setting).unwrap();
    let server = url.socket_addrs(|| Some(5432)).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port()))
        .unwrap();
    url.set_query(Some("sslmode=disable"));
    let commits = Arc::new(AtomicU32::new(0));
    let counts = (commits.clone(), Arc::new(AtomicU32::new(0)));
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, (commits, marks)) =
                (TcpStream::connect(&*server).await.unwrap(), counts.clone());
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            tokio::spawn(async move {
                let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
                tokio::select! {
                    () = copy_until(from_far, to_near, b"COMMIT\0", &commits, LOSE_ANSWER) => {}
                    () = copy_until(from_near, to_far, b"succeeded", &marks, BREAK_OFF) => {}
                }
            });
        }
    });
    (url, commits)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_in_doubt_takes_effect_exactly_once() {
    let database = Database::postgres().await;
    let (url, commits) = faulty_relay(&database).await;
    let plan = Plan::users(1)
        .top(&format!("store = '{url}'"))
        .erp("{legacy}", "settle = '1h'");
    let rig = Rig::start(Settings::default(), plan).await;
    let items = records(60, &[]);
    let load = async |path| {
        let mut tickets = Vec::new();
        for group in items.chunks(3) {
            tickets.push(loop {
                let call = split(&rig, Method::POST, path, group).header("Dvgate-Batch-Size", "1");
                let answer = call.send().await.unwrap();
                if answer.status() == 202 {
                    break Ticket::read(answer).await.unwrap();
                }
                // This promises that there is no job, so sending it again must be safe.
                assert_eq!(code_of(&answer), (503, "store_unavailable"));
                tokio::time::sleep(ms(50)).await;
            });
        }
        for ticket in tickets {
            assert_eq!(ticket.ending(&rig).await.1, [3, 0, 0, 0]);
        }
    };
    join_all(["accounts", "/erp/orders"].map(load)).await;
    assert!(commits.load(Relaxed) > 5 * LOSE_ANSWER);
    assert_eq!(table_numbers(&rig.simulator, "accounts"), all_but(60, &[]));
    assert_eq!(legacy_numbers(&rig.simulator), all_but(60, &[]));
}
