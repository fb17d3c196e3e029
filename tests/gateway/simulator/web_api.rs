//! Records, queries, batches, bulk messages and files.

use std::time::Duration;

use dvgate::simulator::{FAILING_VALUE, Fault, Settings};
use flate2::read::GzDecoder;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Environment, body, header, send};

fn part(id: u32, line: &str, body: Value) -> String {
    format!(
        "Content-Type: application/http\r\nContent-ID: {id}\r\n\r\n{line} HTTP/1.1\r\n\r\n{body}"
    )
}

fn create(name: &str) -> String {
    part(1, "POST accounts", json!({ "name": name }))
}

fn multipart(boundary: &str, parts: &[String]) -> String {
    let parts: String = parts
        .iter()
        .map(|part| format!("--{boundary}\r\n{part}\r\n"))
        .collect();
    format!("{parts}--{boundary}--")
}

fn change_set(parts: &[String]) -> String {
    format!(
        "Content-Type: multipart/mixed; boundary=c\r\n\r\n{}",
        multipart("c", parts)
    )
}

/// The outer status, and then each part's.
async fn statuses(batch: RequestBuilder) -> Vec<u16> {
    let response = send(batch).await;
    let outer = response.status().as_u16();
    let text = response.text().await.unwrap();
    let inner = text
        .split("HTTP/1.1 ")
        .skip(1)
        .map(|rest| rest[..3].parse().unwrap());
    [outer].into_iter().chain(inner).collect()
}

impl Environment {
    fn batch(&self, parts: &[String]) -> RequestBuilder {
        let request = self
            .call(Method::POST, "$batch")
            .body(multipart("b", parts));
        request.header("content-type", "multipart/mixed; boundary=\"b\"")
    }

    fn bulk(&self, message: &str, mut targets: Value) -> RequestBuilder {
        for target in targets.as_array_mut().unwrap() {
            target["@odata.type"] = "Microsoft.Dynamics.CRM.account".into();
        }
        let request = self.call(
            Method::POST,
            &format!("accounts/Microsoft.Dynamics.CRM.{message}"),
        );
        request.json(&json!({ "Targets": targets }))
    }
}

#[tokio::test]
async fn an_upsert_honours_its_conditions() {
    let env = Environment::start(Settings::default()).await;
    let path = "accounts(number='O''Neil%2F1')";
    for (name, condition, value, status) in [
        ("absent", "if-match", "*", 404),
        ("created", "if-none-match", "*", 204),
        ("again", "if-none-match", "*", 412),
        ("stale", "if-match", "W/\"0\"", 412),
        ("updated", "if-none-match", "null", 204),
    ] {
        let patch = env.call(Method::PATCH, path).header(condition, value);
        assert_eq!(
            send(patch.json(&json!({ "name": name }))).await.status(),
            status,
            "{name}"
        );
    }
    assert_eq!(env.names("accounts"), ["updated"]);
    assert_eq!(body(env.get(path).await).await["number"], "O'Neil/1");
    assert_eq!(send(env.call(Method::DELETE, path)).await.status(), 204);
    assert_eq!(env.get(path).await.status(), 404);
}

#[tokio::test]
async fn pages_keep_the_query_and_need_the_token_as_issued() {
    let env = Environment::start(Settings::default()).await;
    env.simulator
        .seed("accounts", (0..9).map(|n| json!({ "n": n, "name": "R&D" })));
    let get = |link: &str| {
        let request = env.client.get(link).bearer_auth(env.simulator.token("a"));
        send(request.header("prefer", "odata.maxpagesize=2"))
    };
    for (order, expected) in [("", [0, 5, 6, 7, 8]), ("&$orderby=n desc", [8, 7, 6, 5, 0])] {
        let query = "$select=n&$filter=name eq 'r%26d' and (n gt 4 or n eq 0)";
        let mut link = env.link(&format!("accounts?{query}{order}"));
        let mut numbers = Vec::new();
        loop {
            let page = body(get(&link).await).await;
            assert!(page["value"][0].get("name").is_none());
            numbers.extend(
                page["value"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|row| row["n"].clone()),
            );
            let Some(next) = page["@odata.nextLink"].as_str() else {
                break;
            };
            assert_eq!(get(&next.replace("%25", "%")).await.status(), 400);
            link = next.to_owned();
        }
        assert_eq!(numbers, expected);
    }
}

#[tokio::test]
async fn answers_are_compressed_when_asked() {
    let env = Environment::start(Settings::default()).await;
    let response = send(
        env.call(Method::GET, "WhoAmI")
            .header("accept-encoding", "gzip"),
    )
    .await;
    let decoded: Value =
        serde_json::from_reader(GzDecoder::new(&*response.bytes().await.unwrap())).unwrap();
    assert_eq!(decoded, body(env.get("WhoAmI").await).await);
}

