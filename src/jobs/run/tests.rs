//! What no input is known to cause: a panic in the middle of a run.

use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::handle::Run;
use crate::background::Background;
use crate::config::Config;
use crate::jobs::context::Context;
use crate::pool::Pools;
use crate::store::{Accepted, ItemState, JobState, Kind, NewJob, OnError, Step, Store};
use crate::wire::Repeat;

#[tokio::test]
async fn a_panic_ends_its_job_with_the_items_in_flight_unknown() {
    let folder = tempfile::tempdir().unwrap();
    let toml = "[[pool]]\nname = 'erp'\nkind = 'http'\nurl = 'http://127.0.0.1:1'\n\
                [[caller]]\nname = 'app'\nkey = '0123456789abcdef0123456789abcdef'";
    let config = Config::parse(toml, folder.path().join("dvgate.toml")).unwrap();
    let store = Store::open(&config.store, "test", &Background::default())
        .await
        .unwrap();
    let pools = Pools::start(
        &config.pools,
        store.clone(),
        crate::pack::merge::start,
        &mut Registry::default(),
    );
    let context = Arc::new(Context::new(store.clone(), pools.into(), config.into()));
    let new = NewJob {
        caller: "app".into(),
        pool: "erp".into(),
        kind: Kind::Split,
        total: 3,
        repeat: Repeat::Never,
        on_error: OnError::Continue,
        attended: true,
        key: None,
        request: Vec::new(),
        input: store.new_input(),
        needs: String::new(),
        records: Vec::new(),
    };
    let Ok(Accepted::New(job)) = context.writer.accept(new).await else {
        panic!("the job is new");
    };
    let run = Run::new(
        &context,
        job.claim().unwrap(),
        job,
        CancellationToken::new(),
    );
    run.guarding(async {
        run.conclude(false, vec![(0, ItemState::Succeeded, None)])
            .await;
        run.record(Step::Start([1].into())).await;
        panic!("a fault of the gateway's own");
    })
    .await;

    let job = store.job(run.job.id).await.unwrap().unwrap();
    let items = store.items(&job, None, 0, 10).await.unwrap();
    let states: Vec<_> = items.iter().map(|item| item.state).collect();
    assert_eq!(job.state(), JobState::Failed);
    assert_eq!(
        states,
        [ItemState::Succeeded, ItemState::Unknown, ItemState::Skipped]
    );
}
