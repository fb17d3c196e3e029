//! Links point at the gateway on the way out and at the service on the way in.

use std::io::read_to_string;

use dvgate::simulator::Settings;
use flate2::read::GzDecoder;
use http::Method;
use serde_json::{Value, json};

use crate::support::{KEY, Mock, Plan, Rig, batch, batch_body, gzip, header, logged, reply};

/// Answers with a page whose next link, and one field, hold the upstream's own address.
async fn pages(filler: usize, gzipped: bool) -> Mock {
    Mock::start(move |_, request| {
        let origin = format!("http://{}", request.headers()["host"].to_str().unwrap());
        let page = page(&origin, &origin, filler);
        let json = ("content-type", "application/json; odata.metadata=minimal");
        match gzipped {
            true => reply(200, &[json, ("content-encoding", "gzip")], gzip(page)),
            false => reply(200, &[json], page),
        }
    })
    .await
}

fn page(base: &str, website: &str, filler: usize) -> String {
    let next = format!("{base}/api/data/v9.2/accounts?$skiptoken=%253ccookie%2520page");
    let rows = format!(r#"{{"websiteurl":"{website}/api/data/v9.2/"}},"#).repeat(filler);
    format!(r#"{{"value":[{rows}{{}}],"@odata.nextLink":"{next}"}}"#)
}

#[tokio::test]
async fn the_next_link_is_the_same_however_the_url_is_configured() {
    let upstream = pages(1, false).await;
    for ending in ["", "/", "/api/data/v9.2/"] {
        let plan = Plan::users(1).url(&format!("{}{ending}", upstream.url));
        let rig = Rig::start(Settings::default(), plan).await;
        let first = rig
            .get("accounts")
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        assert_eq!(first, page(&rig.origin(), &upstream.url, 1));

        let first: Value = serde_json::from_str(&first).unwrap();
        let next = rig.http.get(first["@odata.nextLink"].as_str().unwrap());
        assert_eq!(next.bearer_auth(KEY).send().await.unwrap().status(), 200);
        let followed = upstream.seen().pop().unwrap();
        assert_eq!(
            followed.uri(),
            "/api/data/v9.2/accounts?$skiptoken=%253ccookie%2520page"
        );
    }
}

#[tokio::test]
async fn headers_describe_the_body_that_the_caller_gets() {
    for (rows, gzipped) in [(1, true), (500, true), (50_000, true), (50_000, false)] {
        let upstream = pages(rows, gzipped).await;
        let plan = Plan::users(1)
            .url(&upstream.url)
            .top("public_url = 'https://gw.example'");
        let rig = Rig::start(Settings::default(), plan).await;
        for (accept, takes_gzip) in [
            ("deflate, GZIP;q=0.5", true),
            ("gzip;q=0, br", false),
            ("identity", false),
        ] {
            let answer = rig
                .get("accounts")
                .header("Accept-Encoding", accept)
                .send()
                .await
                .unwrap();
            let (coding, length) = (
                header(&answer, "content-encoding").to_owned(),
                answer.content_length(),
            );
            let body = answer.bytes().await.unwrap();
            assert!(length.is_none_or(|length| length == body.len() as u64));
            assert!(rows == 1 || takes_gzip == (coding == "gzip"));
            let text = match coding.as_str() {
                "" => read_to_string(&body[..]),
                _ => read_to_string(GzDecoder::new(&body[..])),
            };
            assert!(text.unwrap() == page("https://gw.example", &upstream.url, rows));
        }
    }
}

#[tokio::test]
async fn a_prefix_and_a_callers_own_address_hold_in_both_directions() {
    let plan = Plan::users(1)
        .pool("prefix = '/crm'")
        .caller("public_url = 'https://apim.example/gw'");
    let rig = Rig::start(logged(), plan).await;
    let (root, public) = (
        "/crm/api/data/v9.2",
        "https://apim.example/gw/crm/api/data/v9.2",
    );
    let contact = rig
        .post(&format!("{root}/contacts"), &json!({}))
        .send()
        .await
        .unwrap();
    let contact = header(&contact, "odata-entityid");
    assert!(
        contact.starts_with(&format!("{public}/contacts(")),
        "{contact}"
    );

    let account = json!({ "primarycontactid@odata.bind": contact, "description": contact });
    let created = rig
        .post(&format!("{root}/accounts"), &account)
        .send()
        .await
        .unwrap();
    assert_eq!(created.status(), 204);
    let moved = contact.replace("https://apim.example/gw/crm", &rig.simulator.url());
    let arrived: Value = serde_json::from_slice(&rig.simulator.requests()[1].body).unwrap();
    assert_eq!(
        arrived,
        json!({ "primarycontactid@odata.bind": moved, "description": contact })
    );

    let unlink = format!("{root}/accounts(1)/contacts/$ref?$id={contact}");
    rig.call(Method::DELETE, &unlink).send().await.unwrap();
    assert!(
        rig.simulator.requests()[2]
            .target
            .ends_with(&format!("/$ref?$id={moved}"))
    );
}

#[tokio::test]
async fn only_the_absolute_urls_of_a_batch_move() {
    let rig = Rig::start(logged(), Plan::users(1)).await;
    let json = "HTTP/1.1\r\nContent-Type: application/json\r\n\r\n{}";
    let parts = |origin: &str| {
        [
            format!("GET {origin}/api/data/v9.2/accounts HTTP/1.1\r\n\r\n"),
            format!("POST contacts {json}"),
        ]
    };
    let [read, create] = parts(&rig.origin());
    let answer = batch(&rig, &[&read, &create])
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();

    let [read, create] = parts(&rig.simulator.url());
    assert_eq!(
        rig.simulator.requests()[0].body,
        batch_body(&[&read, &create])
    );
    for name in ["Location", "OData-EntityId"] {
        let line = format!("{name}: {}(", rig.url("contacts")).to_lowercase();
        assert!(answer.to_lowercase().contains(&line), "{answer}");
    }
    assert!(!answer.contains(&rig.simulator.url()));
}

#[tokio::test]
async fn a_file_that_looks_like_odata_passes_untouched() {
    let rig = Rig::start(Settings::default(), Plan::users(1)).await;
    let id = rig.simulator.seed("accounts", [json!({})])[0];
    let content =
        json!([{ "@odata.id": rig.url("a") }, { "@odata.id": rig.simulator.url() + "/api/a" }]);
    let column = format!("accounts({id})/sample_file");
    let upload = rig
        .call(Method::PATCH, &column)
        .header("x-ms-file-name", "links.json");
    let upload = upload
        .header("Content-Type", "application/octet-stream")
        .body(content.to_string());
    assert_eq!(upload.send().await.unwrap().status(), 204);

    assert_eq!(
        rig.simulator.file("accounts", id, "sample_file").unwrap(),
        content.to_string()
    );
    let download = rig.get(&format!("{column}/$value")).send().await.unwrap();
    assert_eq!(download.text().await.unwrap(), content.to_string());
}
