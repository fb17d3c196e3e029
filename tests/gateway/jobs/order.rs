//! Old data never lands on new.

use dvgate::simulator::{FAILING_VALUE, Fault, LATENCY_HEADER, Limit};
use http::Method;
use serde_json::{Value, json};

use super::{Bench, all_but, numbers, records, split, submit};
use crate::support::{Client, Plan, batch, code_of, logged, ms, until};

fn patch(gateway: &Client, key: &str, body: &Value) -> reqwest::RequestBuilder {
    gateway
        .call(Method::PATCH, &format!("accounts(accountnumber='{key}')"))
        .json(body)
}

/// The first number in a `name` of each request, in their order of arrival.
fn arrivals(rig: &Bench) -> Vec<usize> {
    let number = |body: &[u8]| {
        str::from_utf8(body)
            .ok()?
            .split("\"name\":\"")
            .nth(1)?
            .split('"')
            .next()?
            .parse()
            .ok()
    };
    rig.simulator
        .requests()
        .iter()
        .filter_map(|it| number(&it.body))
        .collect()
}

#[tokio::test]
async fn two_spellings_of_one_key_keep_their_order_in_a_split() {
    let rig = Bench::start(logged(), Plan::users(2)).await;
    rig.simulator.inject(Fault::Throttle {
        limit: Limit::Requests,
        retry_after: ms(1000),
    });
    let mut items: Vec<_> = (0..12).map(|n| json!({ "k": n.to_string() })).collect();
    items[0] = json!({ "k": "MÜLLER-1", "name": "0", "description": FAILING_VALUE });
    items[11] = json!({ "k": "muller-1 ", "name": "1" });
    let ticket = submit(split(
        &rig,
        Method::PATCH,
        "accounts(accountnumber='{k}')",
        &items,
    ))
    .await;
    assert_eq!(ticket.ending(&rig).await.1, [10, 1, 0, 1]);
    assert!(!arrivals(&rig).contains(&1));
}

#[tokio::test]
async fn tickets_for_one_record_land_in_their_order_whatever_their_form() {
    let rig = Bench::start(logged(), Plan::users(2)).await;
    let (id, mut tickets) = (uuid::Uuid::new_v4(), Vec::new());
    for n in 0..20 {
        let row = json!({ "@odata.type": "Microsoft.Dynamics.CRM.account", "accountid": id, "name": n.to_string() });
        let call = match n % 4 {
            _ if n == 0 => rig.post("accounts", &row).header(LATENCY_HEADER, "500ms"),
            0 => rig.post(
                "accounts/Microsoft.Dynamics.CRM.UpdateMultiple",
                &json!({ "Targets": [row] }),
            ),
            1 => batch(
                &rig,
                &[&format!(
                    "PATCH accounts({id}) HTTP/1.1\r\nContent-Type: application/json\r\n\r\n{row}"
                )],
            ),
            _ => rig
                .call(
                    Method::PATCH,
                    &format!("accounts({})", id.to_string().to_uppercase()),
                )
                .json(&row),
        };
        tickets.push(submit(call).await);
    }
    tickets[7].cancel(&rig).await;
    for ticket in &tickets {
        ticket.result(&rig).await;
    }
    let mut arrived = arrivals(&rig);
    assert!(arrived.is_sorted(), "{arrived:?}");
    arrived.retain(|&n| n != 7);
    assert_eq!(arrived, all_but(20, &[7]));
    assert_eq!(tickets[19].ending(&rig).await.1, [1, 0, 0, 0]);
    assert_eq!(numbers(rig.simulator.rows("accounts")), [19]);
}

#[tokio::test]
async fn a_long_line_for_one_record_holds_up_no_other_record() {
    let rig = Bench::start(logged(), Plan::users(1).pool("concurrency = 2")).await;
    submit(patch(&rig, "busy", &json!({})).header(LATENCY_HEADER, "10m")).await;
    let line =
        futures_util::future::join_all((0..150).map(|_| submit(patch(&rig, "BUSY", &json!({})))))
            .await;
    let other = submit(patch(&rig, "other", &json!({}))).await;
    assert_eq!(other.result(&rig).await.status(), 204);
    assert_eq!(line[0].status(&rig).await["state"], "waiting");
}

