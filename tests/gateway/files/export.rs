//! `dvgate export`.

use std::collections::BTreeMap;
use std::fs;

use dvgate::simulator::{Fault, Settings};
use http::Method;
use serde_json::{Value, json};
use tokio::process::Command;
use uuid::Uuid;

use super::desk::{Desk, expect, interrupt};
use super::rig;
use crate::support::{Mock, Plan, Rig, logged, ms, odata_error, reply, until};

const SMALL_PAGES: &str = "-H Prefer:odata.maxpagesize=20";
const WIDE_AND_NARROW: [&str; 2] = ["accounts", "accounts?$select=name"];

impl Desk {
    fn export_command(&self, url: &str, file: &str, options: &str) -> Command {
        self.command(["export", url, file], options)
    }

    /// Takes the file away, as its consumer would, and returns its text.
    async fn export(&self, url: &str, file: &str, options: &str) -> String {
        expect(&mut self.export_command(url, file, options), 0, "Saved").await;
        let text = self.read(file);
        fs::remove_file(self.0.path().join(file)).unwrap();
        text
    }

    async fn export_fails(&self, url: &str, options: &str, says: &str) {
        expect(&mut self.export_command(url, "out", options), 1, says).await;
    }
}

/// Nine ids in ten end alike, as those do that one server has made.
fn seed(rig: &Rig, count: usize) -> Vec<Uuid> {
    let mut random = fastrand::Rng::with_seed(16);
    let row = |number: usize| {
        let id = match number % 10 {
            0 => random.u128(..),
            _ => u128::from(random.u32(..)) << 96 | 0x000d_3a57_2421,
        };
        json!({ "accountid": Uuid::from_u128(id), "name": format!("{number:05}"), "revenue": number })
    };
    rig.simulator.seed("accounts", (0..count).map(row))
}

fn column(lines: &str, name: &str) -> Vec<String> {
    let cell = |line: &str| {
        line.parse::<Value>().unwrap()[name]
            .as_str()
            .map(str::to_owned)
    };
    lines.lines().filter_map(cell).collect()
}

fn sorted_names(lines: &str) -> Vec<String> {
    let mut names = column(lines, "name");
    names.sort();
    names
}

fn numbers(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|it| format!("{it:05}")).collect()
}

async fn rig_before(service: &Mock) -> Rig {
    Rig::start(Settings::default(), Plan::users(1).url(&service.url)).await
}

fn json_reply(status: u16, body: impl ToString) -> http::Response<axum::body::Body> {
    reply(
        status,
        &[("content-type", "application/json")],
        body.to_string(),
    )
}

#[tokio::test]
async fn a_table_comes_whole_wherever_the_two_ends_meet() {
    let (rig, desk) = (rig().await, Desk::empty());
    seed(&rig, 130);
    for count in [0, 1, 20, 21, 39, 40, 41, 60, 80, 130] {
        for select in ["", "&$select=name"] {
            let url = rig.url(&format!(
                "accounts?$filter=name eq 'H%26M' or revenue lt {count}{select}"
            ));
            let lines = desk.export(&url, "out", SMALL_PAGES).await;
            assert_eq!(sorted_names(&lines), numbers(0..count), "{url}");
        }
    }
    assert!(desk.files().is_empty());
}

#[tokio::test]
async fn wide_ranges_are_read_side_by_side_at_bulk_priority() {
    let settings = Settings {
        wide_page_latency: ms(100_000),
        ..logged()
    };
    let (rig, desk) = (Rig::start(settings, Plan::users(1)).await, Desk::empty());
    seed(&rig, 200);
    let lines = desk.export(&rig.url("accounts"), "out", SMALL_PAGES).await;
    assert_eq!(sorted_names(&lines), numbers(0..200));
    assert!(rig.simulator.stats().total.peak_in_flight > 2);
    let mut targets = rig.simulator.requests().into_iter().map(|it| it.target);
    assert!(!targets.any(|it| it.contains("skiptoken")));

    let gateway = Mock::start(|_, _| json_reply(200, json!({ "value": [] }))).await;
    desk.export(&gateway.url, "out", "").await;
    assert_eq!(gateway.seen()[0].headers()["dvgate-priority"], "bulk");
}

