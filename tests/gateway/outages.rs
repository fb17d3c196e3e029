//! What the log says of a fault that every call meets.

use axum::Router;
use dvgate::simulator::{Settings, Simulator};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::support::{Plan, Process};

#[tokio::test]
async fn an_unreachable_upstream_is_logged_once_and_so_is_its_return() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, upstream) = (TempDir::new().unwrap(), TcpSocket::new_v4().unwrap());
    upstream.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let plan = Plan::users(2).url(&format!("http://{}", upstream.local_addr().unwrap()));
    let gateway = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    assert_eq!(gateway.burst(200, "accounts").await, [503; 200]);

    let routes = Router::new().fallback(async || "{}");
    tokio::spawn(axum::serve(upstream.listen(128).unwrap(), routes).into_future());
    assert_eq!(gateway.burst(20, "accounts").await, [200; 20]);
    assert_eq!(
        gateway.log().matches("WARN").count(),
        1,
        "{}",
        gateway.log()
    );
    let returns = gateway.events("the upstream is reachable again");
    assert_eq!((returns.len(), &returns[0]["failures"]), (1, &200.into()));
}
