//! Keeps an answer readable that came before its request was sent to the end.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::rt::{Read, ReadBufCursor, Write};

/// A connection on which writes seem to succeed once the peer has reset it.
///
/// A server that refuses a large body answers and closes at once. hyper would report the write that
/// then fails, without reading the answer. If there is none, the read fails in its turn.
pub struct ReadableAfterReset<T> {
    socket: T,
    is_reset: bool,
}

impl<T> ReadableAfterReset<T> {
    pub fn new(socket: T) -> Self {
        Self {
            socket,
            is_reset: false,
        }
    }
}

impl<T: Unpin> ReadableAfterReset<T> {
    fn unless_reset<R>(
        &mut self,
        instead: R,
        write: impl FnOnce(Pin<&mut T>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        if !self.is_reset {
            match ready!(write(Pin::new(&mut self.socket))) {
                Err(error)
                    if matches!(
                        error.kind(),
                        BrokenPipe | ConnectionAborted | ConnectionReset
                    ) =>
                {
                    self.is_reset = true
                }
                written => return Poll::Ready(written),
            }
        }
        Poll::Ready(Ok(instead))
    }
}

impl<T: Read + Unpin> Read for ReadableAfterReset<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl<T: Write + Unpin> Write for ReadableAfterReset<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.unless_reset(bytes.len(), |socket| socket.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let all = slices.iter().map(|slice| slice.len()).sum();
        self.unless_reset(all, |socket| socket.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_reset((), |socket| socket.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_reset((), |socket| socket.poll_shutdown(cx))
    }
}
