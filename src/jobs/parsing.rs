//! Cuts a body into JSON items on a thread of its own, within the memory budget.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io::{self, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::records::json::{self, SplitError, SplitLimits, SplitOn};
use crate::wire::Payload;
use crate::wire::memory::{self, WorkPermit};

/// An item up to this size needs no turn of its own.
pub const LARGE_ITEM: usize = 256 << 10;

/// Bodies that take long have turns of their own, so that a short one never waits for them.
static LONG_BODIES: Semaphore = Semaphore::const_new(4);
static SHORT_BODIES: Semaphore = Semaphore::const_new(8);
const SHORT: u64 = 8 << 20;

/// Hands each item to `each`, which may block. Returns their number, and `state`.
pub async fn each_item<S: Send + 'static, E: Send + 'static>(
    body: &Payload,
    on: SplitOn,
    mut state: S,
    each: fn(&mut S, &[u8]) -> Result<(), E>,
) -> io::Result<(Result<u64, SplitError<E>>, S)> {
    let turns = if body.len() > SHORT {
        &LONG_BODIES
    } else {
        &SHORT_BODIES
    };
    let (turn, body) = (turns.acquire().await, body.reader());
    let parsing = spawn_blocking(move || {
        let (_turn, item) = (turn, RefCell::default());
        let count = json::split(
            Metered { body, item: &item },
            &on,
            SplitLimits::JOB,
            |bytes| each(&mut state, bytes).map(|()| drop(item.take())),
        );
        (count, state)
    });
    Ok(parsing.await?)
}

/// The item that the parser is in.
#[derive(Default)]
struct Unfinished {
    bytes: usize,
    turn: Option<WorkPermit>,
}

struct Metered<'a, R> {
    body: R,
    item: &'a RefCell<Unfinished>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut item = self.item.borrow_mut();
        if item.bytes > LARGE_ITEM && item.turn.is_none() {
            item.turn = Handle::current().block_on(memory::for_large_item());
        }
        self.body.read(buffer).inspect(|read| item.bytes += read)
    }
}

/// The rows of a bulk message, or `None` if its body is not one.
pub async fn count_rows(body: &Payload) -> Option<usize> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Message {
        targets: Vec<IgnoredAny>,
    }
    // For a small body, the trip to another thread costs more than the parsing.
    if let Some(whole) = body.in_memory() {
        let message = serde_json::from_slice::<Message>(whole);
        return message.ok().map(|it| it.targets.len());
    }
    let counted = each_item(body, rows(), (), |(), _| Ok::<_, Infallible>(())).await;
    counted.ok()?.0.ok()?.try_into().ok()
}

/// Where a bulk message has its rows.
pub fn rows() -> SplitOn {
    SplitOn::Pointer("/Targets".into())
}
