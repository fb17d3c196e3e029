//! Reaching the database: TLS, and doing without it.

use dvgate::simulator::Settings;
use serde_json::json;
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

use super::relay::Relay;
use super::server::Server;
use super::{Cluster, is_ready, secs, served_in, slots};
use crate::support::{Client, Plan, code_of, ms, until};

async fn ticket(replica: &Client) -> reqwest::Response {
    let call = replica.post("accounts", &json!({}));
    call.header("Dvgate-Async", "true").send().await.unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_connection_uses_tls_and_checks_the_certificate() {
    let server = Server::start().await;
    let ca = server.ca_certificate();
    let unknown_authority = server.url.replace("127.0.0.1", "localhost") + "?sslmode=verify-full";
    let verified = format!("{unknown_authority}&sslrootcert={}", ca.display());
    let wrong_name = verified.replace("localhost", "127.0.0.1");
    let mut cluster = Cluster::on(verified, Settings::default(), Plan::users(1)).await;
    cluster.add_through(&unknown_authority, 1).await;
    cluster.add_through(&wrong_name, 1).await;
    cluster.add(1).await;
    assert_eq!(ticket(&cluster.replicas[2]).await.status(), 202);
    for doubter in &cluster.replicas[..2] {
        assert!(!is_ready(doubter).await);
        assert!(doubter.log().contains("certificate"), "{}", doubter.log());
    }

    let mut connection = PgConnection::connect(&server.url).await.unwrap();
    let sql = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
               WHERE client_addr IS NOT NULL AND pid <> pg_backend_pid()";
    let encrypted: Vec<bool> = sqlx::query_scalar(sql)
        .fetch_all(&mut connection)
        .await
        .unwrap();
    assert!(
        encrypted.len() >= 2 && !encrypted.contains(&false),
        "{encrypted:?}"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn direct_calls_go_on_through_an_outage_and_the_rest_resumes() {
    let server = Server::start().await;
    let settings = Settings {
        latency: ms(300),
        ..Settings::default()
    };
    let plan = Plan::users(1).erp("{legacy}", "");
    let mut cluster = Cluster::on(server.url.clone(), settings, plan).await;
    cluster.add(2).await;
    let loads = cluster.load(30, "WhoAmI");
    for replica in &cluster.replicas {
        until("even shares", async || slots(replica).await == 26.0).await;
    }

    server.crash().await;
    cluster.add_through(&server.url, 1).await;
    // Longer than a lease.
    sleep(secs(9)).await;
    assert!(!served_in(secs(2), &loads).await.contains(&0));
    let [old, _, late] = &cluster.replicas[..] else {
        panic!("three replicas");
    };
    assert_eq!((is_ready(old).await, slots(old).await), (true, 26.0));
    assert_eq!((is_ready(late).await, slots(late).await), (false, 0.0));
    assert_eq!(old.metric(&["dvgate_store_up"]).await, 0.0);
    let serial = old.get("/erp/orders").send().await.unwrap();
    for refused in [ticket(old).await, serial] {
        assert_eq!(code_of(&refused), (503, "store_unavailable"));
    }

    server.restart().await;
    for replica in &cluster.replicas {
        until("tickets", async || ticket(replica).await.status() == 202).await;
        assert!(is_ready(replica).await);
        assert_eq!(replica.burst(1, "WhoAmI").await, [200]);
        assert_eq!(replica.burst(1, "/erp/orders").await, [200]);
    }
    assert_eq!(cluster.throttles(), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_is_cut_off_keeps_its_share_until_it_is_back() {
    let mut cluster = Cluster::start(1, Settings::default(), Plan::users(1)).await;
    let relay = Relay::to(&cluster.store).await;
    cluster.add_through(&relay.url, 1).await;
    let (connected, cut_off) = (&cluster.replicas[0], &cluster.replicas[1]);
    until("even shares", async || slots(cut_off).await == 26.0).await;
    relay.cut();
    until("the takeover", async || slots(connected).await == 52.0).await;
    assert_eq!(slots(cut_off).await, 26.0);
    assert_eq!(cut_off.burst(30, "WhoAmI").await, [200; 30]);
    assert!(is_ready(cut_off).await);
    relay.mend();
    let even = async || (slots(connected).await, slots(cut_off).await) == (26.0, 26.0);
    until("even shares again", even).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_work_through_pgbouncer_in_session_mode() {
    let server = Server::start().await;
    let (_pooler, url) = server.pooler();
    let mut cluster = Cluster::on(url, Settings::default(), Plan::users(1)).await;
    cluster.add(2).await;
    for (replica, other) in cluster.replicas.iter().zip(cluster.replicas.iter().rev()) {
        let job: serde_json::Value = ticket(replica).await.json().await.unwrap();
        let result = format!("/_dvgate/jobs/{}/result", job["id"].as_str().unwrap());
        until("its result", async || {
            other.burst(1, &result).await == [204]
        })
        .await;
    }
    let mut direct = PgConnection::connect(&server.url).await.unwrap();
    let sql = "SELECT COUNT(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
    until("both to listen", async || {
        sqlx::query_scalar::<_, i64>(sql)
            .fetch_one(&mut direct)
            .await
            .unwrap()
            == 2
    })
    .await;
}
