//! How fast links are rewritten on one core: `cargo bench --bench rewrite`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dvgate::dataverse::{AnswerRewriter, Links};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};

const SERVICE: &str = "https://contoso.crm.dynamics.com";
const GATEWAY: &str = "https://gateway.example/crm";
const JSON: &str = "application/json; odata.metadata=minimal";
/// A TLS record, which is what a body arrives in.
const CHUNK: usize = 16 << 10;

fn main() {
    println!(
        "{:<36}{:>10}{:>12}{:>8}",
        "body", "bytes", "µs each", "GB/s"
    );
    measure("a small answer", JSON, &page(3, plain_row));
    measure("5,000 rows", JSON, &page(5000, plain_row));
    measure(
        "5,000 rows with annotations",
        JSON,
        &page(5000, annotated_row),
    );
    measure(
        "5,000 rows with a link in each",
        JSON,
        &page(5000, expanded_row),
    );
    measure(
        "$batch reply of 1,000 parts",
        "multipart/mixed; boundary=batchresponse_1",
        &batch_reply(),
    );
}

fn measure(name: &str, content_type: &'static str, body: &str) {
    let (service, gateway) = (Arc::<str>::from(SERVICE), Arc::<str>::from(GATEWAY));
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    let target = if content_type == JSON {
        "/api/data/v9.2/accounts"
    } else {
        "/api/data/v9.2/$batch"
    };
    let rewrite = |sink: &mut dyn FnMut(Vec<u8>)| {
        let links = Links::to_caller(service.clone(), gateway.clone());
        let mut rewriter =
            AnswerRewriter::new(links, target, &headers).expect("the body holds links");
        for chunk in black_box(body).as_bytes().chunks(CHUNK) {
            let mut out = Vec::new();
            rewriter.push(chunk, &mut out);
            sink(out);
        }
        let mut out = Vec::new();
        rewriter.finish(&mut out);
        sink(out);
    };

    let mut rewritten = Vec::new();
    rewrite(&mut |out| rewritten.extend(out));
    assert!(
        rewritten == body.replace(SERVICE, GATEWAY).as_bytes(),
        "{name} was rewritten wrongly"
    );

    let (start, mut runs) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(1) {
        (0..16).for_each(|_| rewrite(&mut |out| drop(black_box(out))));
        runs += 16;
    }
    let each = start.elapsed().as_secs_f64() / f64::from(runs);
    println!(
        "{name:<36}{:>10}{:>12.2}{:>8.2}",
        body.len(),
        each * 1e6,
        body.len() as f64 / each / 1e9
    );
}

fn page(rows: u32, row: fn(u32) -> String) -> String {
    let value = (0..rows)
        .map(|n| format!("{{{}}}", row(n)))
        .collect::<Vec<_>>()
        .join(",");
    format!(
        r#"{{"@odata.context":"{SERVICE}/api/data/v9.2/$metadata#accounts","value":[{value}]}}"#
    )
}

fn plain_row(n: u32) -> String {
    format!(
        r#""@odata.etag":"W/\"{n}\"","accountid":"{n:08x}-0000-4000-8000-000000000000","name":"Account \"{n}\"","emailaddress1":"info{n}@example.com","websiteurl":"https://www.example.com/{n}","revenue":{n}.5000,"statecode":0,"createdon":"2026-01-02T03:04:05Z","_ownerid_value":"11111111-0000-4000-8000-000000000000""#
    )
}

fn annotated_row(n: u32) -> String {
    let formatted = ["revenue", "statecode", "createdon", "_ownerid_value"].map(|column| {
        format!(r#""{column}@OData.Community.Display.V1.FormattedValue":"Text {n}""#)
    });
    let lookup = r#""_ownerid_value@Microsoft.Dynamics.CRM.lookuplogicalname":"systemuser""#;
    format!("{},{},{lookup}", plain_row(n), formatted.join(","))
}

fn expanded_row(n: u32) -> String {
    format!(
        r#"{},"tasks":[],"tasks@odata.nextLink":"{SERVICE}/api/data/v9.2/accounts({n})/tasks""#,
        plain_row(n)
    )
}

fn batch_reply() -> String {
    let part = |n| {
        let link = format!("{SERVICE}/api/data/v9.2/accounts({n:08x}-0000-4000-8000-000000000000)");
        format!(
            "--batchresponse_1\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\r\n\
             HTTP/1.1 204 No Content\r\nOData-Version: 4.0\r\nLocation: {link}\r\nOData-EntityId: {link}\r\n\r\n\r\n"
        )
    };
    (0..1000).map(part).collect::<String>() + "--batchresponse_1--\r\n"
}
