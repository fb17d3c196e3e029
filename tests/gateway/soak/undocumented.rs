//! However the service behaves where its documentation is silent, no write is lost or repeated.

use clap::Parser;
use dvgate::simulator::Settings;
use fastrand::Rng;
use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::traffic::{Errand, Traffic};
use super::weather::throttles;
use super::{calm, rows};
use crate::support::{Plan, Rig, header};

const USERS: usize = 3;
/// Well under the defaults that the gateway is given, so that it has to run into them.
const LIMITS: &str =
    "--window 1s --concurrency 3 --requests 30 --execution 150ms --part-latency 2ms";

const WRITES: [Errand; 4] = [
    Errand::Write,
    Errand::IdempotentWrite,
    Errand::Batch,
    Errand::HangUp,
];
/// These wait out any throttle, so they must also end with every sound record written.
const JOBS: [Errand; 5] = [
    Errand::Ticket,
    Errand::Keyed,
    Errand::PackedSplit,
    Errand::OrderedSplit,
    Errand::BulkSplit,
];

async fn keeps_its_promises(flags: &str, plan: Plan) {
    let line = format!("simulate {LIMITS} {flags}");
    let settings = Settings::parse_from(line.split(' '));
    // Then nothing tells which item stopped a batch, and its items end as unknown.
    let may_doubt = settings.hide_batch_successes;
    let rig = Rig::start(settings, plan.pool("window = '1s'")).await;
    for fault in throttles() {
        rig.simulator.inject(fault);
    }
    let traffic = &Traffic::new(&rig, &rig.simulator);
    let mut rng = Rng::with_seed(1);
    let direct = WRITES.map(|errand| (errand, false));
    let errands = JOBS.map(|errand| (errand, !may_doubt)).into_iter();
    let callers = errands.chain(direct).map(|(errand, must_be_served)| {
        let mut rng = rng.fork();
        async move {
            for _ in 0..2 {
                let served = traffic.run(errand, &mut rng).await;
                assert!(served || !must_be_served, "{errand:?} under {flags}");
            }
        }
    });
    join_all(callers).await;
    calm(&rig, USERS).await;
    let broken = traffic.ledger.lock().broken(rows(&rig.simulator));
    assert_eq!(broken, [""; 0], "under {flags}");
    assert!(rig.simulator.stats().total.throttled.total() >= 3);
}

async fn under_each(cases: &[&str]) {
    let run = |flags| keeps_its_promises(flags, Plan::users(USERS));
    join_all(cases.iter().copied().map(run)).await;
}

#[tokio::test]
async fn several_web_servers_and_any_kind_of_lock_out() {
    under_each(&[
        "--servers 3 --lockout server",
        "--servers 3 --lockout everywhere --no-budget-headers",
        "--lockout none --retry-after 0s",
        "--penalty 300ms --count-refused --retry-after 2s",
    ])
    .await;
}

#[tokio::test]
async fn batches_that_are_cut_short_or_tell_less() {
    under_each(&[
        "--throttle-parts",
        "--throttle-parts --hide-batch-successes",
        "--parts-inherit-prefer --elastic-table accounts",
        "--max-body 1500",
    ])
    .await;
}

#[tokio::test]
async fn other_ways_to_charge_a_call() {
    let caller = "act_as = '00000000-0000-4000-8000-000000000001'";
    tokio::join!(
        under_each(&["--charge-ratio 2 --database-slots 1", "--charge-ratio 0.2"]),
        keeps_its_promises("--charge-impersonated", Plan::users(USERS).caller(caller)),
    );
}

#[tokio::test]
async fn an_upload_bound_to_its_user_fails_aloud_or_completes_under_one_key() {
    let settings = Settings {
        user_bound_tokens: true,
        ..Settings::default()
    };
    let rig = Rig::start(settings, Plan::users(USERS)).await.warm().await;
    let (content, mut refused) = (b"0123456789abcdefghij", 0);
    for key in [Some("upload"), None, None, None] {
        let id = rig.simulator.seed("notes", [json!({})])[0];
        let patch = |path: &str| {
            let request = rig.call(Method::PATCH, path);
            key.iter()
                .fold(request, |request, key| request.header("Dvgate-Key", *key))
        };
        let open = patch(&format!("notes({id})/file?x-ms-file-name=a"));
        let opened = open.header("x-ms-transfer-mode", "chunked").send().await;
        let opened = opened.unwrap();
        let session = &header(&opened, "location")[rig.origin().len()..];
        let mut whole = true;
        for (at, byte) in content.iter().enumerate() {
            let range = format!("bytes {at}-{at}/{}", content.len());
            let chunk = patch(session).header("Content-Range", range);
            let answer = chunk.body(vec![*byte]).send().await.unwrap();
            whole &= answer.status().is_success();
        }
        assert!(whole || key.is_none());
        refused += usize::from(!whole);
        let file = rig.simulator.file("notes", id, "file");
        assert_eq!(file.as_deref(), whole.then_some(&content[..]));
    }
    assert!(refused > 0);
}
