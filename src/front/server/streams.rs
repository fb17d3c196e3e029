//! Runs the streams of one HTTP/2 connection, and gives them the deadlines that a socket cannot.
//!
//! A peer that does not read an answer only withholds its window, while the socket stays healthy.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::rt::Executor;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::socket::WRITE_STALL;

/// hyper buffers a frame whole, and takes the stream for done once it has the last.
const LARGEST_FRAME: usize = 16 << 10;

tokio::task_local! {
    /// Since when this task's stream has been waiting for its peer to take more of the answer.
    static UNREAD_SINCE: Cell<Option<Instant>>;
}

#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<Activity>>);

#[derive(Default)]
struct Activity {
    open: usize,
    last_closed: Option<Instant>,
}

impl Streams {
    /// Nothing while a stream is open, or if there never was one.
    pub fn idle_since(&self) -> Option<Instant> {
        let activity = self.0.lock();
        activity.last_closed.filter(|_| activity.open == 0)
    }
}

struct OpenStream(Streams);

impl Drop for OpenStream {
    fn drop(&mut self) {
        let mut activity = self.0.0.lock();
        (activity.open, activity.last_closed) = (activity.open - 1, Some(Instant::now()));
    }
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        self.0.lock().open += 1;
        let open = OpenStream(self.clone());
        tokio::spawn(UNREAD_SINCE.scope(Cell::new(None), async move {
            let _open = open;
            // Dropping a stream resets it, and leaves the connection's others alone.
            tokio::select! {
                biased;
                () = stream => {}
                () = unread_too_long() => {}
            }
        }));
    }
}

async fn unread_too_long() {
    let mut timer = pin!(sleep(WRITE_STALL));
    poll_fn(|cx| match UNREAD_SINCE.with(Cell::get) {
        Some(since) => {
            timer.as_mut().reset(since + WRITE_STALL);
            timer.as_mut().poll(cx)
        }
        None => Poll::Pending,
    })
    .await;
}

fn set_unread(since: Option<Instant>) {
    let _ = UNREAD_SINCE.try_with(|unread| unread.set(since));
}

/// An answer's body that tells its stream when the next move is the peer's.
pub struct Timed {
    body: Body,
    chunk: Bytes,
}

impl Timed {
    pub fn body(body: Body) -> Body {
        set_unread(Some(Instant::now()));
        Body::new(Self {
            body,
            chunk: Bytes::new(),
        })
    }
}

impl http_body::Body for Timed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, chunk } = self.get_mut();
        set_unread(None);
        if chunk.is_empty() {
            let Some(frame) = ready!(Pin::new(body).poll_frame(cx)?) else {
                return Poll::Ready(None);
            };
            *chunk = frame.into_data().unwrap_or_default();
        }
        set_unread(Some(Instant::now()));
        let frame = match chunk.len() > LARGEST_FRAME {
            true => chunk.split_to(LARGEST_FRAME),
            false => std::mem::take(chunk),
        };
        Poll::Ready(Some(Ok(Frame::data(frame))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunk.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.size_hint().exact();
        rest.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest + self.chunk.len() as u64)
        })
    }
}
