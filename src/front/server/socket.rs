//! A caller's TCP connection, with the deadlines that keep a stalled peer from holding it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::connections::Peer;

/// From a request's first byte, or from the connection's start, to the end of its headers.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
pub const WRITE_STALL: Duration = Duration::from_secs(60);
/// hyper doubles its buffer whenever a read fills it, and keeps it for the connection's life.
const LARGEST_READ: usize = (16 << 10) - 1;
/// Closing with unread input resets the connection, which can destroy a refusal that the caller
/// has yet to read. So input is discarded first, until it pauses or for this long at most.
const LINGER: Duration = Duration::from_secs(10);
const LINGER_PAUSE: Duration = Duration::from_millis(500);

/// Tells the socket whether the bytes that it reads are a request's head.
///
/// hyper's own head timeout also runs between requests. At ten seconds it would close kept-alive
/// connections long before load balancers expect it, under their next POST.
#[derive(Clone, Default)]
pub struct Progress(Arc<AtomicU8>);

impl Progress {
    const IN_HEAD: u8 = 0;
    const SERVING: u8 = 1;
    const IDLE: u8 = 2;

    pub fn is_in_head(&self) -> bool {
        self.0.load(Relaxed) == Self::IN_HEAD
    }

    pub fn head_complete(&self) {
        self.0.store(Self::SERVING, Relaxed);
    }

    pub fn expect_next_head(&self) {
        self.0.store(Self::IDLE, Relaxed);
    }
}

pub struct Socket {
    tcp: TcpStream,
    peer: Arc<Peer>,
    progress: Progress,
    head: Deadline,
    stall: Deadline,
    linger: Deadline,
}

impl Socket {
    pub fn new(tcp: TcpStream, peer: Arc<Peer>, progress: Progress) -> Self {
        Self {
            tcp,
            peer,
            progress,
            head: Deadline::default(),
            stall: Deadline::default(),
            linger: Deadline::default(),
        }
    }

    fn unless_stalled<T>(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if written.is_ready() {
            self.stall.clear();
            return written;
        }
        ready!(self.stall.poll(cx, WRITE_STALL));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut (&mut self.tcp).take(LARGEST_READ as u64)).poll_read(cx, buffer);
        self.peer.weigh(buffer.filled().len() - before)?;
        match (self.progress.0.load(Relaxed), &read) {
            (Progress::IDLE, Poll::Ready(_)) => {
                self.progress.0.store(Progress::IN_HEAD, Relaxed);
                self.head.clear();
            }
            (Progress::IN_HEAD, Poll::Pending) => {
                ready!(self.head.poll(cx, HEAD_TIMEOUT));
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            _ => {}
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write(cx, bytes);
        self.unless_stalled(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write_vectored(cx, slices);
        self.unless_stalled(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.tcp.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.tcp).poll_shutdown(cx))?;
        let mut discarded = [0; 16 << 10];
        while self.linger.poll(cx, LINGER).is_pending() {
            let mut buffer = ReadBuf::new(&mut discarded);
            match Pin::new(&mut self.tcp).poll_read(cx, &mut buffer) {
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => self.stall.clear(),
                Poll::Ready(_) => break,
                Poll::Pending => return self.stall.poll(cx, LINGER_PAUSE).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A timer that starts when first polled, so that a prompt caller never pays for it.
#[derive(Default)]
struct Deadline(Option<Pin<Box<Sleep>>>);

impl Deadline {
    fn poll(&mut self, cx: &mut Context<'_>, after: Duration) -> Poll<()> {
        let timer = self.0.get_or_insert_with(|| Box::pin(sleep(after)));
        timer.as_mut().poll(cx)
    }

    fn clear(&mut self) {
        self.0 = None;
    }
}