#[tokio::test]
async fn links_to_another_origin_are_refused() {
    let env = Environment::start(Settings::default()).await;
    let account = format!(
        "accounts({})",
        env.simulator.seed("accounts", [json!({})])[0]
    );
    let references = format!("{account}/partners/$ref");
    let foreign = format!("https://gw.example/api/data/v9.2/{account}");
    for (link, status) in [(foreign, 400), (env.link(&account), 204)] {
        for request in [
            env.call(Method::POST, "contacts")
                .json(&json!({ "parent@odata.bind": link })),
            env.call(Method::DELETE, &format!("{references}?$id={link}")),
            env.call(Method::POST, &references)
                .json(&json!({ "@odata.id": link })),
        ] {
            assert_eq!(send(request).await.status(), status);
        }
        let batch = env.batch(&[part(1, &format!("PATCH {link}"), json!({}))]);
        assert_eq!(statuses(batch).await.last(), Some(&status));
    }
    let listed = body(env.get(&references).await).await;
    assert_eq!(
        listed["value"],
        json!([{ "@odata.id": env.link(&account) }])
    );
}

#[tokio::test]
async fn a_batch_stops_at_a_failure_unless_told_to_continue() {
    let env = Environment::start(Settings::default()).await;
    let parts = [create("a"), create(FAILING_VALUE), create("c")];
    assert_eq!(statuses(env.batch(&parts)).await, [400, 204, 400]);
    let continuing = env
        .batch(&parts)
        .header("prefer", "odata.continue-on-error");
    assert_eq!(statuses(continuing).await, [200, 204, 400, 204]);
    assert_eq!(env.names("accounts"), ["a", "a", "c"]);

    assert_eq!(statuses(env.batch(&vec![create("a"); 1001])).await, [400]);
    assert_eq!(
        statuses(env.batch(&parts).body(multipart("other", &parts))).await,
        [200]
    );
    assert_eq!(env.simulator.stats().total.writes, 3);
}

#[tokio::test]
async fn a_change_set_is_atomic_and_can_refer_to_its_earlier_parts() {
    let env = Environment::start(Settings::default()).await;
    let renaming = |name| {
        [change_set(&[
            create("new"),
            part(2, "PATCH $1", json!({ "name": name })),
        ])]
    };
    assert_eq!(
        statuses(env.batch(&renaming(FAILING_VALUE))).await,
        [400, 400]
    );
    assert_eq!(
        statuses(env.batch(&renaming("renamed"))).await,
        [200, 204, 204]
    );
    assert_eq!(env.names("accounts"), ["renamed"]);
}

#[tokio::test]
async fn a_batch_can_be_throttled_midway() {
    let env = Environment::start(Settings::default()).await;
    env.simulator.inject(Fault::ThrottleBatch {
        after: 1,
        retry_after: Duration::from_secs(60),
    });
    let parts = [create("a"), create("b"), create("c")];
    assert_eq!(statuses(env.batch(&parts)).await, [429, 204, 429]);
    assert_eq!(statuses(env.batch(&parts)).await, [429]);
    assert_eq!(env.names("accounts"), ["a"]);
}

#[tokio::test]
async fn a_bad_row_rolls_back_a_bulk_message_unless_the_table_is_elastic() {
    let env = Environment::start(Settings::default()).await;
    let rows = json!([{ "name": "a" }, { "name": FAILING_VALUE }, { "name": "c" }]);
    assert_eq!(
        send(env.bulk("CreateMultiple", rows.clone()))
            .await
            .status(),
        400
    );
    assert!(env.names("accounts").is_empty());

    env.simulator
        .configure(|settings| settings.elastic_tables.push("accounts".into()));
    let annotated = env
        .bulk("CreateMultiple", rows)
        .header("prefer", "odata.include-annotations=*");
    assert_eq!(
        body(send(annotated).await).await["error"]["@Microsoft.PowerApps.CDS.ErrorDetails.Plugin.BulkApiErrorDetails"],
        r#"[{"RequestIndex":1,"StatusCode":400}]"#
    );
    assert_eq!(env.names("accounts"), ["a", "c"]);
}

#[tokio::test]
async fn a_repeated_key_is_ignored_by_an_update_and_refused_by_an_upsert() {
    let env = Environment::start(Settings::default()).await;
    env.simulator.seed("accounts", [json!({ "number": 1 })]);
    let key = "accounts(number=1)";
    let rows =
        json!([{ "@odata.id": key, "name": "first" }, { "@odata.id": key, "name": "second" }]);
    assert_eq!(
        send(env.bulk("UpdateMultiple", rows.clone()))
            .await
            .status(),
        204
    );
    assert_eq!(send(env.bulk("UpsertMultiple", rows)).await.status(), 400);
    assert_eq!(env.names("accounts"), ["first"]);
}

#[tokio::test]
async fn discarded_rows_are_counted() {
    let env = Environment::start(Settings {
        discard_rows: true,
        ..Settings::default()
    })
    .await;
    send(env.bulk("CreateMultiple", json!([{}, {}]))).await;
    send(env.bulk("CreateMultiple", json!([{}, { "name": FAILING_VALUE }]))).await;
    assert_eq!(env.simulator.stats().rows["accounts"], 2);
    assert!(env.simulator.rows("accounts").is_empty());
}