#[tokio::test]
async fn each_row_that_stays_comes_once_while_others_come_and_go() {
    for query in WIDE_AND_NARROW {
        let settings = Settings {
            latency: ms(10),
            ..Settings::default()
        };
        let (rig, desk) = (Rig::start(settings, Plan::users(2)).await, Desk::empty());
        let ids = seed(&rig, 900);
        let churn = async {
            for (number, id) in ids.iter().enumerate().skip(600) {
                let newcomer = |n: u128| json!({ "accountid": Uuid::from_u128(id.as_u128() ^ n << 100), "name": format!("new {number} {n}") });
                rig.simulator.seed("accounts", [1, 2, 3].map(newcomer));
                let delete = rig.call(Method::DELETE, &format!("accounts({id})"));
                assert_eq!(delete.send().await.unwrap().status(), 204);
            }
            std::future::pending().await
        };
        let url = rig.url(query);
        let lines = tokio::select! {
            lines = desk.export(&url, "out", SMALL_PAGES) => lines,
            lines = churn => lines,
        };
        let names = sorted_names(&lines);
        assert_eq!(names[..600], numbers(0..600), "{query}");
        assert!(names.windows(2).all(|pair| pair[0] != pair[1]));
        assert!(names.last().unwrap().starts_with("new"));
    }
}

#[tokio::test]
async fn a_query_with_an_order_or_a_top_is_read_page_by_page() {
    // Where every answer is a ticket, too.
    for pool in ["", "async = true"] {
        let rig = Rig::start(Settings::default(), Plan::users(2).pool(pool)).await;
        let desk = Desk::empty();
        seed(&rig, 70);
        for (top, first) in [("", 0), ("&$top=45", 25)] {
            let url = rig.url(&format!("accounts?$orderby=revenue desc{top}"));
            let lines = desk.export(&url, "out", SMALL_PAGES).await;
            assert_eq!(column(&lines, "name"), numbers((first..70).rev()));
        }
    }
}

#[tokio::test]
async fn a_table_that_refuses_or_ignores_an_order_is_read_page_by_page() {
    for refuses in [true, false] {
        let service = Mock::start(move |_, request| {
            let (target, id) = (request.uri().to_string(), Uuid::from_u128);
            let table =
                json!({ "LogicalName": "a", "EntitySetName": "as", "PrimaryIdAttribute": "aid" });
            let page = match target {
                _ if target.contains("EntityDefinitions") => json!({ "value": [table] }),
                _ if target.contains("orderby") && refuses => {
                    return json_reply(400, odata_error("0x1", "no"));
                }
                _ if target.contains("skiptoken") => {
                    json!({ "value": [{ "aid": id(1), "name": "2" }] })
                }
                _ => json!({
                    "value": [{ "aid": id(2), "name": "1" }],
                    "@odata.nextLink": "http://org.invalid/api/data/v9.2/as?$skiptoken=1",
                }),
            };
            json_reply(200, page)
        })
        .await;
        let rig = rig_before(&service).await;
        let lines = Desk::empty()
            .export(&rig.url("as?$select=name"), "out", "")
            .await;
        assert_eq!(column(&lines, "name"), ["1", "2"]);
    }
}

#[tokio::test]
async fn fetch_xml_is_read_past_its_first_page() {
    let service = Mock::start(|_, request| {
        let options = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let fetch = BTreeMap::from_iter(options).remove("fetchXml");
        let prefer = request.headers().get("prefer").map(|it| it.to_str().unwrap());
        json_reply(200, json!({
            "@Microsoft.Dynamics.CRM.fetchxmlpagingcookie": "<cookie pagingcookie=\"%253cc%252f%253e\" />",
            "@Microsoft.Dynamics.CRM.morerecords": fetch.as_ref().is_none_or(|it| !it.contains("page='3'")),
            "value": [{ "fetch": fetch, "prefer": prefer }],
        }))
    })
    .await;
    let (rig, desk) = (rig_before(&service).await, Desk::empty());
    let url = rig.url("accounts?fetchXml=<fetch count='1'></fetch>");
    let lines = desk
        .export(&url, "out", "-H Prefer:odata.include-annotations=Mine")
        .await;
    let later =
        |page| format!("<fetch page='{page}' paging-cookie='&lt;c/&gt;' count='1'></fetch>");
    assert_eq!(column(&lines, "fetch")[1..], [later(2), later(3)]);
    let prefer = &column(&lines, "prefer")[0];
    assert!(
        prefer.contains("\"Mine,") && prefer.contains("morerecords"),
        "{prefer}"
    );

    desk.export_fails(&rig.url("accounts?savedQuery=1"), "", "export its FetchXML")
        .await;
    assert!(desk.files().is_empty());
}

#[tokio::test]
async fn json_lines_are_exact_and_csv_is_safe_in_a_spreadsheet() {
    let rows = [
        r#"{"@odata.etag":"W/\"1\"","sum":-12345678901234567890.1234567890,"name":"=1+1","parent":null}"#,
        r#"{"sum":1.0E+3,"name":"\u00e9, \"b\"\n","parent":{"name":"@x"},"late":[1],"flag":true}"#,
    ];
    let service = Mock::start(move |_, _| {
        json_reply(200, format!("{{\"value\":[\n{}\n]}}", rows.join(",\n")))
    })
    .await;
    let (rig, desk) = (rig_before(&service).await, Desk::empty());
    let url = rig.url("accounts?$select=name,sum&$orderby=name");
    assert_eq!(
        desk.export(&url, "out.jsonl", "").await,
        rows.join("\n") + "\n"
    );
    assert_eq!(
        desk.export(&url, "out.CSV", "").await,
        "\u{feff}name,sum,parent.name,late,flag\r\n'=1+1,-12345678901234567890.1234567890,,,\r\n\
         \"é, \"\"b\"\"\n\",1.0E+3,'@x,[1],true\r\n"
    );
    assert!(desk.files().is_empty());
}

