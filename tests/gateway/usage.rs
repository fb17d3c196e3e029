//! Who used what, and what became of each call.

use dvgate::simulator::{Fault, Settings, Simulator};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::database::Database;
use crate::support::{Client, Plan, Process, batch, until};

async fn operations_today(gateway: &Client) -> Value {
    let status: Value = gateway.admin("/status").await.json().await.unwrap();
    let callers = status["callers"].as_array().unwrap();
    let tester = callers.iter().find(|it| it["name"] == "tester");
    tester.map_or(Value::Null, |it| it["operations_today"].clone())
}

#[tokio::test]
async fn operations_count_calls_parts_and_rows_and_outlast_a_restart() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, database) = (TempDir::new().unwrap(), Database::fresh().await);
    let toml = Plan::users(1)
        .top(&format!("store = '{}'", database.setting))
        .toml(&simulator);
    let mut gateway = Process::serve(folder.path(), &toml).await;
    let rows = vec![json!({ "@odata.type": "Microsoft.Dynamics.CRM.account" }); 10];
    let bulk = || {
        gateway.post(
            "accounts/Microsoft.Dynamics.CRM.CreateMultiple",
            &json!({ "Targets": rows }),
        )
    };
    for call in [
        gateway.get("WhoAmI"),
        batch(&gateway, &["GET /api/data/v9.2/WhoAmI HTTP/1.1\r\n\r\n"; 3]),
        bulk(),
        bulk().header("Dvgate-Async", "true"),
        gateway
            .post("accounts", &json!(vec![json!({}); 100]))
            .header("Dvgate-Split-On", "*"),
    ] {
        assert!(call.send().await.unwrap().status().is_success());
    }
    until("the jobs", async || {
        gateway.metric(&["dvgate_jobs_finished_total"]).await == 2.0
    })
    .await;
    let selector = ["dvgate_operations_total", r#"pool="crm",caller="tester""#];
    assert_eq!(gateway.metric(&selector).await, 124.0);

    gateway.signal("TERM").await;
    gateway.exit().await;
    let gateway = Process::serve(folder.path(), &toml).await;
    gateway.get("WhoAmI").send().await.unwrap();
    until("today's count", async || {
        operations_today(&gateway).await == 125
    })
    .await;
}

#[tokio::test]
async fn the_log_follows_a_call() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let (folder, plan) = (
        TempDir::new().unwrap(),
        Plan::users(1).top("access_log = true"),
    );
    let gateway = Process::serve(folder.path(), &plan.toml(&simulator)).await;
    let trace_id = "0af7651916cd43dd8448eb211c80319c";
    let create = || {
        let call = gateway
            .post("accounts?$select=name", &json!({}))
            .header("Dvgate-Asynk", "true");
        call.header("traceparent", format!("00-{trace_id}-b7ad6b7169203331-01"))
    };
    simulator.inject(Fault::Deadlock);
    simulator.inject(Fault::DropAfterExecuting);
    assert_eq!(create().send().await.unwrap().status(), 424);
    let ticket = create()
        .header("Dvgate-Async", "true")
        .send()
        .await
        .unwrap();
    let ticket: Value = ticket.json().await.unwrap();
    until("both lines", async || gateway.events("request").len() == 2).await;

    let requests = gateway.events("request");
    assert_eq!(requests[0]["attempts"], 2);
    assert!(
        requests[0]["queue_milliseconds"].is_f64() && requests[0]["upstream_milliseconds"].is_f64()
    );
    assert_eq!(requests[1]["job"], ticket["id"]);
    let unknown = &gateway.events("a write's outcome is unknown")[0];
    let fields = ["method", "path", "trace_id"].map(|it| unknown[it].as_str().unwrap());
    assert_eq!(fields, ["POST", "/api/data/v9.2/accounts", trace_id]);
    let [misspelt] = &gateway.events("an unknown header")[..] else {
        panic!("{}", gateway.log());
    };
    assert_eq!(misspelt["nearest"], "dvgate-async");
}
