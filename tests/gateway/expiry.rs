//! Nothing expires unannounced.

use dvgate::simulator::{Settings, Simulator, TokenFault};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Plan, Process, Rig, dvgate, outcome, until};

#[tokio::test]
async fn an_end_within_thirty_days_is_told_everywhere() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    let folder = TempDir::new().unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let mut certificate = rcgen::CertificateParams::default();
    certificate.not_after = rcgen::date_time_ymd(2020, 2, 3);
    let pem = certificate.self_signed(&key).unwrap().pem() + &key.serialize_pem();
    std::fs::write(folder.path().join("tls.pem"), pem).unwrap();
    let day = |days: i64| {
        let at = Timestamp::now() + SignedDuration::from_hours(24 * days);
        at.strftime("%F").to_string()
    };
    let plan = Plan::users(2).tables("[tls]\ncertificate = 'tls.pem'\nkey = 'tls.pem'");
    let toml = (plan.toml(&simulator))
        .replace("of-app1'", &format!("of-app1'\nexpires = {}", day(3)))
        .replace("of-app2'", &format!("of-app2'\nexpires = '{}'", day(40)));
    let gateway = Process::serve(folder.path(), &toml).await;

    let mut check = dvgate("check -c dvgate.toml --offline");
    let (succeeded, checked) = outcome(check.current_dir(&folder), "").await;
    assert!(succeeded, "{checked}");
    let status: Value = gateway.admin("/status").await.json().await.unwrap();
    assert_eq!(status["level"], "trouble");
    let logged = || gateway.events("a secret or certificate expires");
    until("the log", async || logged().len() == 2).await;
    for told in [
        checked,
        status["warnings"].to_string(),
        format!("{:?}", logged()),
    ] {
        assert!(
            told.contains(&format!("app1 in pool crm expires on {}", day(3))),
            "{told}"
        );
        assert!(told.contains("certificate expired on 2020-02-03"), "{told}");
        assert!(!told.contains("app2 in pool"), "{told}");
    }
    let listener = ["dvgate_expiry_timestamp_seconds", r#"credential="""#];
    assert_eq!(gateway.metric(&listener).await, 1_580_688_000.0);

    std::fs::write(
        folder.path().join("dvgate.toml"),
        toml.replace(&day(40), "03/04/2027"),
    )
    .unwrap();
    let (succeeded, said) = outcome(&mut check, "").await;
    assert!(
        !succeeded && said.contains("`expires` must be a date"),
        "{said}"
    );
}

#[tokio::test]
async fn a_reload_tries_a_credential_that_is_out_again() {
    let simulator = Simulator::start(Settings::default()).await.unwrap();
    simulator.fail_tokens(TokenFault::Unavailable, u64::MAX);
    let rig = Rig::on(simulator, Plan::users(1)).await;
    let out = ["dvgate_credential_state", r#"state="out""#];
    until("it to be out", async || rig.metric(&out).await == 1.0).await;
    // By themselves, so many tries would take longer than a test waits.
    until("many tries", async || {
        rig.reload(&Plan::users(1));
        rig.metric(&["dvgate_token_fetches_total"]).await > 30.0
    })
    .await;
}