#[tokio::test(flavor = "multi_thread")]
async fn tickets_start_in_their_order_on_one_slot() {
    let rig = Bench::start(logged(), Plan::users(1).pool("concurrency = 1")).await;
    let mut tickets = Vec::new();
    rig.simulator.inject(Fault::Stall(ms(500)));
    // More than a lane holds, so that the later ones are claimed many at a time.
    for record in records(200, &[]) {
        tickets.push(submit(rig.post("accounts", &record)).await);
    }
    for ticket in tickets.iter().rev() {
        ticket.result(&rig).await;
    }
    assert_eq!(arrivals(&rig), all_but(200, &[]));
}

#[tokio::test]
async fn a_ticket_is_not_retried_over_a_later_one_for_its_record() {
    let rig = Bench::start(logged(), Plan::users(1)).await;
    rig.simulator.inject(Fault::MissingPrivilege.times(2));
    let (old, new) = (
        submit(patch(&rig, "a", &json!({ "name": "0" }))).await,
        submit(patch(&rig, "A", &json!({ "name": "1" }))).await,
    );
    assert_eq!(new.ending(&rig).await.1, [0, 1, 0, 0]);
    assert_eq!(new.retry(&rig, "").await.ending(&rig).await.1, [1, 0, 0, 0]);
    let refusal = rig
        .call(Method::POST, &old.path("/retry"))
        .send()
        .await
        .unwrap();
    assert_eq!(code_of(&refusal), (409, "conflict"));
    assert_eq!(numbers(rig.simulator.rows("accounts")), [1]);
}

#[tokio::test]
async fn a_serial_pool_waits_out_a_proxys_502_and_504() {
    for status in [502, 504] {
        let plan = Plan::users(1).erp("{legacy}", "timeout = '500ms'\nsettle = '500ms'");
        let rig = Bench::start(logged(), plan).await;
        rig.simulator.inject(Fault::StatusAfterExecuting(status));
        for expected in [424, 200] {
            assert_eq!(
                rig.post("/erp/orders", &json!({}))
                    .send()
                    .await
                    .unwrap()
                    .status(),
                expected
            );
        }
        let calls = rig.simulator.legacy_calls();
        assert!(calls[1].at - calls[0].at >= ms(950));
    }
}

#[tokio::test]
async fn a_serial_pool_waits_as_long_when_the_wall_clock_jumps() {
    // To the store, a clock that has jumped by a day is the same as dates that have moved by one.
    for jump in ["held_until - 86400000", "held_until + 86400000"] {
        let plan = Plan::users(1).erp("{legacy}", "timeout = '500ms'\nsettle = '1s'");
        let rig = Bench::start(logged(), plan).await;
        rig.simulator.inject(Fault::DropAfterExecuting);
        let order = async || {
            rig.post("/erp/orders", &json!({}))
                .send()
                .await
                .unwrap()
                .status()
        };
        assert_eq!(order().await, 424);
        rig.database
            .execute(&format!("UPDATE slots SET held_until = {jump}"))
            .await;
        assert_eq!(order().await, 200);
        let calls = rig.simulator.legacy_calls();
        assert!(calls[1].at - calls[0].at >= ms(1450));
    }
}

#[tokio::test]
async fn a_serial_pool_that_is_renamed_stays_serial() {
    let named = |name| {
        Plan::users(1).tables(&format!(
            "[[pool]]\nname = '{name}'\nkind = 'http'\nprefix = '/erp'\nurl = '{{legacy}}'"
        ))
    };
    let rig = Bench::start(logged(), named("old")).await;
    let slow = tokio::spawn(
        rig.get("/erp/orders")
            .header(LATENCY_HEADER, "700ms")
            .send(),
    );
    until("the call", async || rig.simulator.stats().legacy.calls == 1).await;
    rig.reload(named("new"));
    assert_eq!(rig.get("/erp/orders").send().await.unwrap().status(), 200);
    assert_eq!(slow.await.unwrap().unwrap().status(), 200);
    assert_eq!(rig.simulator.stats().legacy.overlaps, 0);
}
