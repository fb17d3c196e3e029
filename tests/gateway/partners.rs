//! The manual's recipe for a partner that is limited to two tables.

use serde_json::json;

use crate::support::{Mock, Plan, Rig, batch, code_of, logged, odata_error, project_file, reply};

const PARTNER_KEY: &str = "partner-key-0123456789abcdef012345678";

#[tokio::test]
async fn every_call_of_a_partner_reaches_dataverse_as_its_own_user() {
    let manual = project_file("docs/setup.md");
    let recipe = manual
        .split("## A partner")
        .nth(1)
        .unwrap()
        .split("```")
        .nth(1)
        .unwrap();
    let recipe = recipe.trim_start_matches("toml");
    let user = recipe
        .split("act_as = ")
        .nth(1)
        .unwrap()
        .split('"')
        .nth(1)
        .unwrap()
        .to_owned();
    let recipe = recipe.replace(r#"{ env = "PARTNER_KEY" }"#, &format!("'{PARTNER_KEY}'"));

    let dataverse = Mock::start(move |_, request| {
        let is_partner = request
            .headers()
            .get("callerobjectid")
            .is_some_and(|it| it == &user);
        let asked = format!("{} {:?}", request.uri(), request.body());
        match is_partner && asked.contains("opportunities") {
            true => reply(
                403,
                &[],
                odata_error("0x80040220", "missing prvReadOpportunity"),
            ),
            false => reply(200, &[], "{}"),
        }
    })
    .await;
    let rig = Rig::start(logged(), Plan::users(2).url(&dataverse.url).tables(&recipe)).await;
    let as_partner = async |call: reqwest::RequestBuilder| {
        let mut request = call.build().unwrap();
        let key = format!("Bearer {PARTNER_KEY}").parse().unwrap();
        request.headers_mut().insert("authorization", key);
        rig.http.execute(request).await.unwrap()
    };

    assert_eq!(rig.get("opportunities").send().await.unwrap().status(), 200);
    assert_eq!(
        as_partner(rig.post("accounts", &json!({}))).await.status(),
        200
    );
    for call in [
        rig.get("opportunities"),
        rig.get("accounts?$expand=opportunities"),
        batch(&rig, &["GET /api/data/v9.2/opportunities HTTP/1.1\r\n\r\n"]),
    ] {
        assert_eq!(code_of(&as_partner(call).await), (403, ""));
    }
    let other = rig
        .get("opportunities")
        .header("CallerObjectId", uuid::Uuid::nil().to_string());
    assert_eq!(code_of(&as_partner(other).await), (403, "forbidden"));
}