#[tokio::test]
async fn an_export_that_is_stopped_leaves_no_file_and_goes_on_where_it_was() {
    for query in WIDE_AND_NARROW
        .into_iter()
        .chain(["accounts?$orderby=name"])
    {
        let settings = Settings {
            latency: ms(200),
            ..Settings::default()
        };
        let (rig, desk) = (Rig::start(settings, Plan::users(2)).await, Desk::empty());
        seed(&rig, 2000);
        let url = rig.url(query);
        let saved_rows = || {
            desk.read("out.progress")
                .parse::<Value>()
                .unwrap_or_default()["rows"]
                .as_u64()
        };
        for is_killed in [false, true] {
            let before = saved_rows().unwrap_or(0);
            let mut run = desk
                .export_command(&url, "out", SMALL_PAGES)
                .spawn()
                .unwrap();
            until("saved rows", async || saved_rows() > Some(before)).await;
            if is_killed {
                run.kill().await.unwrap();
                desk.write("out.partial", desk.read("out.partial") + "{\"na");
            } else {
                desk.export_fails(&url, SMALL_PAGES, "another `dvgate export`")
                    .await;
                interrupt(run).await;
            }
            assert!(!desk.files().contains(&"out".to_owned()));
        }
        desk.export_fails(&rig.url("contacts"), "", "an unfinished export")
            .await;
        rig.simulator.configure(|settings| settings.latency = ms(0));
        rig.simulator.inject(Fault::CutAnswer);
        expect(
            &mut desk.export_command(&url, "out", SMALL_PAGES),
            0,
            "Resuming",
        )
        .await;
        assert_eq!(sorted_names(&desk.read("out")), numbers(0..2000), "{query}");
        assert_eq!(desk.files(), ["out"]);
    }
}

#[tokio::test]
async fn a_mistake_leaves_nothing_and_no_file_is_overwritten() {
    let (rig, desk) = (rig().await, Desk::empty());
    desk.export_fails(&rig.url("accounts?$filter=name is"), "", "in 'name is'")
        .await;
    desk.export_fails(&rig.url("WhoAmI"), "", "not a list of rows")
        .await;
    assert!(desk.files().is_empty());

    desk.write("out", "mine");
    desk.export_fails(&rig.url("accounts"), "", "never overwritten")
        .await;
    assert_eq!(desk.read("out"), "mine");
}

#[tokio::test]
async fn the_delta_link_moves_on_only_once_the_changes_are_safe() {
    let (rig, desk) = (rig().await, Desk::empty());
    let (ids, url) = (seed(&rig, 50), rig.url("accounts?$select=name"));
    let options = format!("--changes {SMALL_PAGES}");
    assert_eq!(
        sorted_names(&desk.export(&url, "out", &options).await),
        numbers(0..50)
    );
    let first_link = desk.read("out.delta");

    rig.simulator.seed("accounts", [json!({ "name": "new" })]);
    let delete = rig.call(Method::DELETE, &format!("accounts({})", ids[0]));
    delete.send().await.unwrap();
    // The file's name is taken while the page is on its way.
    rig.simulator
        .configure(|settings| settings.latency = ms(1000));
    let intrude = async {
        until("the start", async || !desk.read("out.progress").is_empty()).await;
        desk.write("out", "mine");
    };
    tokio::join!(desk.export_fails(&url, &options, "File exists"), intrude);
    assert_eq!(
        (desk.read("out"), desk.read("out.delta")),
        ("mine".into(), first_link)
    );

    rig.simulator.configure(|settings| settings.latency = ms(0));
    fs::remove_file(desk.0.path().join("out")).unwrap();
    let changes = desk.export(&url, "out", &options).await;
    assert_eq!(column(&changes, "name"), ["new"]);
    assert_eq!(column(&changes, "id"), [ids[0].to_string()]);
    assert_eq!(column(&changes, "reason"), ["deleted"]);
    assert_eq!(desk.export(&url, "out", &options).await, "");

    desk.export_fails(
        &rig.url("contacts?$select=name"),
        &options,
        "not a delta link for",
    )
    .await;
    desk.write("out.delta", format!("{url}&$deltatoken=expired"));
    desk.export_fails(&url, &options, "delete out.delta").await;
    assert_eq!(desk.files(), ["out.delta"]);
}
