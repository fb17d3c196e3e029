//! Quotas count across replicas and restarts.

use dvgate::simulator::{Settings, Simulator};
use tempfile::TempDir;

use super::{Cluster, secs, within};
use crate::support::{Client, Plan, Process, header};

fn limited_to(requests: u32) -> Plan {
    Plan::users(1).caller(&format!(
        "quota = {{ requests = {requests}, per = '366d' }}"
    ))
}

/// Asks with a call that costs nothing.
async fn remaining(replica: &Client) -> u32 {
    let refused = replica.get("/nowhere").send().await.unwrap();
    header(&refused, "dvgate-quota-remaining").parse().unwrap()
}

#[tokio::test]
async fn a_quota_survives_a_restart_on_sqlite() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, toml) = (TempDir::new().unwrap(), limited_to(1000).toml(&simulator));
    for left in [1000, 993, 986] {
        let mut gateway = Process::serve(folder.path(), &toml).await;
        assert_eq!(remaining(&gateway).await, left);
        assert_eq!(gateway.burst(7, "WhoAmI").await, [200; 7]);
        gateway.signal("TERM").await;
        gateway.exit().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_quota_counts_on_every_replica_and_survives_a_kill() {
    let mut cluster = Cluster::start(2, Settings::default(), limited_to(20)).await;
    assert_eq!(cluster.replicas[0].burst(18, "WhoAmI").await, [200; 18]);
    within(secs(1), "the count", async || {
        remaining(&cluster.replicas[1]).await == 2
    })
    .await;
    cluster.end(0, "KILL").await;
    cluster.end(0, "KILL").await;
    cluster.add(1).await;
    for status in [200, 200, 429] {
        assert_eq!(cluster.replicas[0].burst(1, "WhoAmI").await, [status]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_caller_gains_little_by_going_from_replica_to_replica() {
    let cluster = Cluster::start(3, Settings::default(), limited_to(200)).await;
    let mut served = 0;
    for replica in cluster.replicas.iter().cycle().take(900) {
        served += u32::from(replica.burst(1, "WhoAmI").await == [200]);
    }
    println!("{served} of a quota of 200");
    assert!((200..=240).contains(&served), "{served}");
}
