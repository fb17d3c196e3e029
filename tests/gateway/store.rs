//! The store's own promises, on whichever database the tests run with.

use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use dvgate::background::Background;
use dvgate::config::StoreLocation;
use dvgate::store::{
    Accepted, Claim, Counts, IdempotencyKey, Item, ItemState, Job, JobState, JobWriter, Kind,
    NewJob, OnError, OpenError, Recording, SlotHolder, SlotNames, Step, Store, StoredAnswer,
};
use dvgate::wire::Repeat;
use futures_util::TryStreamExt;
use futures_util::future::join_all;

use crate::database::Database;

struct Opened {
    store: Store,
    writer: JobWriter,
}

impl Deref for Opened {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

async fn open(database: &Database) -> Opened {
    let store = Store::open(&database.location, "test", &Background::default())
        .await
        .unwrap();
    assert!(store.is_ready());
    Opened {
        writer: JobWriter::start(&store),
        store,
    }
}

async fn new_job(store: &Opened, total: u32, body: &[u8]) -> NewJob {
    let mut input = store.new_input();
    input.append(body).await.unwrap();
    input.finish().await.unwrap();
    NewJob {
        caller: "app".into(),
        pool: "crm".into(),
        kind: Kind::Split,
        total,
        repeat: Repeat::Never,
        needs: "{}".into(),
        records: Vec::new(),
        on_error: OnError::Continue,
        attended: false,
        key: None,
        request: b"request".to_vec(),
        input,
    }
}

async fn accept(store: &Opened, job: NewJob) -> Job {
    match store.writer.accept(job).await.unwrap() {
        Accepted::New(job) => job,
        _ => panic!("the job was not taken as new"),
    }
}

async fn claim_next(store: &Opened) -> Option<Claim> {
    let claimed = store.claim_in_order("crm".into()).await.unwrap();
    claimed.first().map(|claimed| claimed.claim)
}

async fn start(store: &Opened, claim: Claim, index: u32) -> bool {
    let verdict = store
        .writer
        .record(claim, Step::Start([index].into()))
        .await;
    matches!(verdict.unwrap(), Recording::Recorded { .. })
}

async fn end(store: &Opened, claim: Claim, index: u32, state: ItemState) -> bool {
    let step = Step::Sent([Item::unanswered(index, state)].into());
    let verdict = store.writer.record(claim, step).await;
    matches!(verdict.unwrap(), Recording::Recorded { .. })
}

async fn states(store: &Opened, job: &Job, only: Option<ItemState>) -> Vec<(u32, ItemState)> {
    let job = store.job(job.id).await.unwrap().unwrap();
    let items = store.items(&job, only, 0, 100).await.unwrap();
    items.iter().map(|item| (item.index, item.state)).collect()
}

async fn rows(store: &Opened, table: &str) -> i64 {
    let count = store.read().sql(format!("SELECT COUNT(*) FROM {table}"));
    count.one::<(i64,)>().await.unwrap().0
}

#[tokio::test]
async fn a_key_makes_one_job_however_many_ask_at_once() {
    let database = Database::fresh().await;
    let store = open(&database).await;
    let ask = async |fingerprint| {
        let key = Some(IdempotencyKey {
            hash: [1; 32],
            fingerprint,
        });
        let job = NewJob {
            key,
            ..new_job(&store, 1, b"{}").await
        };
        store.writer.accept(job).await.unwrap()
    };
    let outcomes = join_all((0..21).map(|_| ask([2; 32]))).await;
    let count = |which: fn(&&Accepted) -> bool| outcomes.iter().filter(which).count();
    assert_eq!(count(|it| matches!(it, Accepted::New(_))), 1);
    assert_eq!(count(|it| matches!(it, Accepted::Repeat(_))), 20);
    assert!(matches!(ask([3; 32]).await, Accepted::KeyReused));
}

#[tokio::test]
async fn every_lane_is_found_and_gives_its_oldest_jobs() {
    let database = Database::fresh().await;
    let store = open(&database).await;
    let mut first = Vec::new();
    for _ in 0..3 {
        for (pool, caller, kind) in [
            ("a", "x", Kind::Call),
            ("a", "x", Kind::Split),
            ("a", "y", Kind::Call),
            ("b", "x", Kind::Call),
        ] {
            let (pool, caller) = (pool.into(), caller.into());
            let job = NewJob {
                pool,
                caller,
                kind,
                ..new_job(&store, 1, b"").await
            };
            first.push(accept(&store, job).await.id);
        }
    }
    let backlog = store.backlog().await.unwrap();
    let backlog: Vec<_> = backlog.iter().map(|it| (&*it.pool, it.jobs)).collect();
    assert_eq!(backlog, [("a", 9), ("b", 3)]);
    let lanes = store.lanes().await.unwrap();
    assert_eq!(lanes.len(), 4);
    for (n, lane) in lanes.into_iter().enumerate() {
        let claimed = store.claim(lane, 2).await.unwrap();
        let ids: Vec<_> = claimed.iter().map(|it| it.job.id).collect();
        assert_eq!(ids, [first[n], first[n + 4]]);
    }
    assert_eq!(store.live_claims().await.unwrap().len(), 8);
}

#[tokio::test]
async fn cancel_and_retry_void_the_right_items() {
    use ItemState::{Failed, Pending, Skipped, Succeeded, Unknown};
    let database = Database::fresh().await;
    let store = open(&database).await;
    let job = accept(&store, new_job(&store, 4, b"").await).await;
    let claim = claim_next(&store).await.unwrap();
    for (index, state) in [(0, Succeeded), (1, Failed), (2, Unknown)] {
        assert!(start(&store, claim, index).await && end(&store, claim, index, state).await);
    }
    let cancelled = store.cancel(job.id).await.unwrap().unwrap();
    assert_eq!(cancelled.state(), JobState::Cancelled);
    assert!(!start(&store, claim, 3).await);
    assert_eq!(states(&store, &job, Some(Skipped)).await, [(3, Skipped)]);
    assert_eq!(states(&store, &job, Some(Failed)).await, [(1, Failed)]);

    let retried = store
        .retry(job.id, false, "{}".into())
        .await
        .unwrap()
        .unwrap();
    let expected = Counts {
        total: 4,
        succeeded: 1,
        unknown: 1,
        pending: 2,
        ..Counts::default()
    };
    assert_eq!(retried.counts(), expected);
    let expected = [(0, Succeeded), (1, Pending), (2, Unknown), (3, Pending)];
    assert_eq!(states(&store, &job, None).await, expected);
    assert!(claim_next(&store).await.is_some());
    assert!(
        !start(&store, claim, 3).await,
        "a claim ends with its round"
    );
}

#[tokio::test]
async fn a_successor_finds_writes_in_flight_unknown_and_reads_pending() {
    for (repeat, after) in [
        (Repeat::Never, ItemState::Unknown),
        (Repeat::Safe, ItemState::Pending),
    ] {
        let database = Database::fresh().await;
        let store = open(&database).await;
        let job = accept(
            &store,
            NewJob {
                repeat,
                ..new_job(&store, 2, b"").await
            },
        )
        .await;
        let claim = claim_next(&store).await.unwrap();
        assert!(start(&store, claim, 0).await);
        store.close().await;

        let store = open(&database).await;
        assert_eq!(
            states(&store, &job, None).await,
            [(0, after), (1, ItemState::Pending)]
        );
        assert!(claim_next(&store).await.is_some());
        assert!(!end(&store, claim, 0, ItemState::Succeeded).await);
        assert!(!store.holds_lease(claim.owner));
    }
}

#[tokio::test]
async fn large_bodies_come_back_whole_and_expire_with_their_job() {
    let database = Database::fresh().await;
    let store = open(&database).await;
    let large: Vec<u8> = (0..700_001_u32).map(|n| (n % 251) as u8).collect();
    drop(new_job(&store, 1, &large).await);
    let job = accept(&store, new_job(&store, 1, &large).await).await;
    let claimed = store.claim_in_order("crm".into()).await.unwrap().remove(0);
    assert!(start(&store, claimed.claim, 0).await);
    let body = store
        .put_answer(claimed.claim, 0, &large[..])
        .await
        .unwrap();
    let answer = Some(StoredAnswer {
        status: 200,
        headers: Bytes::new(),
        body,
    });
    let item = Item {
        index: 0,
        state: ItemState::Succeeded,
        answer,
    };
    store
        .writer
        .record(claimed.claim, Step::Sent([item].into()))
        .await
        .unwrap();

    store.sweep(Duration::from_secs(60)).await.unwrap();
    assert_eq!(
        rows(&store, "chunks").await,
        6,
        "only the abandoned input is gone"
    );
    let item = store.items(&job, None, 0, 1).await.unwrap().remove(0);
    for body in [claimed.input, item.answer.unwrap().body] {
        let pieces: Vec<Bytes> = store.stream(body).try_collect().await.unwrap();
        assert!(pieces.concat() == large);
    }

    store.sweep(Duration::ZERO).await.unwrap();
    for table in ["jobs", "items", "chunks"] {
        assert_eq!(rows(&store, table).await, 0, "{table}");
    }
}

#[tokio::test]
async fn a_slot_stays_taken_across_a_restart_until_its_holder_frees_it() {
    let database = Database::fresh().await;
    let (first, second) = (SlotHolder::unique(), SlotHolder::unique());
    let hour = Duration::from_secs(3600);
    let store = open(&database).await;
    assert!(
        store
            .take_slot(SlotNames::of("erp", "http://erp"), first, hour)
            .await
            .unwrap()
            .is_ok()
    );
    store.close().await;

    let store = open(&database).await;
    store.free_slot(SlotNames::of("erp", "http://erp"), second);
    store.close().await;

    let store = open(&database).await;
    let taken = store
        .take_slot(SlotNames::of("erp", "http://erp"), second, hour)
        .await
        .unwrap();
    assert!(taken.unwrap_err() > hour / 2);
    store.free_slot(SlotNames::of("erp", "http://erp"), first);
    store.close().await;

    let store = open(&database).await;
    assert!(
        store
            .take_slot(SlotNames::of("erp", "http://erp"), second, hour)
            .await
            .unwrap()
            .is_ok()
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_that_start_together_migrate_once_and_run_a_serial_pool_in_turn() {
    let database = Database::postgres().await;
    let stores = join_all((0..3).map(|_| open(&database))).await;
    assert_eq!(stores[0].replicas().await.unwrap().len(), 3);
    for store in &stores {
        accept(store, new_job(store, 1, b"").await).await;
    }
    let claims = join_all(stores.iter().map(claim_next)).await;
    assert_eq!(claims.iter().flatten().count(), 1);
}

#[cfg(unix)]
#[tokio::test]
async fn the_file_is_private_and_refuses_a_second_user() {
    use std::os::unix::fs::PermissionsExt;
    let database = Database::file();
    let store = open(&database).await;
    accept(&store, new_job(&store, 1, b"").await).await;
    let StoreLocation::Sqlite(path) = &database.location else {
        unreachable!()
    };
    for suffix in ["", "-wal", "-shm"] {
        let file = std::fs::metadata(format!("{}{suffix}", path.display())).unwrap();
        assert_eq!(file.permissions().mode() & 0o777, 0o600, "{suffix}");
    }
    let second = Store::open(&database.location, "second", &Background::default()).await;
    assert!(matches!(second, Err(OpenError::InUse(_))));
}
