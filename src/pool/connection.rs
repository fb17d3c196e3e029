//! One HTTP/1.1 connection, driven by the task that is using it.
//!
//! hyper's connection is usually a task of its own. A call would then cross between two tasks, and
//! often two cores, four times. Here the call does the connection's work whenever it waits for it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use axum::body::Body;
use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::rt::{Read, Write};

/// Bounds what hyper buffers, and so the size of an answer's head.
const BUFFER: usize = 256 << 10;

/// How a request failed to get an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SendError {
    Unsent,
    Lost,
}

/// Dropping it closes it.
pub(super) struct Connection {
    sender: SendRequest<Body>,
    driver: Driver,
}

impl Connection {
    pub async fn over(socket: impl Read + Write + Unpin + Send + 'static) -> hyper::Result<Self> {
        let (sender, work) = http1::Builder::new()
            .max_buf_size(BUFFER)
            // Some legacy servers match header names by case.
            .title_case_headers(true)
            .handshake(socket)
            .await?;
        let bell = Arc::new(Bell {
            rung: true.into(),
            listener: AtomicWaker::new(),
        });
        let driver = Driver {
            work: Some(Box::pin(work)),
            waker: bell.clone().into(),
            bell,
        };
        Ok(Self { sender, driver })
    }

    /// Whether it is still open, and through with its last call.
    pub fn is_ready(&mut self) -> bool {
        self.driver.catch_up();
        self.sender.is_ready()
    }

    /// The answer's body arrives only while it is polled through [`Self::drive`].
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let answer = self.sender.try_send_request(request);
        async move {
            let mut answer = pin!(answer);
            let answer = std::future::poll_fn(|cx| self.drive(cx, |cx| answer.as_mut().poll(cx)));
            answer
                .await
                .map_err(|mut error| match error.take_message() {
                    Some(_) => SendError::Unsent,
                    None => SendError::Lost,
                })
        }
    }

    /// Polls something that only the connection's own work can make ready.
    pub fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let driver = &mut self.driver;
        loop {
            let polled = poll(&mut Context::from_waker(&driver.waker));
            if polled.is_ready() {
                return polled;
            }
            if !driver.catch_up() {
                driver.bell.listener.register(cx.waker());
                if !driver.bell.rung.load(Ordering::Acquire) {
                    return Poll::Pending;
                }
            }
        }
    }
}

struct Driver {
    /// Dropped as soon as it ends, which is what tells a waiting call so.
    work: Option<BoxFuture<'static, hyper::Result<()>>>,
    bell: Arc<Bell>,
    waker: Waker,
}

impl Driver {
    /// Returns whether the bell had rung.
    fn catch_up(&mut self) -> bool {
        let rung = self.bell.rung.swap(false, Ordering::AcqRel);
        if rung
            && let Some(work) = &mut self.work
            && Pin::new(work)
                .poll(&mut Context::from_waker(&self.waker))
                .is_ready()
        {
            self.work = None;
        }
        rung
    }
}

/// Remembers that the connection has work to do, and tells the call that waits on it, if any.
struct Bell {
    rung: AtomicBool,
    listener: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.rung.store(true, Ordering::Release);
        self.listener.wake();
    }
}