#[tokio::test]
async fn a_file_goes_up_in_chunks_and_comes_down_by_range() {
    let env = Environment::start(Settings::default()).await;
    let column = format!(
        "accounts({})/report",
        env.simulator.seed("accounts", [json!({})])[0]
    );
    let open = env.call(Method::PATCH, &format!("{column}?x-ms-file-name=a.txt"));
    let location = header(
        &send(open.header("x-ms-transfer-mode", "chunked")).await,
        "location",
    );
    let session = location.strip_prefix(&env.link("")).unwrap();
    for (range, chunk, status) in [
        ("3-5", "def", 400),
        ("0-2", "abc", 206),
        ("3-5", "def", 204),
    ] {
        let request = env
            .call(Method::PATCH, session)
            .header("content-range", format!("bytes {range}/6"));
        assert_eq!(send(request.body(chunk)).await.status(), status);
    }
    let response = send(
        env.call(Method::GET, &format!("{column}/$value"))
            .header("range", "bytes=2-9"),
    )
    .await;
    assert_eq!(header(&response, "content-range"), "bytes 2-5/6");
    assert_eq!(response.text().await.unwrap(), "cdef");
}

#[tokio::test]
async fn declared_columns_refuse_a_value_of_another_type() {
    let env = Environment::start(Settings::default()).await;
    let create =
        async |set, row: Value| send(env.call(Method::POST, set).json(&row)).await.status();
    for (set, column, right, wrong) in [
        ("accounts", "accountnumber", json!("007"), json!(7)),
        ("accounts", "revenue", json!(1.5), json!("1,5")),
        ("accounts", "numberofemployees", json!(2), json!(2.5)),
        ("accounts", "donotemail", json!(true), json!("yes")),
        ("accounts", "industrycode", json!(7), json!(999)),
        (
            "contacts",
            "birthdate",
            json!("2026-04-03"),
            json!("2026-04-03T00:00:00Z"),
        ),
    ] {
        assert_eq!(create(set, json!({ column: right })).await, 204, "{column}");
        assert_eq!(create(set, json!({ column: wrong })).await, 400, "{column}");
    }
    assert_eq!(create("accounts", json!({ "nmae": "x" })).await, 204);
    env.simulator.configure(|it| it.strict_columns = true);
    assert_eq!(create("accounts", json!({ "nmae": "x" })).await, 400);
    assert_eq!(create("accounts", json!({ "name": "x" })).await, 204);
    assert_eq!(create("quotes", json!({ "nmae": "x" })).await, 204);
}

#[tokio::test]
async fn ids_are_ordered_by_their_last_six_bytes_first() {
    let env = Environment::start(Settings::default()).await;
    let ids = [
        "01000000-0000-0000-0000-000000000000",
        "00000001-0000-0000-0000-000000000000",
        "00000000-0000-0000-0001-000000000000",
        "00000000-0000-0000-0000-000000000001",
    ];
    let rows = [3, 0, 2, 1].map(|index| json!({ "accountid": ids[index] }));
    env.simulator.seed("accounts", rows);
    let listed = async |query: &str| {
        let page = body(env.get(&format!("accounts?{query}")).await).await;
        let rows = page["value"].as_array().unwrap().iter();
        rows.map(|row| row["accountid"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(listed("$orderby=accountid").await, ids);
    let between = format!("accountid gt {} and accountid le {}", ids[0], ids[2]);
    let query = format!("$filter={between}&$orderby=accountid desc");
    assert_eq!(listed(&query).await, [ids[2], ids[1]]);
}

#[tokio::test]
async fn a_delta_link_gives_what_changed_and_what_was_deleted() {
    let env = Environment::start(Settings::default()).await;
    let ids = env.simulator.seed("accounts", vec![json!({}); 3]);
    let get = async |link: &Value| {
        let request = env.client.get(link.as_str().unwrap());
        let request = request.header("prefer", "odata.track-changes,odata.maxpagesize=2");
        body(send(request.bearer_auth(env.simulator.token("a"))).await).await
    };
    let first = get(&env.link("accounts?$select=name").into()).await;
    let last = get(&first["@odata.nextLink"]).await;
    assert_eq!(last["value"][0]["accountid"], json!(ids[2]));

    let delete = |n: usize| part(1, &format!("DELETE accounts({})", ids[n]), json!({}));
    let rolled_back = change_set(&[delete(2), create(FAILING_VALUE)]);
    statuses(env.batch(&[create("new"), delete(0), rolled_back])).await;
    let changes = get(&last["@odata.deltaLink"]).await;
    assert_eq!(changes["value"][0]["name"], "new");
    assert_eq!(changes["value"][1]["id"], json!(ids[0]));
    assert_eq!(get(&changes["@odata.deltaLink"]).await["value"], json!([]));
    let filtered = get(&env.link("accounts?$filter=name eq 'a'").into()).await;
    assert!(filtered["error"].is_object());
}
